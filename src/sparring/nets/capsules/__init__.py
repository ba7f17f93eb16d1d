"""Matrix capsules with EM routing: the network, its layers, and the kernels beneath them.

A 5 x 5 convolution and the primary capsules halve each side. Two layers of 3 x 3 convolutional
capsules follow, the first with stride 2, and then every position votes for the classes. Below 24
pixels a side the network learns more slowly, and below 13 the image is padded.

- Parents at different positions compete: a child's assignments sum to 1 over every type at every
  position whose window covers it.
- Each layer's cost is scaled by 100 x parent types / children of a parent, so that one lambda,
  0.01 (1 - 0.95^t) in iteration t, suits all layers. `beta_a` is stored in thousands.
- The convolutional capsules' matrices start near a multiple of the identity, so their first votes
  agree. The `floor` is added to each variance, which is 0 for a parent with one child.
- Every recipe uses the spread loss, whose margin rises from 0.1 to 0.5 over the run.
- Activations do not sum to 1. Commands read their logarithms as scores.

The kernels are checked against `reference.py` at first use on a device. If they differ or fail, it
takes over, with a `RuntimeWarning`. It also serves `fused=False`, float64 and exports, and alone
has second derivatives. Routing is in float32, also under autocast. The CPU's kernels compile in a
few seconds, are cached in `NUMBA_CACHE_DIR`, and work on 16 parent types at once, so a multiple of
16 wastes least. Triton's are tested in its interpreter and compiled for sm_90.
"""
