"""What a caller would notice in two models' outputs, beyond their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mir.core.value import Value
from mir.debug.compare.pairs import Pair
from mir.debug.compare.recording import Recording, has_nan
from mir.graph.graph import Graph


class Remark(NamedTuple):
    text: str
    counts: bool = False
    """Whether it keeps the models from agreeing."""


@dataclass(frozen=True)
class OutputCheck:
    reference: Graph
    subject: Graph
    recording: Recording
    titles: tuple[str, str]
    has_other_layout: bool
    """Whether the inputs are laid out differently, so that a caller expects the same of the outputs."""

    def remarks(self, inputs: Mapping[Value, Value], pairs: Sequence[Pair]) -> Iterator[Remark]:
        a, b = self.titles
        partners = {**inputs, **{pair.subject: pair.reference for pair in pairs}}
        returned = [partners.get(value) for value in self.subject.outputs]
        for value in self.reference.outputs:
            if value not in partners.values():
                yield Remark(f"Nothing matches the output '{value.name}' ({value.type}) of {a}.", counts=True)
            elif value not in returned:
                yield Remark(f"{b} computes '{value.name}', but does not return it.", counts=True)
        for value in self.subject.outputs:
            if value not in partners:
                yield Remark(f"Nothing matches the output '{value.name}' ({value.type}) of {b}.")
        if not pairs and (not returned or returned != list(self.reference.outputs)):
            yield Remark("No tensor was compared.", counts=True)
        for pair in pairs:
            if pair.agrees and pair.subject.is_output and pair.reference.is_output:
                yield from (*self._contents(pair), *self._place(pair), *self._type(pair))

    def _contents(self, pair: Pair) -> Iterator[Remark]:
        array, name = self.recording[pair.reference], pair.subject.name
        if has_nan(array) and np.isnan(array).all():
            yield Remark(f"The output '{name}' is all NaN on both sides. Give valid inputs.", counts=True)
        elif not array.size:
            yield Remark(f"The output '{name}' is empty on both sides. Real inputs would show more.")

    def _place(self, pair: Pair) -> Iterator[Remark]:
        outputs, (a, b) = self.subject.outputs, self.titles
        ours, theirs = outputs.index(pair.subject), self.reference.outputs.index(pair.reference)
        if ours != theirs:
            # Names or shapes would tell a caller which is which.
            has_rival = theirs < len(outputs) and outputs[theirs].type == pair.subject.type
            yield Remark(
                f"Output {theirs} of {a}, '{pair.reference.name}', "
                f"is output {ours} of {b}, '{pair.subject.name}'.",
                counts=has_rival and pair.subject.name != pair.reference.name,
            )

    def _type(self, pair: Pair) -> Iterator[Remark]:
        if pair.shapes[0] == pair.shapes[1] and pair.reference.dtype == pair.subject.dtype:
            return
        theirs, ours = ([size for size in shape if size != 1] for shape in pair.shapes)
        is_reshaped_for_transposed = len(theirs) == len(ours) and theirs != ours
        yield Remark(
            f"The output '{pair.subject.name}' is {pair.reference.dtype}{list(pair.shapes[0])} in "
            f"{self.titles[0]}, and {pair.subject.dtype}{list(pair.shapes[1])} in {self.titles[1]}.",
            counts=not self.has_other_layout if pair.layout else is_reshaped_for_transposed,
        )
