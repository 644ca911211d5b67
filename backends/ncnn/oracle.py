"""The `ncnn` package as the other side of a comparison, computing in float32."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mir import Graph, MirError, Value
from mir.core.types import Array
from mir.runtime.feeds import bind_inputs

from .file.param import read_layers
from .reader import WEIGHTS_FILES

_NARROW_FLOATS = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")


def run(
    graph: Graph, path: Path | None, steps: Sequence[Mapping[str, Array]], names: Sequence[str]
) -> Iterator[tuple[str, Array]]:
    """The file's blobs, each with a batch axis in front."""
    if path is None or graph not in WEIGHTS_FILES:
        raise MirError("ncnn runs its own .param files only. Give the path of one.")
    try:
        import ncnn
    except ImportError:
        raise MirError("this needs ncnn. Install it with `pip install ncnn`.") from None
    arrays = bind_inputs(graph, steps[-1])[0]
    if not (weights := WEIGHTS_FILES[graph]).exists():
        raise MirError(f"the weights file {weights} is absent. Put it there, or name it with --weights.")
    net = ncnn.Net()
    for option in (*_NARROW_FLOATS, "vulkan_compute", "winograd_convolution"):
        if hasattr(net.opt, f"use_{option}"):
            setattr(net.opt, f"use_{option}", False)
    net.opt.lightmode = False  # Or it would free each blob once that has been read.
    layers = read_layers(path)
    if net.load_param(str(path)) or net.load_model(str(weights)):
        raise MirError("ncnn cannot load the model.")
    blobs = {top for layer in layers for top in layer.tops}
    with net.create_extractor() as extractor:
        for value, array in zip(graph.inputs, arrays.values(), strict=True):
            array = np.array(array, order="C")
            extractor.input(
                value.name,
                (ncnn.Mat(array[0]) if len(array) == 1 else ncnn.Mat(array, batch_index=0)).clone(),
            )
        for value in (graph.value(name) for name in names if name in blobs):
            status, mat = extractor.extract(value.name)
            if status:
                raise MirError(f"ncnn cannot compute '{value.name}'.")
            yield value.name, _as_array(mat, value)


def _as_array(mat: Any, value: Value) -> Array:
    if mat.empty():  # as when nothing is detected
        return np.zeros([size if isinstance(size, int) else 0 for size in value.dims], value.dtype)
    array = np.array(mat.numpy(batch_index=0)) if getattr(mat, "n", 1) > 1 else np.array(mat)[None]
    return array.view(np.int32) if value.dtype == np.int32 else array.astype(value.known_dtype)
