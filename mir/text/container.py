"""Arrays in a safetensors file: written piece by piece, and read as views of one memory map.

The library checks the file, but its numpy interface copies every array and lacks the narrow dtypes.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from mir.base.errors import MirError
from mir.base.limits import MAX_TEXT_BYTES
from mir.base.mapping import map_file
from mir.core.types import Array, DType, TensorType
from mir.core.weights import LazyArray, loaded
from mir.text.literals import little_endian_bytes

_LENGTH_BYTES = 8
_ALIGNMENT = 64
_PIECE_BYTES = 1 << 22

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def _entry(dtype: DType, shape: tuple[int, ...]) -> dict[str, Any]:
    """Other dtypes are stored as bytes, with a last axis over the bytes of one element."""
    if dtype.name in _CODES:
        return {"dtype": _CODES[dtype.name], "shape": list(shape)}
    return {"dtype": "U8", "shape": [*shape, dtype.itemsize]}


def is_container(path: Path) -> bool:
    """A container starts with a small 64-bit length, and so with zero bytes that no text has."""
    with path.open("rb") as stream:
        return stream.read(_LENGTH_BYTES)[4:] == bytes(4)


def write_container(path: Path, metadata: dict[str, str], arrays: Mapping[str, Array | LazyArray]) -> None:
    # The format allows no gaps, so the widest elements go first to keep every array aligned.
    keys = sorted(arrays, key=lambda key: -arrays[key].dtype.itemsize)
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for key in keys:
        dtype, shape = arrays[key].dtype, arrays[key].shape
        start, end = end, end + math.prod(shape) * dtype.itemsize
        header[key] = _entry(dtype, shape) | {"data_offsets": [start, end]}
    encoded = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    encoded += b" " * (-(_LENGTH_BYTES + len(encoded)) % _ALIGNMENT)
    if len(encoded) > MAX_TEXT_BYTES:
        raise MirError(f"the graph's text takes {len(encoded):,} bytes; the limit is {MAX_TEXT_BYTES:,}.")
    with path.open("wb") as stream:
        stream.write(len(encoded).to_bytes(_LENGTH_BYTES, "little") + encoded)
        for key in keys:
            array = arrays[key]
            _write_array(stream, loaded(array))


def _write_array(stream: BinaryIO, array: Array) -> None:
    """In pieces, so that a transposed or broadcast array is never copied whole."""
    if array.nbytes <= _PIECE_BYTES:
        stream.write(little_endian_bytes(array).data)
    elif len(array) == 1:
        _write_array(stream, array[0])
    else:
        _write_array(stream, array[: len(array) // 2])
        _write_array(stream, array[len(array) // 2 :])


class Container:
    def __init__(self, path: Path) -> None:
        try:
            with safe_open(path, framework="numpy") as checked:
                self.metadata: dict[str, str] = checked.metadata() or {}
        except SafetensorError as error:
            raise MirError(
                f"the file is damaged or cut short ({error}). Save or download it again."
            ) from None
        whole = np.frombuffer(map_file(path).view(), np.uint8)
        end = _LENGTH_BYTES + int.from_bytes(whole[:_LENGTH_BYTES].tobytes(), "little")
        self._entries = json.loads(whole[_LENGTH_BYTES:end].tobytes())
        self._entries.pop("__metadata__", None)
        self._data = whole[end:]

    def array(self, key: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        entry = self._entries.get(key, {})
        if any(entry.get(field) != value for field, value in _entry(dtype, shape).items()):
            raise MirError(f"the file holds no array '{key}' of {TensorType(dtype, shape)}.")
        start, end = entry["data_offsets"]
        array: Array = self._data[start:end].view(dtype).reshape(shape)
        return array if array.flags.aligned else array.copy()  # another writer's layout
