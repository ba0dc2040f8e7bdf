"""Peers and ours, timed in one run. Start with `python -m benchmarks --help`."""
