"""One typed graph for neural networks from any framework. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from mir.base.errors import MirError

if TYPE_CHECKING:
    from mir import edit, ops, rewrite
    from mir.analysis.extract import extract
    from mir.core.operation import Operation
    from mir.core.quantization import Quantization
    from mir.core.value import Value
    from mir.core.visitor import Visitor
    from mir.debug.compare.run import compare
    from mir.debug.diff import diff
    from mir.debug.reduce import reduce
    from mir.graph.graph import Graph
    from mir.graph.save import save
    from mir.importing.load import load
    from mir.passes import optimize
    from mir.quantizer import quantize
    from mir.runtime.run import compile, run
    from mir.symbolic.dim import Dim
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
    "edit",
    "extract",
    "load",
    "ops",
    "optimize",
    "parse",
    "quantize",
    "reduce",
    "rewrite",
    "run",
    "save",
]

# So `mir --help` answers without numpy, and each command loads only what it needs.
_LOADED_ON_USE = {
    "Dim": "mir.symbolic.dim",
    "Graph": "mir.graph.graph",
    "Operation": "mir.core.operation",
    "Quantization": "mir.core.quantization",
    "Value": "mir.core.value",
    "Visitor": "mir.core.visitor",
    "compile": "mir.runtime.run",
    "load": "mir.importing.load",
    "run": "mir.runtime.run",
    "save": "mir.graph.save",
    "compare": "mir.debug.compare.run",
    "diff": "mir.debug.diff",
    "extract": "mir.analysis.extract",
    "optimize": "mir.passes",
    "parse": "mir.text.parser",
    "quantize": "mir.quantizer",
    "reduce": "mir.debug.reduce",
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
