"""`sparring compare`.

Images are paired by the digest of their stored pixels, so models of different input sizes compare.
A training stands for its final audit. Different norms or tasks are an error.

In `--fail-drop`, an inconclusive or unread image counts for the baseline and against a later run.
The gate refuses runs that differ in target, goal, effort or labels, or that share fewer than 100
images and fewer than half of one's. Where a metric leads, as AP50 does, they need the same images.
"""
