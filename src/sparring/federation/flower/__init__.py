"""Real sites, over Flower.

| In `--node-config` | Meaning |
|---|---|
| `name`, `data` | The client's name in reports, and its DATA |
| `test-data` | Images to score on, if `data` has no test split |
| `model` | The site's own copy of a MODEL that is code or a stored graph, which is never sent |
| `code` | `FILE.py:function`s, with commas: the recipes, strategies and metrics on offer |
| `keep` | A folder for personal layers, new for each training |
| `context` | A JSON file, whose content its strategies are given |
| `device` | By default a GPU, if there is one |
| `floor` | The fewest images that it trains on or sends a figure on, 5 by default |

The floor is checked at every request, after all limits and less damaged images. A site under it is
listed under `failed`, and counts against the quorum. One with a class under it sends no counts by
class. The server trusts the counts and sizes that sites report.

The link's certificate must name `127.0.0.1` too, as its own app connects to it. Nodes on one
machine each need a `--port`. Flower turns away a node whose clock is 5 s ahead or 5 minutes behind.
That node exits with status 2, and the link's log says so.

An app holds no weights and no data. MODEL and `--out` are paths on the link's machine. A run waits
for N sites up to `--timeout`, and then goes on if it has a quorum. Each site takes an even part of
any `--limit`. To resume, write the app again with `--resume`: the sites may differ, and their data
is not checked for changes. Flower starts a process for each message, which reads the site's images
again, so few rounds with more `--local-epochs` suit it best.

`sparring flower run` exits with 0 when done, 1 for a missed gate, 2 for bad input, and 3 if the job
failed or its log ended early. After Ctrl-C the job goes on, until `sparring flower stop RUN_ID`.
Flower's own `flwr run` exits with 0 whatever becomes of the job.
"""
