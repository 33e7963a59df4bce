"""Metrics, their confidence intervals, and the record of a finished run."""
