"""The reference interpreter: short numpy kernels, one file a family of operations."""

from .executor import InterpreterExecutor
from .visitor import Interpreter

__all__ = ["Interpreter", "InterpreterExecutor"]
