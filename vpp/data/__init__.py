"""Ragged arrays of breaths and predictions, and the validation of a model's inputs."""
