"""The audit of a batch: its search, its self-checks and its verdicts.

The model is first tried on two synthetic images. If it is random, gradients are averaged over 8
draws and verdicts go by majority. If its gradient is missing, or over 0.2 radians from central
differences, another route is taken: straight through rounding, casts and `no_grad`; around all that
precedes the first layer; to a capsule network's votes; or through `--surrogate`.

An image that stands is then checked. If a few random queries gain nearly as much as gradients did,
or a step gains far less than its gradient promised, it gets 300 queries, and the effort's full
number if those do better. The attack must also succeed when it may change the image at will. If the
private copy's scores differ from the model's by over 5% of their spread at the best point, the
image is searched again with no tuning.

With `--batch-size` or on a GPU, rounds share calls, which are padded to the batch size or one of
its halvings. That takes more passes and far fewer calls, for the same verdicts.
"""
