"""Calibration samples: checked once, then kept on disk so that they can be read again in constant memory."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from mir.base.errors import MirError, located
from mir.base.progress import progress
from mir.core.types import Array, DType, is_float
from mir.graph.graph import Graph
from mir.runtime.executor import Feeds
from mir.runtime.feeds import bind_inputs

_HOLD_OUT_EVERY = 8
_MOST_HELD_OUT = 16
_FEWEST_TO_MEASURE = 4
"""Where holding samples out costs the calibration nothing."""


class _StoredArray(NamedTuple):
    offset: int
    dtype: DType
    shape: tuple[int, ...]
    is_zero: bool
    """It has elements, and they are all zero."""


class Samples:
    """Feed dicts that can be iterated any number of times."""

    def __init__(self, file: IO[bytes], entries: Sequence[Mapping[str, _StoredArray]]) -> None:
        self._file = file
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for entry in self._entries:
            yield {name: self._read(stored) for name, stored in entry.items()}

    @property
    def always_zero(self) -> set[str]:
        """The names of the inputs that are all zeros in every sample."""
        names = self._entries[0] if self._entries else ()
        return {name for name in names if all(entry[name].is_zero for entry in self._entries)}

    def at_most(self, count: int) -> Samples:
        """That many, evenly spread."""
        total = len(self)
        return self if total <= count else self._chosen(index * total // count for index in range(count))

    def split(self, *, calibrates: bool) -> tuple[Samples, Samples]:
        """Those that calibrate, and the few held out to measure the error. A single one calibrates."""
        count = min(max(len(self) // _HOLD_OUT_EVERY, len(self) > 1), _MOST_HELD_OUT)
        if not calibrates:
            return self._chosen([]), self.at_most(max(count, _FEWEST_TO_MEASURE))
        held = [(2 * index + 1) * len(self) // (2 * count) for index in range(count)]
        return self._chosen(index for index in range(len(self)) if index not in held), self._chosen(held)

    def _chosen(self, indices: Iterable[int]) -> Samples:
        return Samples(self._file, [self._entries[index] for index in indices])

    def _read(self, stored: _StoredArray) -> Array:
        array = np.empty(stored.shape, stored.dtype)
        self._file.seek(stored.offset)
        self._file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        return array


@contextlib.contextmanager
def stored_samples(graph: Graph, samples: Iterable[Feeds] | None) -> Iterator[Samples]:
    """Reads `samples` once. Errors name a sample by its `source` attribute, or else by its position."""
    if isinstance(samples, Mapping | np.ndarray | str) or not isinstance(samples, Iterable | None):
        names = ", ".join(f"{value.name!r}: array" for value in graph.inputs)
        raise MirError(f"samples is an iterable of feed dicts, as in [{{{names}}}, ...].")
    with tempfile.TemporaryFile() as file:
        entries = []
        with progress("Reading samples") as task:
            for index, feeds in enumerate(() if samples is None else samples):
                with located(getattr(feeds, "source", f"sample {index}")):
                    arrays, _ = bind_inputs(graph, feeds)
                    entries.append({name: _store(file, name, array) for name, array in arrays.items()})
                task.done += 1
        yield Samples(file, entries)


def _store(file: IO[bytes], name: str, array: Any) -> _StoredArray:
    if not isinstance(array, np.ndarray):
        raise MirError(f"input '{name}' is a sequence or an optional, and only tensors can calibrate.")
    # -inf is how an additive mask hides a position.
    if is_float(array.dtype) and not np.all(array < np.inf):
        what = "a NaN" if np.isnan(array).any() else "an infinity"
        raise MirError(f"input '{name}' holds {what}. Mend the sample, or leave it out.")
    stored = _StoredArray(file.tell(), array.dtype, array.shape, array.size > 0 and not array.any())
    file.write(array.tobytes())
    return stored
