"""What a layer's lowering is given, and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mir import MirError, Value
from mir.graph.builder import Builder
from mir.importing.attributes import Attributes
from mir.symbolic.dim import Size

from .blobs import Blobs


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    bottoms: list[Value]
    top_count: int
    parameters: Attributes
    builder: Builder
    blobs: Blobs
    is_training: bool

    @property
    def x(self) -> Value:
        return self.bottom(0)

    def bottom(self, index: int) -> Value:
        if index >= len(self.bottoms):
            raise MirError(f"it needs {index + 1} bottoms, but has {len(self.bottoms)}.")
        return self.bottoms[index]

    def image(self, index: int) -> Value:
        if (bottom := self.bottom(index)).rank != 4:
            raise MirError(f"it needs '{bottom.name}' to have 4 dims, but that has {bottom.rank}.")
        return bottom

    def axis(self, default: int, name: str = "axis") -> int:
        axis: int = self.parameters.get(name, default)
        if not -self.x.rank <= axis < self.x.rank:
            raise MirError(f"its {name} is {axis}, but its bottom has {self.x.rank} dims.")
        return axis % self.x.rank

    def weight(self, index: int, shape: Sequence[Size]) -> Value:
        return self.builder.constant(self.blobs.take(index, shape))


Lower = Callable[[Layer, Builder], Value | Sequence[Value]]


class Lowering(NamedTuple):
    lower: Lower
    block: str
    """The layer's parameters are in `BLOCK_param`."""


LOWERINGS: dict[str, Lowering] = {}


def lowers(*types: str, block: str = "") -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        LOWERINGS.update({kind: Lowering(lower, block or kind.lower()) for kind in types})
        return lower

    return register
