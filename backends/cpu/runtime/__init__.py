"""Builds generated C, caches it, and runs it in this process."""
