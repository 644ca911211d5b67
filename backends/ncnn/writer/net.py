"""The layers that are to be written, and the steps that make them a model which ncnn loads."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mir.core.types import Array, Shape

from ..file.param import MAX_TEXT_BYTES, Layer, Parameter

_TAKES_ACTIVATION = ("Convolution", "Deconvolution", "InnerProduct")
_FUSED_ACTIVATIONS = {"ReLU": 1, "Clip": 3, "Sigmoid": 4, "Mish": 5, "HardSwish": 6}
_FUSED_LEAKY_RELU = 2


@dataclass(eq=False)
class Blob:
    dims: Shape
    """Outermost first."""
    name: str = ""
    """What it is to be called, if that name is still free."""
    holds_int32: bool = False
    """Only an input can. Other integers, and booleans, are held as floats."""


class Weight(NamedTuple):
    array: Array
    tagged: bool
    """Whether the layer expects a dtype tag in front of it."""


@dataclass(eq=False)
class Draft:
    """A layer whose blobs have no final names yet."""

    type: str
    name: str
    bottoms: list[Blob]
    tops: list[Blob]
    parameters: dict[int, Parameter] = field(default_factory=dict)
    weights: Sequence[Weight] = ()
    in_float32: bool = False
    """Whether it must compute in float32, whatever ncnn's options are."""


def needed(drafts: Sequence[Draft], outputs: Iterable[Blob]) -> list[Draft]:
    """Keeps the inputs, and the layers that the outputs depend on."""
    live, kept = set(outputs), []
    for draft in reversed(drafts):
        if draft.type == "Input" or not live.isdisjoint(draft.tops):
            live.update(draft.bottoms)
            kept.append(draft)
    return kept[::-1]


def with_fused_activations(drafts: Sequence[Draft], outputs: Iterable[Blob]) -> list[Draft]:
    readers = Counter([*outputs, *(bottom for draft in drafts for bottom in draft.bottoms)])
    hosts = {draft.tops[0]: draft for draft in drafts if draft.type.startswith(_TAKES_ACTIVATION)}
    kept = []
    for draft in drafts:
        if draft.type not in _FUSED_ACTIVATIONS or (x := draft.bottoms[0]) not in hosts or readers[x] > 1:
            kept.append(draft)
            continue
        numbers = [number for number in draft.parameters.values() if isinstance(number, float)]
        hosts[x].tops = draft.tops
        hosts[x].parameters[9] = (
            _FUSED_LEAKY_RELU if draft.type == "ReLU" and numbers else _FUSED_ACTIVATIONS[draft.type]
        )
        if numbers:
            hosts[x].parameters[10] = numbers
    return kept


def with_single_readers(drafts: Sequence[Draft], outputs: Sequence[Blob]) -> tuple[list[Draft], list[Blob]]:
    """Adds a Split after a blob with several readers, and a Noop after one with none.

    ncnn frees a blob once it is read, and takes those that nothing reads for the outputs, in order.
    Returns the layers, and the blob that now holds each output.
    """
    readers = Counter([*outputs, *(bottom for draft in drafts for bottom in draft.bottoms)])
    copies: dict[Blob, list[Blob]] = {}
    result = []

    def taken(blob: Blob) -> Blob:
        return copies[blob].pop() if blob in copies else blob

    for draft in drafts:
        draft.bottoms = list(map(taken, draft.bottoms))
        result.append(draft)
        for top in draft.tops:
            if readers[top] > 1 or (draft.type == "Input" and top in outputs):
                copies[top] = [Blob(top.dims) for _ in range(readers[top])]
                result.append(Draft("Split", "", [top], copies[top].copy()))
            elif not readers[top]:
                result.append(Draft("Noop", "", [top], []))
    own, latest = list(map(taken, outputs)), -1
    positions = {top: index for index, top in enumerate(top for draft in result for top in draft.tops)}
    for index, blob in enumerate(own):
        if positions[blob] < latest:
            own[index], latest = Blob(blob.dims), len(positions)
            result.append(Draft("Split", "", [blob], [own[index]]))
        latest = max(latest, positions[blob])
    return result, own


def as_word(name: str) -> str:
    """A name as the file can hold it, with room for a suffix."""
    word = re.sub(r'\s|"', "_", "".join(char if char.isprintable() else "_" for char in name))
    return word.encode()[: MAX_TEXT_BYTES - 8].decode(errors="ignore")


class Names:
    """Hands out names that differ from each other."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = stem = as_word(wanted)
        while name in self._taken or not name:
            self._counts[stem] += 1
            name = f"{stem}~{self._counts[stem]}"
        self._taken.add(name)
        return name


def named_layers(
    drafts: Sequence[Draft], interface: Mapping[Blob, str]
) -> tuple[list[Layer], dict[Blob, str]]:
    """Returns the layers and each blob's name. The inputs and outputs come first in choosing theirs."""
    blob_names, layer_names, layers = Names(), Names(), []
    names = {
        blob: blob_names.claim(name)
        for blob, name in sorted(interface.items(), key=lambda x: as_word(x[1]) != x[1])
    }
    for index, draft in enumerate(drafts):
        for top in draft.tops:
            names[top] = names.get(top) or blob_names.claim(top.name or f"{draft.type}~{index}")
        name = layer_names.claim(draft.name or f"{draft.type}~{index}")
        bottoms, tops = ([names[blob] for blob in blobs] for blobs in (draft.bottoms, draft.tops))
        layers.append(Layer(draft.type, name, bottoms, tops, draft.parameters))
    return layers, names
