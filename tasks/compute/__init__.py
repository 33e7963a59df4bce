"""The Ray cluster of a run, and the trials that Ray Tune runs on it."""
