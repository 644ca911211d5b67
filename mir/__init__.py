"""One typed graph for neural networks from any framework. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from mir.core.errors import MirError

if TYPE_CHECKING:
    from mir import ops, rewrite
    from mir.analysis.compare import compare
    from mir.analysis.diff import diff
    from mir.analysis.extract import extract
    from mir.analysis.reduce import reduce
    from mir.api import compile, load, run, save
    from mir.core.dim import Dim
    from mir.core.graph import Graph
    from mir.core.operation import Operation
    from mir.core.types import Quantization
    from mir.core.value import Value
    from mir.core.visitor import Visitor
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

# So `mir --help` answers without numpy, and each command loads only what it needs.
_LOADED_ON_USE = {
    "Dim": "mir.core.dim",
    "Graph": "mir.core.graph",
    "Operation": "mir.core.operation",
    "Quantization": "mir.core.types",
    "Value": "mir.core.value",
    "Visitor": "mir.core.visitor",
    **dict.fromkeys(("compile", "load", "run", "save"), "mir.api"),
    "compare": "mir.analysis.compare",
    "diff": "mir.analysis.diff",
    "extract": "mir.analysis.extract",
    "optimize": "mir.passes",
    "parse": "mir.text.parser",
    "reduce": "mir.analysis.reduce",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'mir' has no attribute '{name}'")
        importlib.import_module("mir.ops")  # They take their names before any class of a user's can.
        module = importlib.import_module(_LOADED_ON_USE.get(name, f"mir.{name}"))
        globals()[name] = getattr(module, name) if name in _LOADED_ON_USE else module
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
