"""Products of matrices."""

from __future__ import annotations

from typing import ClassVar, Literal

from mir.core.operands import Operand, Operands, OptionalOperand
from mir.core.operation import Operation


class MatMul(Operation):
    """numpy's matmul: leading dims broadcast, and either operand may be a vector."""

    sums_products = True

    a = Operand()
    b = Operand()


class FullyConnected(Operation):
    """x @ weight.T + bias over the last axis of x, with a weight of (outputs, inputs) and a vector bias."""

    sums_products = True

    x = Operand()
    weight = Operand("weight")
    bias = OptionalOperand("weight")

    accuracy_level: Literal[0, 1, 2, 3, 4] = 0
    """The coarsest type to which a kernel may round x for a quantized weight, as in ONNX Runtime's
    MatMulNBits: 0 none, 1 float32, 2 float16, 3 bfloat16, 4 int8. The interpreter rounds nothing."""


class Einsum(Operation):
    """numpy's einsum."""

    sums_products = True

    operands = Operands()

    equation: str


class Determinant(Operation):
    """The determinant of each matrix in the last two axes."""

    x = Operand()


class Solve(Operation):
    """The x of a @ x = b, for square matrices in the last two axes of `a`. Leading dims broadcast.

    The interpreter refuses a singular matrix. Compiled or exported, one gives infinities or NaN.
    """

    a = Operand()
    b = Operand()


class Attention(Operation):
    """softmax(query @ key.T * scale + mask) @ value, on tensors of (batch, heads, length, depth).

    Key and value may have fewer heads; each then serves consecutive query heads. The mask broadcasts
    to (batch, heads, queries, keys): floats are added, and of booleans true means "attend".
    """

    sums_products = True

    query = Operand()
    key = Operand()
    value = Operand()
    mask = OptionalOperand()

    scale: float | None = None
    """None stands for 1 / sqrt(depth)."""
    causal: bool = False
    """Whether query i sees only the keys up to i."""
    zero_masked_rows: bool = False
    """Whether a query that may see no key gives zeros (PyTorch), not the NaN of a plain Softmax."""
    mask_fills: bool = False
    """Whether a float mask of FILL_LIMIT or less replaces its score, as false does, even if that is NaN."""
    zero_nan_rows: bool = False
    """Whether weights that are NaN, for whatever reason, count as zeros."""

    FILL_LIMIT: ClassVar[float] = -1e30


class BandedAttention(Operation):
    """Attention in which each query sees only the keys from its start up to, but without, its stop.

    That covers causal masks, sliding windows and caches that are partly filled. `starts` and `stops` are
    int64, and broadcast to (batch, queries). Keys and values outside the band need not be read.
    """

    sums_products = True

    query = Operand()
    key = Operand()
    value = Operand()
    starts = Operand("index")
    stops = Operand("index")
    mask = OptionalOperand()

    scale: float | None = None
    """None stands for 1 / sqrt(depth)."""
    masked_rows: Literal["nan", "zeros", "mean"] = "nan"
    """What a query that sees no key gives. The mean of all the values takes no float mask."""
    zero_nan_rows: bool = False
    """Whether weights that are NaN, for whatever reason, count as zeros."""
