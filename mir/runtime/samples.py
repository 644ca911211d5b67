"""Random inputs that a model accepts: sizes meet its constraints, and indices stay inside their tables."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping

import ml_dtypes
import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.base.limits import MAX_RANDOM_ELEMENTS
from mir.core.types import Array, is_integer
from mir.core.value import Use, Value
from mir.graph.graph import Graph
from mir.runtime.sample_sizes import sample_sizes
from mir.symbolic.dim import Dim, Size, evaluate

_MASK = re.compile(r"mask(?!ed)", re.IGNORECASE)
_LENGTHS = re.compile(r"(?<![a-z])len(gth)?s?(?![a-z])", re.IGNORECASE)


def random_inputs(
    graph: Graph, *, seed: int = 0, given: Mapping[str, Array] | None = None, other_sizes: bool = False
) -> dict[str, Array]:
    """The `given` feeds, and a seeded array for each of the graph's other inputs.

    `other_sizes` chooses sizes that differ from the usual ones, with a batch of 2.
    """
    feeds = dict(given or {})
    missing = [(index, value) for index, value in enumerate(graph.inputs) if value.name not in feeds]
    if not missing:
        return feeds
    sizes = sample_sizes(
        graph,
        {name: array.shape for name, array in feeds.items() if hasattr(array, "shape")},
        other=other_sizes,
    )
    shapes = {value: _shape_of(value, sizes) for _, value in missing}
    if (
        count := sum(math.prod(size or 1 for size in shape) for shape in shapes.values())
    ) > MAX_RANDOM_ELEMENTS:
        raise MirError(
            f"random inputs would have {count:,} elements, and the limit is {MAX_RANDOM_ELEMENTS:,}. "
            "Choose smaller sizes with --shape, or give the inputs."
        )
    for index, value in missing:
        drawn = draw(value, shapes[value], sizes, np.random.default_rng([seed, index]))
        feeds[value.name] = np.asarray(drawn).astype(value.known_dtype, copy=False)
    return {value.name: feeds[value.name] for value in graph.inputs} | feeds


def _shape_of(value: Value, sizes: Mapping[str, int]) -> tuple[int, ...]:
    if value.dtype is None or value.shape is None or value.type.containers:
        remedy = "Give its value" if value.dtype is None or value.type.containers else "Give it a --shape"
        raise MirError(f"cannot make up the input '{value.name}', which is {value.type}. {remedy}.")
    return tuple(evaluate(dim, sizes) for dim in value.shape)


def draw(value: Value, shape: tuple[int, ...], sizes: Mapping[str, int], rng: np.random.Generator) -> Array:
    dtype = value.known_dtype
    if _MASK.search(value.name) and value.quantization is None:
        return np.ones(shape, dtype)  # A row that is all masked has no defined attention.
    if is_integer(dtype):
        low, high = _integer_range(value, sizes)
        return rng.integers(low, min(high, ml_dtypes.iinfo(dtype).max), shape, np.int64, endpoint=True)
    if dtype.kind == "b":
        return rng.integers(0, 2, shape, np.int8)
    if dtype.kind == "c":
        return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    if _must_be_positive(value):
        return rng.uniform(0.5, 1.5, shape)
    return rng.standard_normal(shape, np.float32)


def _must_be_positive(value: Value) -> bool:
    """True of what a root or a logarithm reads, and of settings such as a speed, which may scale a size."""
    if value.rank <= 1 and value.graph.symbol_sources:
        return True
    uses = _uses(value, _moves_elements)
    return any(isinstance(op, ops.Log | ops.Sqrt | ops.Rsqrt) for op, _ in uses)


def _integer_range(value: Value, sizes: Mapping[str, int]) -> tuple[int, int]:
    """The least and the greatest element, judged by what the graph does with them."""
    uses = list(_uses(value, _moves_elements))
    if tables := [rows for use in uses if (rows := _indexed_size(use)) is not None]:
        return 0, max(min(_size_or_one(rows, sizes) for rows in tables) - 1, 0)
    if value.quantization is not None or value.known_dtype.itemsize <= 2:
        limits = ml_dtypes.iinfo(value.known_dtype)
        if value.quantization is not None and _must_be_positive(value):
            return min(max(value.quantization.zero_point) + 1, int(limits.max)), int(limits.max)
        return int(limits.min), int(limits.max)
    if any(other.shape == value.shape and holds_tokens(other) for other in value.graph.inputs):
        return 1, 1  # What comes with each token, and indexes nothing, is its mask.
    if value.rank <= 1 and _LENGTHS.search(value.name):
        length = _size_or_one(_sequence_length(value), sizes)
        return length, length
    if value.shape in ((), (1,)) and (setting := next(_compared_constants(uses), None)) is not None:
        return setting, setting
    if any(_indexed_size(use) is not None for use in _uses(value, _gives_integers)):
        return 0, 1  # Indices are computed from it, in a way that is not followed here.
    return 1, 9


def holds_tokens(value: Value) -> bool:
    """Whether an input is a batch of sequences of indices into a table."""
    is_batch = value.shape is not None and value.rank > 1
    return is_batch and any(_indexed_size(use) is not None for use in _uses(value, _moves_elements))


def _uses(value: Value, follow: Callable[[Use], bool]) -> Iterator[Use]:
    """The uses of a value, in subgraphs too, and those of the results of each use that is followed."""
    pending, seen = [value], {value}
    while pending:
        for use in pending.pop().uses:
            yield use
            op, slot = use
            # A subgraph's inputs line up with the op's last operands.
            from_end = slot - len(op.inputs)
            reached = [
                inner.inputs[from_end] for inner in op.subgraphs.values() if -from_end <= len(inner.inputs)
            ]
            if follow(use):
                reached += op.outputs
            pending += [each for each in reached if each not in seen]
            seen.update(reached)


def _moves_elements(use: Use) -> bool:
    op, slot = use
    return (op.moves_elements or isinstance(op, ops.Cast)) and op.role_of(slot) == "data"


def _gives_integers(use: Use) -> bool:
    dtypes = [result.dtype for result in use.operation.outputs if result.dtype is not None]
    return not isinstance(use.operation, ops.Shape) and any(map(is_integer, dtypes))


def _indexed_size(use: Use) -> Size | None:
    """The size of the axis that this operand indexes, if it is an index."""
    op, slot = use
    if slot != 1 or (table := op.inputs[0].shape) is None:
        return None
    if isinstance(op, ops.Gather | ops.GatherElements | ops.ScatterElements):
        return table[op.axis]
    return 1 if isinstance(op, ops.GatherND | ops.ScatterND) else None  # 0 is inside every axis.


def _sequence_length(lengths: Value) -> Size:
    """The first dim of a larger input that is not the batch, which `lengths` shares with it."""
    for other in lengths.graph.inputs:
        if other.shape is not None and len(other.shape) >= 2:
            batch = lengths.shape[0] if lengths.shape else 1
            return other.shape[1] if other.shape[0] == batch else other.shape[0]
    return 1


def _compared_constants(uses: list[Use]) -> Iterator[int]:
    for op, slot in uses:
        if (
            isinstance(op, ops.Equal)
            and (other := op.inputs[1 - slot].constant) is not None
            and other.size == 1
        ):
            yield int(other.item())


def _size_or_one(size: Size, sizes: Mapping[str, int]) -> int:
    """A size that depends on data is only taken to be at least 1."""
    return 1 if isinstance(size, Dim) and not size.symbols <= sizes.keys() else evaluate(size, sizes)
