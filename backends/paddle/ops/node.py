"""A Paddle op as its rule sees it, and the table of rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from mir.core.operation import Origin
from mir.core.types import DType, as_dtype, is_float
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Rules
from mir.importing.node import Node, Output
from mir.ops.window import DataFormat

from ..file.program import OpDesc, Variable, flattened
from ..file.schema import dtype_of
from .builder import PaddleBuilder

Function = TypeVar("Function", bound=Callable[..., Any])
"""`function(builder, node, *operands)` gives a result or a tuple of them. A list is one result."""

IN_TRAINING_MODE = "it was exported in training mode; call `eval()` before exporting"

_DATA_FORMATS: dict[str, DataFormat] = {
    **dict.fromkeys(("NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout"), "NCHW"),
    **dict.fromkeys(("NHWC", "NDHWC", "NLC", "NWC"), "NHWC"),
}


class PaddleNode(Node):
    """An input is a Value, a list of them, or the number that a legacy file holds in its place."""

    def __init__(
        self,
        desc: OpDesc,
        origin: Origin,
        inputs: Sequence[Any],
        outputs: Sequence[Output | None],
        version: tuple[int, int],
    ) -> None:
        super().__init__(desc.op_type, origin, inputs, desc.attributes, outputs)
        self.desc = desc
        self.version = version
        """Of the Paddle that wrote the file."""

    @property
    def declared(self) -> list[Variable]:
        """The first result: one tensor, or those of a list."""
        return list(flattened(self.desc.results[:1]))

    def data_format(self, name: str = "data_format") -> DataFormat:
        return self.attributes.choice(name, _DATA_FORMATS, "NCHW")

    def dtype(self, default: DType | str | None = "float32", name: str = "dtype") -> DType:
        """An attribute that is a name in PIR, and a code in a legacy file."""
        given = self.get(name, -1)
        if given == -1 or str(given).lower().startswith("undefined"):
            given = default
        dtype = dtype_of(given) if isinstance(given, int) else given
        if dtype is None:
            raise UnsupportedError("its dtype is not supported")
        return as_dtype(dtype)


RULES = Rules[PaddleBuilder, PaddleNode]()


def lowers(*op_types: str) -> Callable[[Function], Function]:
    """Registers a function that takes the op's operands as parameters, in PIR's order."""

    def register(function: Function) -> Function:
        RULES.lowers(*op_types)(
            functools.partial(_call, function, len(inspect.signature(function).parameters) - 2)
        )
        return function

    return register


def _call(function: Callable[..., Any], operand_count: int, b: PaddleBuilder, node: PaddleNode) -> list[Any]:
    """The function's results, one for each output. Operands past its parameters are left unread."""
    made = function(b, node, *map(node.optional, range(min(operand_count, len(node.inputs)))))
    results: list[Any] = []
    for declared, result in zip(node.desc.results, made if isinstance(made, tuple) else (made,)):
        count = len(declared) if isinstance(declared, list) else 1
        tensors = result if isinstance(result, list) else [result] * (count if result is None else 1)
        results += (tensor for tensor, _ in zip(tensors, range(count), strict=True))
    return results


def in_float32(rule: Function) -> Function:
    """Makes a rule's ops compute in float32 on float16 or bfloat16, as Paddle's one kernel does."""

    def is_narrow(operand: object) -> bool:
        dtype = operand.dtype if isinstance(operand, Value) else None
        return dtype is not None and is_float(dtype) and dtype.itemsize < 4

    @functools.wraps(rule)
    def widened(b: PaddleBuilder, node: PaddleNode, x: Value, *operands: Any) -> Any:
        if not is_narrow(x):
            return rule(b, node, x, *operands)
        made = rule(b, node, *(b.cast(v, np.float32) if is_narrow(v) else v for v in (x, *operands)))
        results = made if isinstance(made, tuple) else (made,)
        return tuple(b.cast(v, x.known_dtype) if v.dtype == np.float32 else v for v in results)

    return cast("Function", widened)


def scalar_as_vector(rule: Function) -> Function:
    """Makes a rule that works along an axis accept a scalar, which Paddle takes as a vector of one."""

    @functools.wraps(rule)
    def ranked(b: PaddleBuilder, node: PaddleNode, x: Value, *operands: Any) -> Any:
        if x.shape != ():
            return rule(b, node, x, *operands)
        made = rule(b, node, b.unsqueeze(x, [0]), *operands)
        return tuple(b.reshape(each, []) for each in (made if isinstance(made, tuple) else (made,)))

    return cast("Function", ranked)
