"""One typed graph for neural networks from any framework. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from mir import ops
from mir.api import compile, load, run, save
from mir.core.dim import Dim
from mir.core.errors import MirError
from mir.core.graph import Graph
from mir.core.operation import Operation
from mir.core.types import Quantization
from mir.core.value import Value
from mir.core.visitor import Visitor

if TYPE_CHECKING:
    from mir import rewrite
    from mir.analysis.compare import compare
    from mir.analysis.diff import diff
    from mir.analysis.extract import extract
    from mir.analysis.reduce import reduce
    from mir.passes import optimize
    from mir.text.parser import parse

__all__ = [
    "Dim",
    "Graph",
    "MirError",
    "Operation",
    "Quantization",
    "Value",
    "Visitor",
    "compare",
    "compile",
    "diff",
    "extract",
    "load",
    "ops",
    "optimize",
    "parse",
    "reduce",
    "rewrite",
    "run",
    "save",
]

_LOADED_ON_USE = {
    "compare": "mir.analysis.compare",
    "diff": "mir.analysis.diff",
    "extract": "mir.analysis.extract",
    "optimize": "mir.passes",
    "parse": "mir.text.parser",
    "reduce": "mir.analysis.reduce",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "rewrite":
            return importlib.import_module("mir.rewrite")
        if name in _LOADED_ON_USE:
            return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
        raise AttributeError(f"module 'mir' has no attribute '{name}'")
