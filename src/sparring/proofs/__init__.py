"""Ways to prove that no example exists: bounds on a traced network, and randomised smoothing."""
