"""The numbers by which parameters name operations and axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from mir import ops

MAX_BLOB_RANK = 4
SPATIAL_SUFFIXES = {1: "1D", 2: "", 3: "3D"}
"""What ends the type of a convolution or a pool, by its number of spatial axes."""
AXIS_LETTERS = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
"""The names of a blob's axes, outermost first."""
SIZE_IDS = {"w": 0, "h": 1, "d": 11, "c": 2}
"""The parameter that holds each of them in Input, MemoryData, Reshape and Squeeze."""

SHAPE_HINT_ID = 30
"""The parameter in which ncnnoptimize notes the shape of each top: its rank, w, h, perhaps d, and c."""
FEATURE_MASK_ID = 31
"""The parameter that turns some of ncnn's faster paths off for one layer."""

CONVOLUTION_PADDING_IDS = ((4, 15), (14, 16), (24, 17))
"""The parameters for the cells before and after each axis, from the width outwards."""
POOLING_PADDING_IDS = ((3, 14), (13, 15), (23, 16))
POOLING_ROUNDS_UP, POOLING_ROUNDS_DOWN = 0, 1
POOLING_SAME_MODES = {"same_upper": 2, "same_lower": 3}
"""The other values of a pool's padding mode."""
SAME_UPPER, SAME_LOWER = -233, -234
"""In place of a convolution's padding."""

BINARY_OPS: dict[type[ops.Binary], tuple[int, int]] = {
    ops.Add: (0, 0),
    ops.Sub: (1, 7),
    ops.Mul: (2, 2),
    ops.Div: (3, 8),
    ops.Max: (4, 4),
    ops.Min: (5, 5),
    ops.Pow: (6, 9),
    ops.Atan2: (10, 11),
}
"""BinaryOp's code for each, and that for its operands swapped."""

UNARY_OPS: dict[type[ops.Unary], int] = {
    ops.Abs: 0,
    ops.Neg: 1,
    ops.Floor: 2,
    ops.Ceil: 3,
    ops.Sqrt: 5,
    ops.Rsqrt: 6,
    ops.Exp: 7,
    ops.Log: 8,
    ops.Reciprocal: 15,
    ops.Log10: 17,
    ops.Round: 18,
    ops.Sign: 20,
    ops.Expm1: 21,
    ops.Log1p: 27,
}
SQUARE, TANH, TRUNCATE = 4, 16, 19
TRIGONOMETRIC = {"sin": 9, "cos": 10, "tan": 11, "asin": 12, "acos": 13, "atan": 14}
TRIGONOMETRIC |= {"sinh": 22, "asinh": 23, "cosh": 24, "acosh": 25, "atanh": 26}

REDUCTIONS: dict[type[ops.Reduce], int] = {
    ops.ReduceSum: 0,
    ops.ReduceMean: 3,
    ops.ReduceMax: 4,
    ops.ReduceMin: 5,
    ops.ReduceProd: 6,
    ops.FrobeniusNorm: 8,
}

PADDING_MODES = ("constant", "edge", "reflect")
PIXEL_ORDERS = ("channel_major", "block_major")
DIRECTIONS = ("forward", "reverse", "bidirectional")
RESIZE_MODES = {"nearest": 1, "linear": 2, "cubic": 3}
SAMPLING_MODES = {"linear": 1, "nearest": 2, "cubic": 3}
SAMPLING_PADDINGS = {"zeros": 1, "border": 2, "reflection": 3}

GATE_ORDERS: dict[type[ops.Recurrent], tuple[int, ...]] = {
    ops.LSTM: (0, 2, 1, 3),
    ops.GRU: (1, 0, 2),
    ops.RNN: (0,),
}
"""Takes ncnn's gates to mir's, and also back."""


def permutations(rank: int) -> list[tuple[int, ...]]:
    """Those of a blob's axes, in the order in which Permute numbers them."""
    return list(itertools.permutations(range(rank)))


def pads_same_as_usual(padding: str, spans: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether ncnn's SAME padding is TensorFlow's at every input size. A span is a dilated window's extent.

    ncnn pads the depth as SAME_UPPER in both modes. Once any axis needs padding, it also applies the
    negative padding of an axis whose stride is longer than its span, which shifts that axis or crashes.
    """
    if padding == "same_lower" and len(spans) == 3 and spans[0] > 1:
        return False
    skipping = [axis for axis, span in enumerate(spans) if strides[axis] > span]
    return not any(span > 1 and axis != other for axis, span in enumerate(spans) for other in skipping)
