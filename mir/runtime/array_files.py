"""Inputs and outputs as numpy's .npy and .npz files. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mir.base.errors import MirError
from mir.base.files import atomic_output
from mir.core.types import Array, DType, is_float


def read_array(path: Path) -> Array:
    with _reading(path, ".npy", "numpy.save"):
        # Mapping checks the header against the size of the file before anything is allocated.
        return np.array(np.lib.format.open_memmap(path, mode="r"))


def read_arrays(path: Path) -> dict[str, Array]:
    with _reading(path, ".npz", "numpy.savez"), zipfile.ZipFile(path) as archive:
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
        }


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
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise MirError(f"{path} is not a whole {suffix} file of numbers. Write it with {writer}.") from error
