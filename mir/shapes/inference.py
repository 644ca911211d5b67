"""The ShapeInference visitor: all the families' rules together."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from mir import ops
from mir.base.errors import UnknownTypeError
from mir.core.operation import Operation
from mir.core.types import TensorType, as_shape
from mir.shapes.container import ContainerRules
from mir.shapes.control import ControlRules
from mir.shapes.convolution import ConvolutionRules
from mir.shapes.elementwise import ElementwiseRules
from mir.shapes.extension import ExtensionRules
from mir.shapes.image import ImageRules
from mir.shapes.indexing import IndexingRules
from mir.shapes.integer import IntegerRules
from mir.shapes.layout import LayoutRules
from mir.shapes.linear import LinearRules
from mir.shapes.normalization import NormalizationRules
from mir.shapes.pooling import PoolingRules
from mir.shapes.quantization import (
    QuantizationRules,
    on_real_operands,
    with_quantizations,
)
from mir.shapes.recurrent import RecurrentRules
from mir.shapes.reduction import ReductionRules
from mir.shapes.scales import with_scales_carried
from mir.shapes.signal import SignalRules
from mir.shapes.source import SourceRules
from mir.shapes.state import StateRules
from mir.shapes.unranked import UnrankedRules
from mir.shapes.views import ViewRules

if TYPE_CHECKING:
    from mir.graph.graph import Graph


class ShapeInference(
    ContainerRules,
    ControlRules,
    ConvolutionRules,
    ElementwiseRules,
    ExtensionRules,
    ImageRules,
    IndexingRules,
    IntegerRules,
    LayoutRules,
    NormalizationRules,
    PoolingRules,
    QuantizationRules,
    LinearRules,
    RecurrentRules,
    ReductionRules,
    SignalRules,
    SourceRules,
    StateRules,
    ViewRules,
):
    """Gives the types of an op's results, and records in the graph what the op needs to run."""


def infer_types(graph: Graph, op: Operation) -> list[TensorType]:
    if op.computes_in_floats:
        twin = on_real_operands(op)
        types = _inferred(graph, twin)
        op.fresh_symbols = twin.fresh_symbols
    else:
        types = with_scales_carried(op, _inferred(graph, op))
    return with_quantizations(op, types)


def _inferred(graph: Graph, op: Operation) -> list[TensorType]:
    rules = ShapeInference(graph, op)
    if not op.takes_containers and any(value.type.containers for value in op.inputs):
        rules.refuse("it works on tensors")
    try:
        types = rules.visit(op)
    except UnknownTypeError:
        types = UnrankedRules(graph, op).visit(op)
        rules.fresh_count = 0
    if not isinstance(op, ops.Foreign):
        op.fresh_symbols = op.fresh_symbols[: rules.fresh_count]  # Its operands may be known better now.
    return [_finished(rules, type) for type in types]


def _finished(rules: ShapeInference, type: TensorType) -> TensorType:
    """Simplified by every constraint so far, the op's own included, and within the limits."""
    if type.shape is None:
        return type
    shape = as_shape(map(rules.simplify, type.shape))
    return type if shape == type.shape else replace(type, shape=shape)
