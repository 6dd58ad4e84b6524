"""The float64 reference, the plain-PyTorch yardstick, and the rule that judges by them."""
