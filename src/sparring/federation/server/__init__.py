"""The server's side: asking clients, simulating them, and adding up their answers.

A client fails if it dies, raises an error, exceeds `--timeout`, or returns anything malformed or
not finite. No gate passes then. Below `--quorum` the run ends with status 3, and a training without
`--dp-epsilon` saves its last good round. Training resumes by round, and the others by client.

The simulator forks a one-thread worker for each core, and ranks share the clients. Neither changes
a result beyond rounding. Off Linux, or with a GPU in sight, each rank is its own only worker, and a
slow client is left out but cannot be stopped. With `workers=1` and no `timeout`, your functions run
in your own process.

`worst` is by Fisher's exact test at the first eps, under Holm's correction: if all clients are
alike, it names any in at most 5% of runs. Tables rank by the top of each one's 95% interval.

`--aggregate mean` is weighted by images. `median`, and `trimmed` by a fifth at each end, go by
coordinate, ignore sizes and hold the round's weights in memory. `--server momentum` (0.9) and
`adam` move trained weights only. Buffers are aggregated like weights, and counters take the
largest. `--prox MU` adds MU / 2 times the squared distance from the server's weights.
"""
