"""Inputs and outputs as numpy's .npy and .npz files, and as JSON. Nothing is ever unpickled."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mir.base.errors import MirError, reading
from mir.base.files import atomic_output
from mir.core.types import Array, DType, is_float

_DAMAGED_NPY = "this is not a whole .npy file of numbers. Write it with numpy.save."
_DAMAGED_NPZ = "this is not a whole .npz file of numbers. Write it with numpy.savez."


class ArrayHeader(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    is_column_major: bool = False


def read_array(path: Path, name: str = "") -> Array:
    """The array of an .npy file, or the one of this name in an .npz file."""
    with _opened(path, name) as (stream, _):
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, Array]:
    """The arrays of these names in an .npz file, by default all."""
    return {name: read_array(path, name) for name in (read_headers(path) if names is None else names)}


def read_headers(path: Path) -> dict[str, ArrayHeader]:
    """The type of each array in an .npz file, by name. The one array of an .npy file is named ""."""
    if path.suffix.lower() != ".npz":
        with _opened(path, "") as (_, header):
            return {"": header}
    with reading(path, _DAMAGED_NPZ), zipfile.ZipFile(path) as archive:
        names = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
        return {name: _open_member(archive, name)[1] for name in names}


def read_rows(path: Path, name: str, count: int) -> Generator[Array, None, None]:
    """An array in parts of `count` indices along its first axis, each read when it is asked for."""
    with _opened(path, name) as (stream, (dtype, shape, is_column_major)):
        if is_column_major:  # Its rows do not lie together.
            yield from np.split(read_array(path, name)[: shape[0] // count * count], shape[0] // count)
            return
        for _ in range(shape[0] // count):
            data = stream.read(count * math.prod(shape[1:]) * dtype.itemsize)
            yield np.frombuffer(data, dtype).reshape(count, *shape[1:])


def load_json(path: Path) -> Any:
    with reading(path, "this is not JSON."):
        try:
            return json.loads(path.read_bytes(), object_pairs_hook=_json_object)
        except json.JSONDecodeError as error:
            raise MirError(f"this is not JSON: {error}.") from error


def read_json(path: Path) -> Array | dict[str, Array]:
    """Nested lists as an array, or an object's entries as arrays by name; see `json_array`."""
    content = load_json(path)
    if isinstance(content, dict):
        return {name: json_array(entry) for name, entry in content.items()}
    return json_array(content)


def json_array(content: Any) -> Array:
    """Its dtype is object unless the content is numbers in lists of equal lengths."""
    cells = np.array(content, object)
    return np.array(content) if set(map(type, cells.ravel())) <= {bool, int, float} else cells


def _json_object(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(by_name := dict(entries)) < len(entries):
        raise MirError("it has two entries of one name. Keep one of them.")
    return by_name


@contextmanager
def _opened(path: Path, name: str) -> Iterator[tuple[IO[bytes], ArrayHeader]]:
    """A stream that stands at the array's first element, and the array's header."""
    is_archive = path.suffix.lower() == ".npz"
    with reading(path, _DAMAGED_NPZ if is_archive else _DAMAGED_NPY), path.open("rb") as file:
        if is_archive:
            stream, header = _open_member(zipfile.ZipFile(file), name)
        else:
            stream, header = file, _read_header(file, path.stat().st_size)
        if header.dtype.hasobject:
            raise MirError(
                "it holds pickled Python objects, which mir never opens. Save an array of numbers."
            )
        yield stream, header


def _open_member(archive: zipfile.ZipFile, name: str) -> tuple[IO[bytes], ArrayHeader]:
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Others expand without bound.
        raise MirError(_DAMAGED_NPZ)
    stream = archive.open(member)
    return stream, _read_header(stream, member.file_size)


def _read_header(stream: IO[bytes], file_size: int) -> ArrayHeader:
    """Holds it against the size of the file, before anything is allocated."""
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_column_major, dtype = read(stream)
    spare_bytes = 0 if dtype.hasobject else file_size - stream.tell() - math.prod(shape) * dtype.itemsize
    if spare_bytes < 0 or min(shape, default=0) < 0:
        raise ValueError("the file does not hold an array of that shape")
    if spare_bytes:
        raise MirError(f"it has {spare_bytes:,} more bytes after its array. Save one array, with numpy.save.")
    return ArrayHeader(dtype, shape, is_column_major)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. Unlike `numpy.savez`, this takes any names, "file" included."""
    with atomic_output(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                stored = array.astype(_stored_dtype(array.dtype), copy=False)
                np.lib.format.write_array(member, stored, allow_pickle=False)


def restore_dtype(array: Array, dtype: DType | None) -> Array:
    """An array from a file, as `dtype` if that is one that the file could not name. No value ever changes."""
    if dtype is None or _stored_dtype(dtype) == dtype:
        return array
    if array.dtype == np.dtype((np.void, dtype.itemsize)):  # As numpy.save leaves it.
        return array.view(dtype)
    if array.dtype == _stored_dtype(dtype):
        narrow = array.astype(dtype)
        if np.array_equal(narrow.astype(array.dtype), array, equal_nan=True):
            return narrow
    return array


def _stored_dtype(dtype: DType) -> DType:
    """The format has no name for bfloat16, float8 or int4, so they widen to what holds them exactly."""
    if dtype.type.__module__ == "numpy":
        return dtype
    return np.dtype(np.float32 if is_float(dtype) else np.int8)
