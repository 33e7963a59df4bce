"""Checks of the machine, the data, a recipe's networks and a finished run."""
