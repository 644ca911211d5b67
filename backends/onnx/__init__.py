"""ONNX: the reader, the writer, and the standard `onnx.backend` interface."""

from . import backend
from .extension import register

__all__ = ["backend", "register"]
