"""Inputs and outputs as numpy's .npy and .npz files, and as JSON. Nothing is ever unpickled."""

from __future__ import annotations

import json
import math
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from mir.base.errors import MirError
from mir.base.files import atomic_output
from mir.core.types import Array, DType, is_float


class ArrayHeader(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    is_column_major: bool = False


def read_array(path: Path) -> Array:
    with _reading(path, ".npy", "numpy.save"):
        # Mapping checks the header against the size of the file before anything is allocated.
        return np.array(np.lib.format.open_memmap(path, mode="r"))


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, Array]:
    """Those of these names, by default all."""
    with _reading(path, ".npz", "numpy.savez"), zipfile.ZipFile(path) as archive:
        members = _members(archive)
        wanted = members if names is None else names
        return {name: np.lib.format.read_array(archive.open(members[name])) for name in wanted}


def read_headers(path: Path) -> dict[str, ArrayHeader]:
    """The type of each array in an .npz file, by name. The one array of an .npy file has no name."""
    if path.suffix.lower() != ".npz":
        with _opened(path, "") as stream:
            return {"": _header(stream)}
    with _reading(path, ".npz", "numpy.savez"), zipfile.ZipFile(path) as archive:
        return {name: _header(archive.open(member)) for name, member in _members(archive).items()}


def read_rows(path: Path, name: str, count: int | None) -> Generator[Array, None, None]:
    """An array in parts of `count` indices along its first axis, each read when it is asked for; or whole."""
    with _opened(path, name) as stream:
        dtype, shape, is_column_major = _header(stream)
        if count is None or is_column_major or dtype.hasobject:
            stream.seek(0)
            whole = np.lib.format.read_array(stream)
            yield from (
                [whole] if count is None else (whole[at : at + count] for at in range(0, len(whole), count))
            )
            return
        for _ in range(shape[0] // count):
            data = stream.read(count * math.prod(shape[1:]) * dtype.itemsize)
            yield np.frombuffer(data, dtype).reshape(count, *shape[1:])


def read_json(path: Path) -> Array | dict[str, Array]:
    """Nested lists of numbers, or an object of such. Its entries that hold anything else are left out."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise MirError(f"cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise MirError(f"{path} is not JSON: {error}.") from error
    arrays = {name: _numbers(each) for name, each in content.items()} if isinstance(content, dict) else {}
    if found := {name: array for name, array in arrays.items() if array is not None}:
        return found
    if (array := _numbers(content)) is None:
        raise MirError(f"{path} holds no numbers in lists of equal lengths.")
    return array


def _numbers(content: Any) -> Array | None:
    try:
        array = np.array(content)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    return {name.removesuffix(".npy"): name for name in archive.namelist()}


@contextmanager
def _opened(path: Path, name: str) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".npz":
        with _reading(path, ".npz", "numpy.savez"), zipfile.ZipFile(path) as archive:
            yield archive.open(_members(archive)[name])
    else:
        with _reading(path, ".npy", "numpy.save"), path.open("rb") as file:
            yield file


def _header(stream: IO[bytes]) -> ArrayHeader:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_column_major, dtype = read(stream)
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


@contextmanager
def _reading(path: Path, suffix: str, writer: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MirError(f"cannot read {path}: {error.strerror or error}.") from error
    except (
        ValueError,
        EOFError,
        MemoryError,
        SyntaxError,
        TokenError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise MirError(f"{path} is not a whole {suffix} file of numbers. Write it with {writer}.") from error
