"""Weights that are not in memory, but whose dtype and shape are known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.base.mapping import any_file_is_shared, mapping_of
from mir.core.types import Array, DType


def read_only(array: Array) -> Array:
    """A view that cannot be written through; the caller's array is left as it is."""
    view = array.view()
    view.flags.writeable = False
    return view


class LazyArray:
    """An array that is read on first use, and then kept."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array]) -> None:
        self.dtype = dtype
        self.shape = shape
        self._load = load
        self._array: Array | None = None

    def read(self) -> Array:
        if self._array is None:
            self._array = read_only(self._load().reshape(self.shape))
        return self._array

    def __reduce__(self) -> tuple[Any, ...]:
        # The file behind `load` may not exist where the pickle is opened.
        return np.asarray, (self.read(),)


class MissingArray(LazyArray):
    """Weights whose file is absent: the graph can be inspected, but not run."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], reason: str) -> None:
        super().__init__(dtype, shape, self._refuse)
        self.reason = reason

    def _refuse(self) -> Array:
        raise MirError(self.reason)

    def __reduce__(self) -> tuple[Any, ...]:
        return MissingArray, (self.dtype, self.shape, self.reason)


def loaded(data: Array | LazyArray) -> Array:
    """The array. Raises a MirError if it lies in a file that has changed since."""
    array = data.read() if isinstance(data, LazyArray) else data
    if any_file_is_shared() and (file := mapping_of(array)) is not None:
        file.check()
    return array
