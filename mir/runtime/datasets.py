"""Many samples from a user's files, read one at a time so that memory does not grow with their number."""

from __future__ import annotations

import glob
import itertools
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from mir.base.errors import MirError, located, reading
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.array_files import ArrayHeader, read_array, read_headers, read_rows
from mir.runtime.input_files import RAW_SUFFIXES, assign_arrays, fitted, read_inputs, sound_in_dtype_of
from mir.runtime.media_files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, Preprocessing, read_audio
from mir.runtime.prompts import with_prompt_defaults

_ARRAY_SUFFIXES = frozenset((".npy", ".npz"))
_log = logging.getLogger("mir")


class Sample(dict[str, Array]):
    """Feeds that know where they came from."""

    source = ""


class Dataset:
    """An iterable of feed dicts. Each source is a folder, a pattern or a file, with NAME= before it if it is
    for one input of several. The sources of different inputs go side by side, and the others in a row."""

    def __init__(
        self, graph: Graph, sources: Sequence[str | Path], preprocessing: Preprocessing | None = None
    ) -> None:
        self._graph, self._preprocessing = graph, preprocessing or Preprocessing()
        self._files: dict[Value | None, list[Path]] = {}
        for source in sources:
            value, place = split_source(str(source), graph)
            self._files.setdefault(value, []).extend(_files_in(place))
        check_options_apply(self._preprocessing, [path for paths in self._files.values() for path in paths])

    def __iter__(self) -> Iterator[Sample]:
        others = [value for value in self._graph.inputs if value not in self._files]
        columns = [
            itertools.chain.from_iterable(
                map(self._samples, paths, itertools.repeat([value] if value else others))
            )
            for value, paths in self._files.items()
        ]
        first: Sequence[Sample | None] = ()
        is_constant = [False] * len(columns)
        for number, row in enumerate(itertools.zip_longest(*columns)):
            first = first or row
            if number == 1:  # A single sample, such as a setting, goes with all of the others.
                is_constant = [part is None for part in row]
            chosen = (first[at] if is_constant[at] else part for at, part in enumerate(row))
            if len(parts := [part for part in chosen if part is not None]) < len(row):
                raise MirError(f"the inputs have different numbers of samples: one ends after {number:,}.")
            feeds = dict(item for part in parts for item in part.items())
            sample = Sample(with_prompt_defaults(self._graph, feeds))
            sample.source = " with ".join(part.source for part in parts)
            yield sample

    def _samples(self, path: Path, inputs: Sequence[Value]) -> Iterator[Sample]:
        suffix = path.suffix.lower()
        with located(path):
            if suffix in AUDIO_SUFFIXES and len(inputs) == 1:
                parts = _windows(path, inputs[0], self._preprocessing)
            elif suffix == ".npz" or (suffix == ".npy" and len(inputs) == 1):
                parts = _unstacked(path, inputs)
            else:
                parts = iter([(read_inputs(path, inputs, self._preprocessing), "")])
            for feeds, place in parts:
                sample = Sample(feeds)
                sample.source = f"{path}{place}"
                yield sample


def split_source(text: str, graph: Graph) -> tuple[Value | None, str]:
    """The input that `NAME=PATH` names, if any. Both may hold an equals sign, so the model's names decide."""
    named = [value for value in graph.inputs if text.startswith(f"{value.name}=")]
    if value := max(named, key=lambda value: len(value.name), default=None):
        return value, os.path.expanduser(text.removeprefix(f"{value.name}="))
    if "=" in text and not os.path.exists(text) and not glob.glob(text):
        names = ", ".join(value.name for value in graph.inputs) or "none"
        raise MirError(f"{text} names none of the model's inputs, which are: {names}.")
    return None, os.path.expanduser(text)


def check_options_apply(preprocessing: Preprocessing, paths: Sequence[Path]) -> None:
    """An option that is silently ignored would leave the user with other numbers than they think."""
    suffixes = {path.suffix.lower() for path in paths}
    is_for_images = preprocessing.normalizes or preprocessing.bgr or preprocessing.crop is not None
    if is_for_images and not suffixes & IMAGE_SUFFIXES:
        raise MirError(
            "--mean, --std, --bgr and --crop are for pictures, but none is given. Arrays stay as they are."
        )
    if preprocessing.sample_rate is not None and not suffixes & AUDIO_SUFFIXES:
        raise MirError("--sample-rate is for sound files, but none is given.")


def _files_in(place: str) -> list[Path]:
    """The samples' files in a folder or a pattern, in the order of their names."""
    if os.path.isfile(place):
        return [Path(place)]
    matches = [place] if os.path.isdir(place) else sorted(glob.glob(place, recursive=True))
    visited: set[Path] = set()
    found = sorted({file for match in matches for file in _files_below(Path(match), visited)})
    # A .json or a .bin among pictures is a list of labels or the like.
    for suffixes in (IMAGE_SUFFIXES | AUDIO_SUFFIXES | _ARRAY_SUFFIXES, RAW_SUFFIXES, {".json"}):
        if chosen := [path for path in found if path.suffix.lower() in suffixes]:
            if left := [path for path in found if path.suffix.lower() not in suffixes]:
                more = f" and {len(left) - 1:,} more" if len(left) > 1 else ""
                _log.info("left out %s%s, which mir does not take for samples.", left[0], more)
            return chosen
    if matches:
        raise MirError(f"{place} holds no pictures, sound, or .npy, .npz, .json or .bin files.")
    raise MirError(f"there is no file or folder {place}.")


def _files_below(path: Path, visited: set[Path]) -> Iterator[Path]:
    """The file itself, or all but the hidden ones of a folder. Links may lead to one folder many times."""
    if not path.is_dir():
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        with reading(path, "this folder cannot be listed."):
            entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
        for entry in entries:
            yield from _files_below(entry, visited)


def _windows(
    path: Path, value: Value, preprocessing: Preprocessing
) -> Iterator[tuple[dict[str, Array], str]]:
    windows = read_audio(path, value, preprocessing)
    for index, window in enumerate(windows):
        yield {value.name: sound_in_dtype_of(window, value)}, f", window {index}" * (len(windows) > 1)


def _unstacked(path: Path, inputs: Sequence[Value]) -> Iterator[tuple[dict[str, Array], str]]:
    """The samples of a numpy file: one, or many along the first axis of its arrays."""
    headers = read_headers(path)
    keys = assign_arrays(headers, inputs) if path.suffix.lower() == ".npz" else {inputs[0]: ""}
    counts = {value: _sample_count(path, headers[key], value) for value, key in keys.items()}
    count = max(counts.values(), default=1)
    if not set(counts.values()) <= {1, count}:
        listed = ", ".join(f"{number:,} for '{value.name}'" for value, number in counts.items())
        raise MirError(f"it needs one number of samples for all inputs, but has {listed}.")
    with ExitStack() as stack:
        streams: dict[Value, Iterator[Array]] = {
            value: stack.enter_context(closing(read_rows(path, key, rows)))
            if (rows := _rows_in_a_sample(headers[key], value))
            else iter([read_array(path, key)])
            for value, key in keys.items()
        }
        feeds: dict[str, Array] = {}
        for index in range(count):
            fresh = (value for value in keys if index < counts[value])
            feeds = feeds | {value.name: fitted(next(streams[value]), value) for value in fresh}
            yield feeds, f", sample {index}" * (count > 1)


def _sample_count(path: Path, header: ArrayHeader, value: Value) -> int:
    if (rows := _rows_in_a_sample(header, value)) is None:
        return 1
    count, spare_rows = divmod(header.shape[0], rows)
    if not count:
        raise MirError(f"it has {spare_rows} samples for '{value.name}', which takes {rows} at a time.")
    if spare_rows:
        _log.info(
            "left out the last %d samples of %s: '%s' takes %d at a time.", spare_rows, path, value.name, rows
        )
    return count


def _rows_in_a_sample(header: ArrayHeader, value: Value) -> int | None:
    """How many indices of the array's first axis make one sample; None if all of it is one."""
    if value.shape is None or not header.shape or not math.prod(header.shape[1:]) * header.dtype.itemsize:
        return None
    if len(header.shape) == value.rank + 1:
        return 1
    if value.rank > 1 and len(header.shape) == value.rank:
        return batch if isinstance(batch := value.shape[0], int) and batch else 1
    # Pictures of one channel are often stacked without an axis for it.
    plain = [dim for dim in value.shape[1:] if dim != 1]
    return 1 if plain and list(header.shape[1:]) == plain else None
