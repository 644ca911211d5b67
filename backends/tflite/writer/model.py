"""A model as the file will hold it, with objects in place of indices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mir.core.quantization import Quantization
from mir.core.types import Array, DType, Shape
from mir.core.weights import LazyArray


@dataclass(eq=False)
class Tensor:
    dtype: DType | None
    """None for the handle of a resource variable."""
    shape: Shape
    quantization: Quantization | None = None
    data: Array | LazyArray | None = None
    name: str = ""
    is_variable: bool = False
    has_rank: bool = True
    producer: Operator | None = field(default=None, repr=False)

    @property
    def known_dtype(self) -> DType:
        assert self.dtype is not None
        return self.dtype

    def made_by(self, *names: str) -> Operator | None:
        return self.producer if self.producer is not None and self.producer.name in names else None


@dataclass(eq=False)
class Operator:
    name: str
    """As in the schema, or `custom:NAME`."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    """By the schema's names. One that holds the index of a subgraph holds the Subgraph here."""
    intermediates: list[Tensor] = field(default_factory=list)
    kept_version: int | None = None
    """That in the source file, for an operator that is written as it was read."""
    refusal: tuple[str, str] | None = None
    """An op that cannot be written, and why. That matters only if an output depends on it."""

    @property
    def source(self) -> Tensor:
        """The first input."""
        assert self.inputs[0] is not None
        return self.inputs[0]

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [option for option in self.options.values() if isinstance(option, Subgraph)]


@dataclass(eq=False)
class Subgraph:
    name: str
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def walk(self) -> Iterator[Subgraph]:
        """This one, then all that it calls."""
        yield self
        for operator in self.operators:
            for subgraph in operator.subgraphs:
                yield from subgraph.walk()

    def tensors(self) -> list[Tensor]:
        inner = (x for each in self.operators for x in (*each.inputs, *each.outputs, *each.intermediates))
        return [x for x in dict.fromkeys((*self.inputs, *inner, *self.outputs)) if x is not None]
