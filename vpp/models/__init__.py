"""Network architectures and their shared layers. Importing the package does not import torch."""

# Each name is a module of this package that defines `Body`; see `vpp.models.parts.Encoded`.
ARCHITECTURES = ("lstm", "valve_lstm", "conv_transformer", "autoencoder", "gru")
