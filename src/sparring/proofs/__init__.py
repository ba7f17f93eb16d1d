"""Ways to prove that no example exists: bounds on a traced network, and randomised smoothing.

Bounds cover dense layers, 2D convolutions, BatchNorm, sums, pooling, reshaping, padding, nearest
upsampling, ReLU and its piecewise linear kin, sigmoid, tanh and a final softmax. They are computed
in float64, and each layer is widened by the worst that float32 can round it. On each image the
traced network must match the user's model within 1e-4 of the largest score, and a lead must exceed
twice that.

Intervals come before any attack, linear bounds after the first steps, and tuned slopes and
branching after the rounds. Budgets count work and not time, so results do not depend on the
machine. One image in 16 is attacked in full whatever is proved, and a contradiction ends the run.
"""
