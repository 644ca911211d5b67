"""Turns a graph of legal ops into TFLite's operators, one file a family."""

from .visitor import OperatorEmitter

__all__ = ["OperatorEmitter"]
