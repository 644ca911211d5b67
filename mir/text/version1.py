"""What a file of format version 1 meant, where today's text would mean something else."""

from __future__ import annotations

import dataclasses

from mir import ops
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.quantized import relabeled
from mir.shapes.scales import ScalesLostError

_OP_NAMES = """
    Abs AdaptiveAvgPool AdaptiveMaxPool Add And ArgMax ArgMin Atan2 Attention AvgPool1D AvgPool2D
    AvgPool3D BatchNorm Bitcast Broadcast Cast Ceil Clip Concat ConcatSequence Constant Conv1D Conv2D
    Conv3D Cumulative DFT DeConv1D DeConv2D DeConv3D Dequantize Determinant Div DynamicQuantize Einsum Elu
    Equal Erf Exp Expm1 Flatten Floor FloorDiv Foreign FrobeniusNorm FullyConnected GRU Gather
    GatherElements GatherND Gelu GlobalAvgPool GlobalMaxPool Greater GreaterEqual GridSample GroupNorm
    HardSigmoid HardSwish HybridFullyConnected HybridMatMul Identity If IntegerL2Normalize IntegerLSTM
    IntegerMatMul IntegerSquaredDifference IsNaN LSTM LayerNorm LeakyRelu Less LessEqual LocalResponseNorm
    Log Log1p LogSoftmax Loop MatMul Max MaxPool1D MaxPool2D MaxPool3D Min Mod Mul Neg NonMaxSuppression
    NonZero Not OptionalConstruct OptionalHasValue OptionalValue Or PRelu Pad PixelShuffle PixelUnshuffle
    Pow Quantize RMSNorm RNN Random Range Reciprocal ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Requantize Reshape Resize RoiAlign Round Rsqrt Scan ScatterElements
    ScatterND Select SequenceAt SequenceConstruct SequenceErase SequenceInsert SequenceLength Shape Shift
    Sigmoid Sign Silu Slice Softmax Softplus Split SplitToSequence Sqrt Squeeze Sub Tanh Tile TopK
    Transpose Trigonometric Unique Unsqueeze Xor
"""
OP_NAMES = frozenset(_OP_NAMES.split())
"""The op classes that mir had then. Any other name in such a file is a user's, and has no `custom.`."""


def add_operation(
    graph: Graph, op: Operation, stated: list[TensorType]
) -> tuple[Operation, list[TensorType]]:
    """Adds the op, or its equivalent. Gives what was added, and the types that stand for the stated ones.

    In version 1, most ops that move elements handed on per-axis scales as they were, wherever the axis went.
    Now the scales follow their elements, and where they cannot the op moves plain integers.
    """
    try:
        graph.add(op)
    except ScalesLostError:
        builder, symbols = Builder(graph, origin=op.origin), op.fresh_symbols
        op = op.copy_with_inputs(relabeled(builder, operand, None) for operand in op.inputs)
        op.fresh_symbols = symbols
        graph.add(op)
    if op.quantizations or isinstance(op, ops.Foreign):
        return op, stated
    types = [
        type
        if type.quantization is None or type.quantization.is_per_tensor
        else dataclasses.replace(type, quantization=result.quantization)
        for type, result in zip(stated, op.outputs, strict=False)
    ]
    return op, types + stated[len(types) :]
