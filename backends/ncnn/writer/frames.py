"""How a tensor of any rank is seen as a blob, which has at most four axes.

A blob holds its tensor's elements in their order. Axes of size 1 may be left out, and neighbours merged.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from mir.base.errors import MirError
from mir.core.types import Shape
from mir.symbolic.dim import product

from ..file.codes import MAX_BLOB_RANK

_MOST_ONES_TRIED = 6
"""Axes of size 1, of which `frame` tries each subset: 20 at most."""


class NoLayerError(MirError):
    """ncnn cannot compute an op as it stands. The message says why."""

    def __init__(self, reason: str, *, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final
        """Whether the op's decomposition would not do either."""


def without_batch(dims: Shape) -> Shape:
    """The blob of an input or an output: a first axis of size 1 is the batch, and a scalar is a vector."""
    return dims[1:] if len(dims) > 1 and dims[0] == 1 else dims or (1,)


def natural(dims: Shape) -> Shape:
    """The blob dims for a tensor whose layer does not care about its axes."""
    dims = without_batch(dims)
    return dims if len(dims) <= MAX_BLOB_RANK else (product(dims[:-2]), *dims[-2:])


def around(dims: Shape, axis: int) -> Shape:
    """The dims as three: all before `axis`, that axis, and all after it."""
    return product(dims[:axis]), dims[axis], product(dims[axis + 1 :])


class Frame(NamedTuple):
    """A grouping of a tensor's axes into those of a blob."""

    groups: list[list[int]]
    """For each axis of the blob, those of the tensor that it holds."""

    def dims(self, shape: Shape) -> Shape:
        return tuple(product(shape[axis] for axis in group) for group in self.groups) or (1,)

    def axis(self, axis: int) -> int:
        return next(index for index, group in enumerate(self.groups) if axis in group)


def frame(shape: Shape, kinds: Sequence[Hashable], held: Shape | None, needed: Sequence[int] = ()) -> Frame:
    """Chooses a frame for a tensor, if possible one in which its blob `held` needs no Reshape.

    Only neighbouring axes of equal kind are merged. The `needed` axes stay even if their size is 1.
    """
    axes = range(len(shape))
    ones = [axis for axis in axes if shape[axis] == 1 and axis not in needed]
    if held is not None and len(held) <= len(shape) and len(ones) <= _MOST_ONES_TRIED:
        for dropped in itertools.combinations(ones, len(shape) - len(held)):
            if tuple(shape[axis] for axis in axes if axis not in dropped) == held:
                return Frame([[axis] for axis in axes if axis not in dropped])
    kept = [axis for axis in axes if axis or axis not in ones]
    if len(kept) <= MAX_BLOB_RANK:
        return Frame([[axis] for axis in kept])
    runs = itertools.groupby((axis for axis in axes if axis not in ones), key=kinds.__getitem__)
    if len(groups := [list(run) for _, run in runs]) > MAX_BLOB_RANK:
        raise NoLayerError(f"it needs {len(groups)} axes, and a blob has at most {MAX_BLOB_RANK}")
    return Frame(groups)
