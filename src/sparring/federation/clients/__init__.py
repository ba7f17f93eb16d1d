"""Who the clients are, and which images each holds.

A client is each name in a table's or an `.npz`'s `client` column; each folder of DATA, or else each
file, with its own splits; an even random part, with `iid:N`; or with `dirichlet:N:ALPHA` a part
with its own mix of classes, the more skewed the smaller ALPHA is, and alike in both splits. In
Python, `clients` may list each image's client.

An audit takes the test split. Training and personalising learn on the training split, and score on
the test split or `--test-data`. With neither, each client holds out `--test-share`. `--limit` is a
seeded sample over all clients; in personalising, of each of the two parts.

No report has a figure on fewer than 3 images. Smaller clients share a row, named as in `a + b`,
which the next smallest joins if need be. A round on so few has no loss, the counts by class go if
any class has so few, and a run with so few in all is refused.
"""
