"""The training loop that all architectures share, with its data, losses and optimizers."""
