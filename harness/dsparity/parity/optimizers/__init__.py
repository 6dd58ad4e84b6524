"""The optimizers: each one's config, its state, and its step in plain PyTorch. Importing them imports no torch."""
