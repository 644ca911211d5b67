"""The weights in a .caffemodel, and how layers find theirs."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from mir import MirError
from mir.core.types import Array
from mir.core.weights import MissingArray
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import Size, all_static

from .prototxt import LayerText
from .schema import StoredNet

_RAW_DTYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


class WeightsFile:
    def __init__(self, path: Path, layers: Sequence[LayerText]) -> None:
        self.path = path
        self._stored = _read(path) if path.exists() else {}
        # A shared blob is loaded through each layer that has it, so the last one decides.
        self.shared = {
            name: blob
            for layer in layers
            for blobs in self._stored.get(layer.name, ())
            for name, blob in zip(layer.blob_names, blobs, strict=False)
            if name
        }

    def claim(self, layer: str) -> list[Array]:
        """The blobs stored under a layer's name. Layers of one name get theirs in turn."""
        waiting = self._stored.get(layer)
        return waiting.popleft() if waiting else []


class Blobs:
    """Those of one layer. A stored blob that it leaves unread means that the two files disagree."""

    def __init__(self, file: WeightsFile, layer: LayerText) -> None:
        self._file, self._layer = file, layer
        self._taken: set[int] = set()

    @functools.cached_property
    def _own(self) -> list[Array]:
        """Claimed at first use, since a layer without weights may have the name of one with them."""
        return self._file.claim(self._layer.name)

    def take(self, index: int, shape: Sequence[Size]) -> Array | MissingArray:
        """A blob in the shape that the layer needs. The blob decides a dim that is symbolic."""
        self._taken.add(index)
        names = self._layer.blob_names
        blob = self._file.shared.get(names[index]) if index < len(names) else None
        if blob is None:
            if index >= len(self._own):
                return self._missing(shape)
            blob = self._own[index]
        fixed = math.prod(size for size in shape if isinstance(size, int))
        sizes = [size if isinstance(size, int) else blob.size // max(fixed, 1) for size in shape]
        if _without_outer_ones(sizes) != _without_outer_ones(blob.shape):
            raise MirError(
                f"its blob {index} in {self._file.path.name} has the shape {blob.shape}, but the network "
                f"needs {tuple(shape)}. Check that the two files belong together, and the input's shape."
            )
        return blob.reshape(sizes)

    def ignore(self, *indices: int) -> None:
        self._taken.update(indices)

    def check_all_taken(self) -> None:
        if self._taken and len(self._own) > len(self._taken):
            raise MirError(
                f"{self._file.path.name} holds {len(self._own)} blobs for it, but it takes "
                f"{len(self._taken)}. Check that the two files belong together."
            )

    def _missing(self, shape: Sequence[Size]) -> MissingArray:
        path, sizes = self._file.path, all_static(shape)
        if sizes is None:
            raise UnsupportedError("without weights it needs fixed sizes. Give them with --shape")
        if path.exists():
            reason = (
                f"{path} lacks weights of '{self._layer.name}'. Check that the two files belong together."
            )
        else:
            reason = f"the weights file {path} is absent. Put it there, or name it with --weights."
        return MissingArray(np.dtype(np.float32), tuple(sizes), reason)


def _without_outer_ones(shape: Sequence[int]) -> Sequence[int]:
    """Old blobs are padded with ones to four dims, and converters pad at either end."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return tuple(shape[axes[0] : axes[-1] + 1]) if axes else ()


def _read(path: Path) -> dict[str, deque[list[Array]]]:
    try:
        net = StoredNet.FromString(path.read_bytes())
    except DecodeError:
        raise MirError(f"{path} is cut short, or is no .caffemodel. Download it again.") from None
    if not net.layers and not net.layer:
        raise MirError(f"{path} holds no layers, so it is no .caffemodel.")
    stored: dict[str, deque[list[Array]]] = {}
    for layer in (*net.layers, *net.layer):
        if layer.blobs:
            stored.setdefault(layer.name, deque()).append([_array(blob, path) for blob in layer.blobs])
    return stored


def _array(blob: Any, path: Path) -> Array:
    is_legacy = any(blob.HasField(name) for name in ("num", "channels", "height", "width"))
    shape = (blob.num, blob.channels, blob.height, blob.width) if is_legacy else tuple(blob.shape.dim)
    if blob.HasField("raw_data") and blob.raw_data_type in _RAW_DTYPES:  # NVIDIA's fork, and OpenCV's halves
        data, dtype = blob.raw_data, _RAW_DTYPES[blob.raw_data_type]
    elif blob.double_data:
        data, dtype = b"".join(blob.double_data), "<f8"
    else:
        data, dtype = b"".join(blob.data), "<f4"
    if min(shape, default=0) < 0 or len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise MirError(f"{path} is damaged: a blob of shape {shape} holds {len(data)} bytes.")
    return np.frombuffer(data, dtype).astype(np.float32, copy=False).reshape(shape)
