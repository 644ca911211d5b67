"""Options and declared types that a plain reading of the file would get wrong."""

import numpy as np

from .cases import case
from .models import BOOL, FLOAT, INT32, RELU, Spec


@case()
def hybrid_depthwise_conv_of_one_channel(g):
    x = g.input(FLOAT, (1, 3, 3, 1), g.random.uniform(0, 4, 9))
    inputs = [x, g.weights(Spec("int8", 0.02), (1, 2, 2, 1)), g.weights(FLOAT, (1,))]
    return g.op(
        "DEPTHWISE_CONV_2D", inputs, FLOAT, "DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1
    )


@case(sizes=[(2, -1), (-1, 1), (1, 4)])
def split_by_computed_sizes(g, sizes):
    inputs = [g.input(FLOAT, (5,)), g.input(INT32, (2,), sizes), g.constant(0)]
    return g.op("SPLIT_V", inputs, [FLOAT] * 2, "SplitV", numSplits=2)


@case(scale=[0.01, (0.01, 0.02, 0.03)])
def embedding_of_unsigned_bytes(g, scale):
    return g.op("EMBEDDING_LOOKUP", [g.input(INT32, (2,), [2, 0]), g.weights(Spec("uint8", scale), (3, 4))])


@case(start=[1, -2])
def strided_slice_by_length(g, start):
    inputs = [g.input(FLOAT, (5,)), *(g.constant([number]) for number in (start, 2, 1))]
    return g.op("STRIDED_SLICE", inputs, FLOAT, "StridedSlice", offset=True)


@case()
def options_of_another_operator(g):
    return g.op(
        "ADD", [g.input(FLOAT, (9,)), g.input(FLOAT, (9,))], FLOAT, "Mul", fusedActivationFunction=RELU
    )


@case(shape=[(4,), (2, 2)])
def variable_read_under_another_type(g, shape):
    handle = g.op("VAR_HANDLE", [], g.tensor(INT32, type=13), "VarHandle", sharedName="v")
    g.op("ASSIGN_VARIABLE", [handle, g.constant(np.int8([2, 4, 6, 8]), Spec("int8", 1))], [])
    stored = g.op("READ_VARIABLE", [handle], g.tensor(Spec("int8", 0.5), shape))
    return g.op("MUL", [g.op("DEQUANTIZE", [stored]), g.input(FLOAT, ())])


@case(flag=[False, True])
def branches_that_declare_other_scales(g, flag):
    def branch(scale):
        inner = g.model.subgraph()
        real = inner.op("DEQUANTIZE", [inner.input(Spec("int8", scale), (4,))])
        return inner.output(inner.op("QUANTIZE", [real], Spec("int8", 3 * scale, 5)))

    inputs = [g.input(BOOL, (1,), flag), g.input(Spec("int8", 1), (4,))]
    chosen = g.op(
        "IF", inputs, Spec("int8", 2), "If", thenSubgraphIndex=branch(0.5), elseSubgraphIndex=branch(4)
    )
    return g.op("DEQUANTIZE", [chosen])


@case(bounds=[(0, 0.3, 0.1), (1, 1.3, 0.1), (0.7, 0, -0.1)], computed=[False, True])
def range_of_floats(g, bounds, computed):
    """Its length is counted in float32."""
    return g.op("RANGE", [g.input(FLOAT, (), x) if computed else g.constant(np.float32(x)) for x in bounds])
