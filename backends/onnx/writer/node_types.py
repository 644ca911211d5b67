"""The ONNX op that each of mir's classes is, where one rule serves a whole family."""

from __future__ import annotations

from mir import Operation, ops
from mir.core.operation import OPERATION_CLASSES

_SAME_NAME = (
    *(ops.Abs, ops.Neg, ops.Sign, ops.Sqrt, ops.Reciprocal, ops.Exp, ops.Log, ops.Erf),
    *(ops.Floor, ops.Ceil, ops.Round, ops.IsNaN, ops.Not, ops.And, ops.Or, ops.Xor),
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Max, ops.Min, ops.Equal, ops.Less, ops.Greater),
    *(ops.Sigmoid, ops.Tanh, ops.Softplus, ops.LeakyRelu, ops.Elu, ops.HardSigmoid),
    *(ops.ReduceSum, ops.ReduceMean, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin, ops.ReduceLogSumExp),
    *(ops.ArgMax, ops.ArgMin, ops.Softmax, ops.LogSoftmax, ops.ScatterElements, ops.ScatterND),
    *(ops.SequenceInsert, ops.SequenceErase, ops.SequenceAt, ops.SequenceLength, ops.RNN, ops.GRU, ops.LSTM),
)
NODE_TYPES: dict[type[Operation], str] = {op_class: op_class.__name__ for op_class in _SAME_NAME} | {
    ops.LessEqual: "LessOrEqual",
    ops.GreaterEqual: "GreaterOrEqual",
    ops.FrobeniusNorm: "ReduceL2",
    ops.GlobalAvgPool: "GlobalAveragePool",
    ops.GlobalMaxPool: "GlobalMaxPool",
    ops.LayerNorm: "LayerNormalization",
    ops.RMSNorm: "RMSNormalization",
}


def builtin_class(op: Operation) -> type[Operation]:
    """The op's class, or for a user's op the nearest of mir's that it extends."""
    return next(
        each for each in type(op).__mro__ if each is Operation or OPERATION_CLASSES.get(each.__name__) is each
    )


def node_type(op: Operation) -> str:
    return NODE_TYPES[builtin_class(op)]
