"""What every shape rule can use: simplified dims, known elements, constraints and fresh symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, product
from typing import TYPE_CHECKING, NoReturn

from mir.base.errors import UnknownTypeError
from mir.base.limits import MAX_RANK
from mir.core.operation import Operation
from mir.core.types import Array, DType, Ratio, Shape, TensorType, is_integer
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.shapes.contents import elements_of, is_tracked, with_elements
from mir.shapes.pinning import find_fixed_batch_reshape
from mir.shapes.products import paired_factors
from mir.symbolic.condition import FALSE, Condition, any_of, at_least, equal
from mir.symbolic.dim import Dim, Size, extremum_operands, largest, smallest

if TYPE_CHECKING:
    from mir.graph.graph import Graph

Types = Sequence[TensorType]


class ShapeRules(Visitor[Types]):
    """The base of each family's rules. An instance infers the types of one op."""

    def __init__(self, graph: Graph, op: Operation) -> None:
        self.graph = graph
        self.op = op
        self.fresh_count = 0

    # What is known

    def simplify(self, size: Size) -> Size:
        if not isinstance(size, Dim) or size.name in self.op.fresh_symbols:
            return size  # A run reads the op's own symbols off its results, so they must stay.
        return self.graph.constraint_set.simplify(size)

    def holds(self, condition: Condition) -> bool | None:
        return self.graph.constraint_set.prove(condition)

    def have_equal_factors(self, a: Size, b: Size) -> bool:
        """Whether each factor of one is known to equal a factor of the other."""
        pairs = paired_factors(a, b)
        return len(pairs) > 1 and all(self.holds(equal(*pair)) for pair in pairs)

    def dims(self, value: Value, rank: int | None = None, least_rank: int = 0) -> Shape:
        """The shape under the constraints so far. Refuses a wrong rank."""
        dims = value.dims
        if rank is not None and len(dims) != rank:
            self.refuse(f"'{value.name}' must have rank {rank}")
        if len(dims) < least_rank:
            self.refuse(f"'{value.name}' must have rank {least_rank} or more")
        return tuple(map(self.simplify, dims))

    def check_axes(self, value: Value, *axes: int) -> Shape:
        """The dims of a value whose rank may have been unknown when the axes were checked."""
        return self.dims(value, least_rank=max(axes, default=-1) + 1)

    def elements(self, value: Value) -> Array | None:
        type = value.type
        if type.contents:
            contents = (None if size is None else self.simplify(size) for size in type.contents)
            type = replace(type, contents=tuple(contents))
        return elements_of(type)

    def sizes(self, value: Value, count: int | None = None) -> list[Size | None]:
        """The entries of an operand that holds sizes, with None for those that depend on data."""
        self.require_integers(value)
        if value.shape is not None or count is None:
            if value.rank > 1:
                self.refuse(f"'{value.name}' must be a vector")
            length = self.dims(value)[0] if value.rank else 1
            if count is not None:
                self.require(equal(length, count), f"'{value.name}' must have {count} entries")
            elif isinstance(length, Dim):
                raise UnknownTypeError(f"the length of '{value.name}' is not fixed.")
            elif length > MAX_RANK:
                self.refuse(f"'{value.name}' has {length} entries, and ranks end at {MAX_RANK}")
            else:
                count = length
        if (elements := self.elements(value)) is not None:
            return list(elements.reshape(-1).tolist())
        if (array := value.constant) is not None:
            return list(array.reshape(-1).tolist())
        return [None] * count

    def scalar(self, value: Value) -> Size | None:
        """The one element of an integer or boolean operand, if it is known."""
        self.require_single(value)
        contents = value.type.contents
        return self.simplify(contents[0]) if contents and contents[0] is not None else None

    def fresh(self) -> Dim:
        """A symbol for a size that depends on this op's data."""
        self.fresh_count += 1
        return self.graph.fresh_symbol(self.op, self.fresh_count - 1)

    def or_fresh(self, size: Size | None) -> Size:
        return self.fresh() if size is None else size

    # Constraints

    def refuse(self, problem: str) -> NoReturn:
        shown = [f"'{value.name}' {value.type}" for value in self.op.inputs[:6]]
        self.op.reject(f"cannot take {', '.join(shown)}: {problem}.")

    def require(self, condition: Condition, problem: str) -> None:
        """Record a constraint. `problem` is the message if no size at all can meet it."""
        if condition == FALSE:
            reshape = find_fixed_batch_reshape(self.op)
            self.refuse(problem if reshape is None else f"{problem}. It comes after {reshape}")
        if not self.holds(condition):
            reshape = find_fixed_batch_reshape(self.op, condition.symbols)
            label = self.op.label if reshape is None else f"{self.op.label} (after {reshape})"
            self.graph.constraint_set.add(condition, label)

    def assume_formulas(self, *elements: object) -> None:
        """Record that a size was made from these floats, so that runs check how they were rounded."""
        for element in elements:
            if isinstance(element, Ratio) and element.formula is not None:
                self.graph.constraint_set.assume(element.formula)

    def require_equal(self, a: Size, b: Size, problem: str) -> None:
        """Require a == b, factor by factor where that is equivalent: H * W and 4 * (H // 2) * (W // 2)."""

        def is_larger(x: Size, y: Size) -> bool:
            return all(map(self.holds, (at_least(x, y), at_least(x, 1), at_least(y, 0))))

        pairs = paired_factors(a, b)
        are_apart = len(pairs) > 1 and (
            all(is_larger(x, y) for x, y in pairs) or all(is_larger(y, x) for x, y in pairs)
        )
        for pair in pairs if are_apart else [(a, b)]:
            self.require(equal(*pair), problem)

    def require_size(self, size: Size, what: str = "a size") -> Size:
        self.require(at_least(size, 0), f"{what} is {size}, which is negative")
        return size

    def require_single(self, value: Value) -> None:
        for dim in value.shape or ():
            self.require(equal(dim, 1), f"'{value.name}' must hold one element")

    def require_integers(self, value: Value) -> None:
        if value.dtype is not None and not is_integer(value.dtype):
            self.refuse(f"'{value.name}' must hold integers")

    def same(self, what: str, first: Size, *others: Size) -> Size:
        """The size that several dims must share."""
        for other in others:
            if other != first:
                self.require_equal(first, other, f"{what} differ ({first} and {other})")
                first = other if isinstance(other, int) else first
        return first

    def same_shape(self, what: str, first: Shape, second: Shape) -> Shape:
        if len(first) != len(second):
            self.refuse(f"{what} differ in rank")
        return tuple(self.same(what, a, b) for a, b in zip(first, second, strict=True))

    def expect(self, value: Value | None, *dims: Size) -> None:
        """Require the shape of an operand, if it is there and has a known rank."""
        if value is None or value.shape is None:
            return
        for actual, wanted in zip(self.dims(value, len(dims)), dims, strict=True):
            if actual != wanted:
                self.require(equal(actual, wanted), f"'{value.name}' must have shape {dims}")

    def same_dtype(self, *values: Value | None) -> DType | None:
        """The dtype that operands share. Quantized ones may mix, and the first then decides."""
        present = [value for value in values if value is not None and value.dtype is not None]
        if len({value.dtype for value in present}) > 1 and not any(v.quantization for v in present):
            self.refuse("their dtypes differ. Cast one of them")
        return present[0].dtype if present else None

    # Broadcasting

    def broadcast(self, *shapes: Shape) -> Shape:
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis in range(-len(shape), 0):
                result[axis] = self.broadcast_size(result[axis], shape[axis])
        return tuple(result)

    def broadcast_size(self, a: Size, b: Size) -> Size:
        if a == b or b == 1 or self.have_equal_factors(a, b):
            return a
        if a == 1:
            return b
        left, right = self._broadcast_members(a), self._broadcast_members(b)
        for x, y in product(left, right):
            self.require(_compatible(x, y), f"the sizes {a} and {b} do not broadcast")
        a, b = self.simplify(a), self.simplify(b)
        for size, other in ((a, b), (b, a)):
            if isinstance(size, int) and size != 1:
                return size
            if self.holds(any_of(equal(size, other), equal(other, 1))):
                return size
        return self._broadcast_of([*left, *right])

    def broadcast_to(self, value: Value | None, shape: Shape) -> None:
        """Require that an operand broadcasts to exactly this shape."""
        if value is None or value.shape is None:
            return
        problem = f"'{value.name}' does not broadcast to {shape}"
        if value.rank > len(shape):
            self.refuse(problem)
        for size, target in zip(reversed(self.dims(value)), reversed(shape), strict=False):
            self.require(any_of(equal(size, target), equal(size, 1)), problem)

    def _broadcast_of(self, sizes: list[Size]) -> Size:
        """The largest of the sizes, unless one of them is 0."""
        return self.simplify(largest(sizes) * smallest([1, *sizes]))

    def _broadcast_members(self, size: Size) -> list[Size]:
        """The sizes that were broadcast to give this one. Using them avoids nested maxima."""
        members = [each for each in extremum_operands(size) if each != 1]
        if len(members) < 2 or self._broadcast_of(members) != size:
            return [size]
        agree = all(self.holds(_compatible(a, b)) for a, b in combinations(members, 2))
        return members if agree else [size]

    # Results

    def moved(
        self, source: Value, shape: Sequence[Size], move: Callable[[Array], object] | None = None
    ) -> TensorType:
        """The type of a result that holds elements of `source`; `move` does the op to them."""
        type = TensorType(source.dtype, tuple(map(self.simplify, shape)), source.quantization)
        if move is None or not is_tracked(type) or (elements := self.elements(source)) is None:
            return type
        return with_elements(type, move(elements))

    def span(self, value: Value) -> tuple[Size, Size] | None:
        """The least and the greatest element, where both are known."""
        contents = value.type.contents
        known = [size for size in contents or () if size is not None]
        if value.type.span is not None or not known or len(known) != len(contents or ()):
            return value.type.span
        return smallest(known), largest(known)


@lru_cache(maxsize=1 << 10)
def _compatible(a: Size, b: Size) -> Condition:
    return any_of(equal(a, b), equal(a, 1), equal(b, 1))


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with any number of sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
