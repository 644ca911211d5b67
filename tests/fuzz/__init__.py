"""Damaged models and texts. `python -m tests.fuzz --help` tells how to make a long run."""
