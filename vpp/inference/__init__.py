"""The components of a predictor, which vpp.predictor combines."""
