"""The values that symbols take while a graph runs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mir.core.value import Value
from mir.graph.graph import Graph
from mir.symbolic.dim import Dim, Size


@dataclass
class Symbols:
    sizes: dict[str, int] = field(default_factory=dict)
    is_checked: bool = True
    """False with an empty input, of which the constraints say nothing. The kernels then judge alone."""
    sources: dict[str, str] = field(default_factory=dict)
    """For messages, the tensor that each was read from."""

    def copy(self) -> Symbols:
        return Symbols(dict(self.sizes), self.is_checked, dict(self.sources))

    def enter(self, graph: Graph, tensors: Iterable[tuple[Value, Any]]) -> None:
        """Read symbols off a graph's given arrays, and check every constraint whose symbols are known."""
        self._read(tensors)
        if self.is_checked and len(graph.constraint_set):
            graph.constraint_set.check(self.sizes, self.sources)

    def bind(self, graph: Graph, tensors: Iterable[tuple[Value, Any]]) -> None:
        """Read symbols off an op's results, and check the constraints that they complete."""
        names = self._read(tensors)
        if self.is_checked:
            graph.constraint_set.check(self.sizes, self.sources, involving=names)

    def _read(self, tensors: Iterable[tuple[Value, Any]]) -> list[str]:
        names = []
        for value, array in tensors:
            if isinstance(array, np.ndarray) and len(value.shape or ()) == array.ndim:
                for dim, size in zip(value.shape or (), array.shape, strict=True):
                    if isinstance(dim, Dim) and dim.name is not None:
                        self.sizes[dim.name] = size
                        self.sources[dim.name] = f"'{value.name}' has shape {array.shape}"
                        names.append(dim.name)
        return names

    def size_or_zero(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        return size.evaluate(self.sizes) if size.symbols <= self.sizes.keys() else 0
