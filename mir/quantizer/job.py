"""What a scheme is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.graph.graph import Graph
from mir.quantizer.samples import Samples

InterfaceType = Literal["float", "int8", "uint8"]

QUANTIZED_SUFFIX = "_quantized"
"""For an inner tensor whose own name has gone to the output that is made of it."""
KEPT = "it is kept on request"


class KeptOps:
    """The ops that `keep` names: by their own name, that of a result, or a scope that holds them."""

    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        self._names = names
        for name in names:
            if not any(_is_named(op, name) for op in graph.walk()):
                raise MirError(f"there is no op or scope '{name}' to keep. `mir show` lists the names.")
        # An op that takes another in inherits the name of its result.
        kept = (op for op in graph.walk() if any(_is_named(op, name) for name in names))
        self._results = {result.name for op in kept for result in op.outputs if result.is_named}

    def __contains__(self, op: Operation) -> bool:
        is_named = any(_is_named(op, name) for name in self._names)
        return is_named or any(result.name in self._results for result in op.outputs)


def module_path(op: Operation) -> str:
    """The dotted path of the module that holds the op, or "" where its source gives none."""
    return ".".join(op.origin.scope) if op.origin else ""


def _is_named(op: Operation, name: str) -> bool:
    if name == op.name or any(result.name == name for result in op.outputs):
        return bool(name)
    prefix = name.replace("/", ".").strip(".") + "."
    paths = module_path(op) + ".", op.name.replace("/", ".").lstrip(".")
    return prefix != "." and any(path.startswith(prefix) for path in paths)


@dataclass
class Job:
    graph: Graph
    """The optimised float graph. A scheme may rewrite it into an equivalent float one, and no further."""
    samples: Samples
    """Those that calibrate; there may be none."""
    kept: KeptOps
    strict: bool = False
    io: InterfaceType = "float"
    left_float: dict[Operation, str] = field(default_factory=dict)
    """For the report: each op of `graph` that the scheme left alone, with the reason."""


class Scheme(NamedTuple):
    quantize: Callable[[Job], Graph]
    """Gives a new graph, whose tensors have the names of those that they stand for in the job's graph."""
    calibrates: bool = True
    """Whether it learns from samples. If not, they only measure the error."""
    has_integer_activations: bool = False
    """Then it needs samples, and takes `io`."""
    can_widen: bool = False
    """Whether it takes `strict`."""
    needs_float32: bool = False
    """Whether a model in another float dtype must be converted first."""


def name_every_tensor(graph: Graph) -> None:
    """Fixes the generated names, so that rewrites keep them. `keep` and the report find tensors by name."""
    for op in graph.operations:
        for result in op.outputs if op.inputs else ():
            graph.rename(result, result.name)
            op.name = op.name or result.name  # for the ops that it may be written out as
