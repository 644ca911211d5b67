"""Finds the float values in which an error of one ULP can change a result by much more.

Such an error matters before a discontinuity: a rounding (to an integer, a size or a quantized step), or
a comparison. Both are followed backward through any op, into and out of subgraphs, and through states.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.graph import Graph

LARGE_OFFSET = 2.0**10
"""Adding this much to a float32 near 1 rounds it by 6e-5, which is most of the optimiser's tolerance."""
_FEWEST_TRAINED_MAGNITUDES = 9
"""Identity matrices, box and Sobel filters and a 5x5 Gaussian have fewer, and do give exact ties."""
_SAMPLED_WEIGHTS = 4096
_AFFINE = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.BatchNorm)


def find_sensitive_values(graph: Graph, *, through_layers: bool = True) -> set[Value]:
    """The values of `graph` and its subgraphs that an inexact rule must leave alone.

    A rounding makes all that it depends on sensitive. A comparison does so only back to the nearest trained
    layer: each engine sums that in its own order, so a tie behind it is an accident in any case.
    Without `through_layers`, roundings too stop at a trained layer, and quantizers do not count.
    """
    operations = list(graph.walk())
    rounded = [x for op in operations for x in _rounded_operands(op, through_layers) if _may_be_float(x)]
    rounded += _rounded_by_an_offset(operations)
    compared = [value for op in operations for value in _compared_operands(op)]
    if not rounded and not compared:
        return set()
    links = _links_between_graphs(operations)

    def sources(value: Value) -> Iterable[Value]:
        op = value.producer
        if op is None or op.subgraphs:
            return links.get(value, ())
        return (*op.inputs, *links.get(value, ()))

    def sources_up_to_a_layer(value: Value) -> Iterable[Value]:
        return () if _is_trained_layer(value.producer) else sources(value)

    sensitive = _upstream(rounded, sources if through_layers else sources_up_to_a_layer, set())
    if compared:
        sensitive |= _upstream(compared, sources, _layer_results(operations))
    return sensitive


def _upstream(
    starts: list[Value], sources: Callable[[Value], Iterable[Value]], excluded: set[Value]
) -> set[Value]:
    """Integers end a path: the op that made them of floats is a discontinuity of its own."""
    found: set[Value] = set()
    pending = list(starts)
    while pending:
        value = pending.pop()
        if value not in found and value not in excluded and _may_be_float(value):
            found.add(value)
            pending.extend(sources(value))
    return found


def _may_be_float(value: Value) -> bool:
    return value.dtype is None or is_float(value.dtype)


def _rounded_operands(op: Operation, with_quantizers: bool) -> tuple[Value, ...]:
    if _quantizes(op):
        return op.inputs if with_quantizers else ()
    if isinstance(op, ops.Cast):
        is_coarse = op.dtype.itemsize == 1 or not is_float(op.dtype)  # float8 has a quantizer's steps
        return op.inputs if is_coarse and op.dtype != np.bool_ else ()
    rounds = (
        op.is_discontinuous
        and isinstance(op, ops.Elementwise)
        and not isinstance(op, ops.Comparison | ops.Sign)
    )
    return op.inputs if rounds or isinstance(op, ops.Bitcast) else op.operands_in("size")


def _quantizes(op: Operation) -> bool:
    """Later layers amplify a wrong step: in an int8 MiniLM, to 3% of the output."""
    is_hybrid_layer = op.is_discontinuous and op.sums_products
    has_quantized_result = any(result.quantization is not None for result in op.outputs)
    return is_hybrid_layer or has_quantized_result or isinstance(op, ops.Quantize | ops.DynamicQuantize)


def _compared_operands(op: Operation) -> Iterable[Value]:
    """Those of comparisons, ArgMax, TopK, NonZero and so on, and of ops that mir cannot look into."""
    if isinstance(op, ops.GridSample | ops.RoiAlign):
        return op.inputs[1:]
    if _quantizes(op) or (isinstance(op, ops.Comparison) and any(map(_is_infinite, op.inputs))):
        return ()  # the second is a guard for hidden rows of attention
    gives_integers = (op.only_compares or isinstance(op, ops.Cast)) and not all(
        map(_may_be_float, op.outputs)
    )
    is_opaque = isinstance(op, ops.Foreign) or not op.is_builtin
    return filter(_may_be_float, op.inputs) if op.is_discontinuous or gives_integers or is_opaque else ()


def _is_infinite(value: Value) -> bool:
    array = value.constant if _may_be_float(value) else None
    return array is not None and not np.isfinite(array).any()


def _rounded_by_an_offset(operations: list[Operation]) -> Iterator[Value]:
    """The results of idioms such as (x + 1.5 * 2**23) - 1.5 * 2**23, which rounds x to a whole number."""
    shifted: set[Value] = set()
    for op in operations:
        if isinstance(op, ops.Add | ops.Sub):
            offsets = op.inputs
        else:
            offsets = op.inputs[2:] if isinstance(op, ops.Convolution | ops.FullyConnected) else ()
        is_shifted = not shifted.isdisjoint(op.inputs) and not _is_trained_layer(op)
        adds_offset = any(map(_is_large_offset, offsets))
        if is_shifted and adds_offset:
            yield op.output
        elif is_shifted or adds_offset:
            shifted.update(filter(_may_be_float, op.outputs))


def _is_large_offset(value: Value) -> bool:
    """An attention mask is none: it holds zeros too."""
    array = value.constant if _may_be_float(value) else None
    if array is None or not array.size or not abs(float(array.flat[0])) >= LARGE_OFFSET:
        return False
    return bool(np.all(np.isfinite(array) & (np.abs(array) >= LARGE_OFFSET)))


def _layer_results(operations: list[Operation]) -> set[Value]:
    """The results of trained layers, also once moved, scaled, shifted or multiplied with others."""
    found: set[Value] = set()
    for op in operations:
        if op.moves_elements:
            is_result = all(x in found for x in op.inputs if _may_be_float(x))
        else:
            is_result = (op.sums_products or isinstance(op, _AFFINE)) and not found.isdisjoint(op.inputs)
        if is_result or _is_trained_layer(op):
            found.update(op.outputs)
    return found


def _is_trained_layer(op: Operation | None) -> bool:
    return op is not None and op.sums_products and any(map(_is_trained_weight, op.inputs[:2]))


def _is_trained_weight(value: Value) -> bool:
    while isinstance(op := value.producer, ops.Cast | ops.Transpose | ops.View | ops.Dequantize):
        value = op.x
    if not isinstance(op, ops.Constant):
        return False
    if not _may_be_float(value) or (array := value.constant) is None:
        return True  # quantized, or absent
    magnitudes = np.unique(np.abs(array.flat[:: array.size // _SAMPLED_WEIGHTS + 1].astype(np.float64)))
    return len(magnitudes) >= _FEWEST_TRAINED_MAGNITUDES and bool(np.any(magnitudes != np.floor(magnitudes)))


def _links_between_graphs(operations: list[Operation]) -> dict[Value, list[Value]]:
    """For each value that is handed over by control flow or by a state, the values that it may be."""
    links: dict[Value, list[Value]] = defaultdict(list)
    written = {op.state: op.x for op in operations if isinstance(op, ops.WriteState)}
    for op in operations:
        if isinstance(op, ops.ReadState) and op.state in written:
            links[op.output].append(written[op.state])
        for subgraph in op.subgraphs.values():
            # Counted from the end: an If's condition enters no branch, and a Loop's is no result.
            pairs = [
                *zip(reversed(subgraph.inputs), reversed(op.inputs), strict=False),
                *zip(reversed(op.outputs), reversed(subgraph.outputs), strict=False),
            ]
            if isinstance(op, ops.Loop | ops.Scan):
                is_loop = int(isinstance(op, ops.Loop))
                carried = subgraph.inputs[2 * is_loop :][: op.carried_count]
                pairs += zip(carried, subgraph.outputs[is_loop:], strict=False)
                pairs += zip(op.outputs, carried, strict=False)  # where the body never runs
            for value, source in pairs:
                links[value].append(source)
    return links
