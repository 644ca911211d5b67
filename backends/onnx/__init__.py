"""ONNX: the reader, the writer, and the standard `onnx.backend` interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import backend
    from .extension import register

__all__ = ["backend", "register"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """They load on use, since they import the onnx package."""
        if name == "backend":
            return importlib.import_module(".backend", __name__)
        if name == "register":
            return importlib.import_module(".extension", __name__).register
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
