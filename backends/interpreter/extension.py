"""Ops from outside the op set."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from mir import ops
from mir.base import registry
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.core.weights import read_only
from mir.graph.builder import Builder
from mir.graph.decompositions import decomposition_of, has_decomposition
from mir.graph.graph import Graph

from .control import ControlKernels


def check_runnable(operations: Iterable[Operation]) -> None:
    """Refuse every op that nothing can run, subgraphs included, in one message."""
    by_kind: dict[tuple[str, str], list[ops.Foreign]] = {}
    for outer in operations:
        for op in (outer, *(inner for graph in outer.subgraphs.values() for inner in graph.walk())):
            if isinstance(op, ops.Foreign) and op.lowering is None:
                by_kind.setdefault((op.op_type, op.reason), []).append(op)
    if not by_kind:
        return
    lines = []
    for (_, reason), (first, *others) in by_kind.items():
        more = f" and {len(others)} more" if others else ""
        lines.append(f"  {first.label}{more}{': ' if reason else ''}{reason}")
    raise MirError(
        "\n".join(
            [
                "the model holds ops that mir cannot run:",
                *lines,
                "Lower them with a pattern, supply them as custom ops, or ask for tensors made before them.",
            ]
        )
    )


def _as_constant(builder: Builder, operand: Value, content: Any) -> Value:
    if isinstance(content, list):
        items = [builder.constant(item) for item in content]
        return builder.add(ops.SequenceConstruct(*items, dtype=items[0].dtype if items else operand.dtype))
    if content is None:
        return builder.add(ops.OptionalConstruct())
    return builder.constant(content, quantization=operand.quantization)


class ExtensionKernels(ControlKernels):
    def visit_Foreign(self, op: ops.Foreign, *operands: Any) -> tuple[Any, ...]:
        if op.lowering is None:
            check_runnable([op])
        lower = registry.find("lowerings", op.lowering or "")
        if lower is None:
            op.reject(f"needs the lowering '{op.lowering}', which no installed package offers.")
        builder = Builder(Graph(), origin=op.origin)
        constants = [_as_constant(builder, *pair) for pair in zip(op.inputs, operands, strict=True)]
        for result in lower(builder, op, constants):
            builder.graph.output(result)
        return tuple(self.run_subgraph(builder.graph, []))

    def visit_Custom(self, op: ops.Custom, *operands: Array) -> tuple[Array, ...]:
        if type(op).compute is ops.Custom.compute and has_decomposition(op):
            return tuple(self.run_subgraph(decomposition_of(op), operands))
        results = op.compute(*map(read_only, operands))
        arrays = results if isinstance(results, tuple | list) else [results]
        # Read-only, since the kernel may have kept what it returns.
        return tuple(read_only(np.asarray(array)) for array in arrays)
