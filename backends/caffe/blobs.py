"""The weights in a .caffemodel, by the name of their layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from mir import MirError
from mir.core.dim import Size
from mir.core.types import Array
from mir.core.weights import MissingArray
from mir.importing.attributes import UnsupportedError

from .schema import StoredNet


class Blobs:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._layers = _read(path) if path.exists() else None

    def take(self, layer: str, index: int, shape: Sequence[Size]) -> Array | MissingArray:
        """A layer's blob in the shape that the layer needs. The blob decides a dim that is symbolic."""
        stored = (self._layers or {}).get(layer, [])
        if index >= len(stored):
            return self._missing(layer, shape)
        blob = stored[index]
        wanted = [size if isinstance(size, int) else -1 for size in shape]
        # Old blobs have four dims, padded with ones.
        ours, theirs = ([size for size in dims if size != 1] for dims in (wanted, blob.shape))
        is_exact = -1 not in wanted
        if (
            (is_exact and ours != theirs)
            or blob.size % max(abs(math.prod(wanted)), 1)
            or wanted.count(-1) > 1
        ):
            raise MirError(
                f"its blob {index} in {self._path.name} has the shape {blob.shape}, but the network needs "
                f"{tuple(shape)}. Check that the two files belong together, and the input's shape."
            )
        return blob.reshape(wanted)

    def _missing(self, layer: str, shape: Sequence[Size]) -> MissingArray:
        sizes = tuple(size for size in shape if isinstance(size, int))
        if len(sizes) < len(shape):
            raise UnsupportedError("its weights are absent, and their shape depends on a free dim")
        if self._layers is None:
            reason = f"the weights file {self._path} is absent. Put it there, or name it with --weights."
        else:
            reason = f"{self._path} lacks weights of '{layer}'. Check that the two files belong together."
        return MissingArray(np.dtype(np.float32), sizes, reason)


def _read(path: Path) -> dict[str, list[Array]]:
    try:
        net = StoredNet.FromString(path.read_bytes())
    except DecodeError:
        raise MirError(f"{path} is cut short, or is no .caffemodel. Download it again.") from None
    layers = {
        layer.name: [_array(blob, path) for blob in layer.blobs]
        for layer in (*net.layers, *net.layer)
        if layer.blobs
    }
    if not net.layers and not net.layer:
        raise MirError(f"{path} holds no layers, so it is no .caffemodel.")
    return layers


def _array(blob: Any, path: Path) -> Array:
    is_legacy = any(blob.HasField(name) for name in ("num", "channels", "height", "width"))
    shape = (blob.num, blob.channels, blob.height, blob.width) if is_legacy else tuple(blob.shape.dim)
    data, dtype = (b"".join(blob.double_data), "<f8") if blob.double_data else (b"".join(blob.data), "<f4")
    if min(shape, default=0) < 0 or len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise MirError(f"{path} is damaged: a blob of shape {shape} holds {len(data)} bytes.")
    return np.frombuffer(data, dtype).astype(np.float32, copy=False).reshape(shape)
