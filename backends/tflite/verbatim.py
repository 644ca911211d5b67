"""A TFLite operator that a Foreign op holds whole, so that the writer can put it in a file as it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value

_KEY = "tflite_operator"


class Verbatim(NamedTuple):
    name: str
    """As in the schema, `custom:NAME`, or TENSOR for a tensor that no operator makes."""
    options: Mapping[str, Any]
    version: int | None = None
    """None asks for the lowest that it needs."""
    omitted: tuple[int, ...] = ()
    """The positions of the optional inputs that are left out."""
    intermediate_count: int = 0
    """How many of the op's last operands are its intermediate tensors."""

    @classmethod
    def of(cls, op: ops.Foreign) -> Verbatim | None:
        match op.properties.get(_KEY):
            case (str(name), int() | None as version, tuple(omitted), int(count)):
                options = {key: value for key, value in op.properties.items() if key != _KEY}
                return cls(name, options, version, omitted, count)
        return None

    @property
    def properties(self) -> dict[str, Any]:
        return {**self.options, _KEY: (self.name, self.version, self.omitted, self.intermediate_count)}

    def as_op(self, operands: Sequence[Value], results: Sequence[TensorType]) -> ops.Foreign:
        op_type = self.name.removeprefix("custom:")
        return ops.Foreign(
            *operands, op_type=op_type, properties=self.properties, result_types=tuple(results)
        )
