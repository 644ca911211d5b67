"""Rewrites a graph until each op is one that the emitter turns into an operator as it stands."""

from .driver import legalize

__all__ = ["legalize"]
