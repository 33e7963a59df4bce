"""Embedded servers: temporary for one run, or persistent under `vpp up`."""
