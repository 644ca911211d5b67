"""An ncnn layer as its rule sees it, and the table of rules.

Each tensor is its blob with a batch axis in front, so a layer's axis 0 is the tensor's axis 1.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from mir import MirError, Value
from mir.core.operation import Origin
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Rules, SomeRule
from mir.importing.node import Node, Output, wrap_axis
from mir.symbolic.condition import Condition, any_of, at_least, equal
from mir.symbolic.dim import Size

from ..file.codes import AXIS_LETTERS
from ..file.param import Layer
from ..file.weights import WeightsMismatchError, WeightStream

Choice = TypeVar("Choice")


class NcnnNode(Node):
    """Its inputs are the layer's bottoms, and its outputs the tops. Parameters go by their numbers."""

    def __init__(self, layer: Layer, bottoms: list[Value], tops: list[Output], weights: WeightStream) -> None:
        parameters = {str(id): value for id, value in layer.parameters.items()}
        super().__init__(layer.type, Origin(layer.type, layer.name, ()), bottoms, parameters, tops)
        self.weights = weights

    # Blobs

    @property
    def x(self) -> Value:
        return self[0]

    def operand(self, given: Any) -> Value:
        value: Value = given
        if value.quantization is not None:
            raise UnsupportedError("only an int8 convolution or InnerProduct can read an int8 blob")
        return value

    def stored(self, index: int) -> Value:
        """Returns a bottom without refusing one that holds int8."""
        self.unread.discard(index)
        value: Value = self.inputs[index]
        return value

    def blob(self, index: int, *ranks: int) -> Value:
        return checked_rank(self[index], *ranks)

    def axis(self, axis: int, index: int = 0) -> int:
        """The tensor's axis for one of a bottom's."""
        return wrap_axis(axis, self[index].rank - 1) + 1

    # Parameters

    def integer(self, id: int, default: int = 0) -> int:
        return self._whole(id, self.number(id, default))

    def real(self, id: int, default: float = 0.0) -> float:
        return _as_float32(self.number(id, default))

    def number(self, id: int, default: float) -> float:
        if not isinstance(number := self.get(str(id), default), int | float):
            raise MirError(f"its parameter {id} should be one number.")
        return number

    def integers(self, id: int) -> list[int]:
        return [self._whole(id, number) for number in self._array(id)]

    def reals(self, id: int) -> list[float]:
        """ncnn takes the bits of an array's integers for floats, and ncnnoptimize writes some arrays so."""
        return [
            _as_float32(number) if isinstance(number, float) else float(np.int32(number).view(np.float32))
            for number in self._array(id)
        ]

    def text(self, id: int) -> str:
        if not isinstance(text := self.get(str(id), ""), str):
            raise MirError(f"its parameter {id} should be a text in quotes.")
        return text

    def choice(self, id: int, meanings: Mapping[int, Choice] | Sequence[Choice], default: int = 0) -> Choice:
        table = meanings if isinstance(meanings, Mapping) else dict(enumerate(meanings))
        if (code := self.integer(id, default)) not in table:
            raise UnsupportedError(f"its parameter {id}={code} is not supported")
        return table[code]

    def per_axis(self, id: int, rank: int, default: int) -> tuple[int, ...]:
        """For each spatial axis. The height's is `id + 10` and the depth's `id + 20`, else the width's."""
        width = self.integer(id, default)
        return (*(self.integer(id + 10 * axis, width) for axis in range(rank - 1, 0, -1)), width)

    def padding(self, ids: Sequence[tuple[int, int]]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Before and after each spatial axis. `ids` are such pairs, from the width's outwards."""
        left = self.integer(ids[0][0])
        before = [self.integer(first, left) for first, _ in ids]
        after = [self.integer(last, cells) for (_, last), cells in zip(ids, before, strict=True)]
        return tuple(before[::-1]), tuple(after[::-1])

    def _array(self, id: int) -> Sequence[float]:
        if not isinstance(array := self.get(str(id), ()), tuple):
            raise MirError(f"its parameter {id} should be an array.")
        return array

    @staticmethod
    def _whole(id: int, number: float) -> int:
        if number % 1:
            raise MirError(f"its parameter {id} should be whole, but holds {number}.")
        return int(number)

    # Weights, which must be taken in the order of the file

    def weight(self, b: Builder, *shape: int) -> Value:
        """Reads the next array, which has a dtype tag, as float32."""
        data = self.weights.take(shape, tagged=True)
        if data.dtype == np.int8:
            raise WeightsMismatchError(
                "its weights are int8, but it has no scales. Check that the two files belong together."
            )
        return b.cast(b.constant(data), np.float32)

    def vector(self, b: Builder, size: int) -> Value:
        """Reads the next array, which has no tag."""
        return b.constant(self.weights.take([size], tagged=False))

    # Behaviour that depends on sizes

    def are_equal(self, b: Builder, size: Size, other: Size, *, guess: bool) -> bool:
        """Whether two sizes are equal. If that is open, `guess` is returned and becomes a constraint."""
        known = b.graph.constraint_set.prove(equal(size, other))
        if known is None:
            differ = any_of(at_least(size, other + 1), at_least(other, size + 1))
            self.require(b, equal(size, other) if guess else differ)
        return guess if known is None else known

    def require(self, b: Builder, condition: Condition) -> None:
        b.graph.constraint_set.add(condition, self.label)


def checked_rank(x: Value, *ranks: int) -> Value:
    if x.rank - 1 not in ranks:
        wanted = " or ".join(f"({', '.join(AXIS_LETTERS[rank])})" for rank in ranks)
        raise MirError(f"it needs a blob of {wanted}, but '{x.name}' is {x.dims[1:]}.")
    return x


def quotient(total: int, *factors: int) -> int:
    """What is left of a count of weights when the known dims are divided out."""
    for factor in factors:
        if factor < 1 or total % factor:
            raise MirError("its count of weights does not fit its other parameters.")
        total //= factor
    return total


def by_code(table: Mapping[Choice, int]) -> dict[int, Choice]:
    return {code: meaning for meaning, code in table.items()}


def _as_float32(number: float) -> float:
    """The shortest decimal that stands for the same float32."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(number)))


RULES = Rules[Builder, NcnnNode]()
BLOB_RANKS: dict[str, tuple[int, ...]] = {}
"""The ranks that a layer's bottoms usually have. The last serves for any further ones."""
RANK_KEEPERS: set[str] = set()
"""The layers whose tops have the rank of their bottoms."""
INTEGER_READERS = ("Embed", "Dequantize", "Requantize")


def lowers(
    *types: str, rank: int | tuple[int, ...] = (), keeps_rank: bool = False
) -> Callable[[SomeRule], SomeRule]:
    """Registers a rule. The keywords help to find the rank of an Input that does not give it."""
    BLOB_RANKS.update(dict.fromkeys(types, (rank,) if isinstance(rank, int) else rank) if rank else {})
    RANK_KEEPERS.update(types if keeps_rank else ())
    return RULES.lowers(*types)
