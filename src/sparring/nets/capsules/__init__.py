"""Matrix capsules with EM routing: the network, its layers, and the kernels beneath them."""
