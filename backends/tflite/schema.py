"""Facts of the TFLite and Circle schemas that reading and writing share.

The bindings are Circle's: all that TFLite has keeps its number there, but for the few fields below.
"""

from __future__ import annotations

import functools
from typing import Any

import flatbuffers
from circle_schema.v0_10 import circle

Table = Any
"""One of the bindings' objects, which have no annotations."""

TFLITE, CIRCLE = b"TFL3", b"CIR0"

OPERATOR_CODES: dict[str, int] = {
    name: code for name, code in vars(circle.BuiltinOperator.BuiltinOperator).items() if name.isupper()
}
CODE_IS_ELSEWHERE = 127
"""What the old one-byte field holds for an operator code that does not fit it."""

DTYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float64",
    11: "complex128",
    12: "uint64",
    15: "uint32",
    16: "uint16",
    18: "bfloat16",
    21: "float8_e4m3fn",
    22: "float8_e5m2",
}
"""By the schema's TensorType."""
RESOURCE = 13

ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}

BLOCKWISE_DETAILS = {TFLITE: 2, CIRCLE: 3}
"""The tag of BlockwiseQuantization in the union QuantizationDetails."""

BUFFER_LOCATION = "buffer_location"
"""The metadata entry of a file whose buffers follow its flatbuffer."""

# The operators whose options table is not named after them.
_OPTIONS = {
    "Pool2D": ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    "Reducer": ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"),
    "Conv3D": ("CONV_3D_TRANSPOSE",),
    "L2Norm": ("L2_NORMALIZATION",),
    "MaximumMinimum": ("MAXIMUM", "MINIMUM"),
    "Random": ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"),
    "SequenceRNN": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
}


@functools.cache
def options_name(operator: str) -> str | None:
    """The name of the options table that runtimes read for an operator, if it has one."""
    stem = next((stem for stem, operators in _OPTIONS.items() if operator in operators), operator)
    wanted = f"{stem}Options".replace("_", "").lower()
    return next((name for name in vars(circle) if name.lower() == wanted), None)


def table(kind: str, **fields: Any) -> Table:
    """A new object of the bindings."""
    made = getattr(getattr(circle, kind), f"{kind}T")()
    if unknown := fields.keys() - vars(made).keys():
        raise TypeError(f"{kind} has no field {', '.join(unknown)}")
    vars(made).update(fields)
    return made


@functools.cache
def field_count(kind: str) -> int:
    """How many fields the bindings know in a table, deprecated ones included."""
    builder = flatbuffers.Builder(0)
    getattr(getattr(circle, kind), f"{kind}Start")(builder)
    return len(builder.current_vtable)


def field_offset(stored: flatbuffers.Table, index: int) -> int:
    """Where a field lies in a stored table; 0 if it is absent."""
    return int(stored.Offset(4 + 2 * index))
