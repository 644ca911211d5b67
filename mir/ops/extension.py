"""Ops from outside the op set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from mir.core.operands import Operands
from mir.core.operation import Operation
from mir.core.types import UNKNOWN, Array, TensorType
from mir.core.value import Value


class Foreign(Operation):
    """An op that nothing understands yet. It can be shown, drawn and lowered by a pattern, but not run."""

    takes_containers = True
    ignores_quantization = True
    is_pure = False

    operands = Operands()

    op_type: str
    properties: Mapping[str, Any] = field(default_factory=dict)
    """The source's attributes: None, booleans, numbers, strings, bytes, arrays, and tuples of those."""
    result_types: tuple[TensorType, ...] = (UNKNOWN,)
    reason: str = ""
    """Why the importer could not lower it."""
    lowering: str | None = None
    """Set where the op does run, once its operands' values are known. It names an entry point of
    `mir.lowerings`: `lower(builder, op, operands) -> results`, called with Constants."""

    @property
    def type_name(self) -> str:
        return self.op_type

    @property
    def label(self) -> str:
        # Messages about a bad attribute come before op_type is set.
        return super().label if "op_type" in vars(self) else "Foreign"


class Custom(Operation, abstract=True):
    """The base of a user's own op, which brings its shape rule along, and a kernel or a decomposition."""

    takes_containers = True
    ignores_quantization = True

    operands = Operands()

    def infer(self) -> Sequence[tuple[Any, Any]]:
        """The (dtype, shape) of each result. By default there is one, typed like the first operand."""
        return [(self.operands[0].dtype, self.operands[0].shape)]

    def compute(self, *operands: Array) -> Array | Sequence[Array]:
        self.reject("has no kernel. Give its class a `compute` or a `decompose` method.")

    def decompose(self, builder: Any, *operands: Value) -> Value | Sequence[Value]:
        """The same results from simpler ops, added with `builder.add` and `builder.constant`."""
        self.reject("has no decomposition. Give its class a `decompose` method.")
