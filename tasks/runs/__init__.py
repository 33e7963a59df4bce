"""Finished and planned runs: their inputs, records, summaries, blends, searches and pruning."""
