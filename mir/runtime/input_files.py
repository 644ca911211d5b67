"""A user's file as a model's input. It is taken where it has one sensible reading, and else refused."""

from __future__ import annotations

import functools
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mir import ops
from mir.base.errors import MirError, located, reading
from mir.core.quantization import Quantization
from mir.core.types import Array, finite_range, is_float, is_integer, is_numeric
from mir.core.value import Value
from mir.runtime.array_files import (
    ArrayHeader,
    read_array,
    read_headers,
    read_json,
    restore_dtype,
)
from mir.runtime.feeds import as_operand, survives_cast
from mir.runtime.media_files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, Preprocessing, read_audio, read_image
from mir.symbolic.dim import Dim, all_static

RAW_SUFFIXES = frozenset((".bin", ".raw"))
_COARSE_STEP = 0.25  # With such a step, numbers from 0 to 1 would leave a picture five shades.
_log = logging.getLogger("mir")


def read_inputs(path: Path, inputs: Sequence[Value], preprocessing: Preprocessing) -> dict[str, Array]:
    """Feeds for some of `inputs`: by name from an .npz file or a JSON object, or else for the only one."""
    suffix = path.suffix.lower()
    with located(path):
        if suffix == ".npz":
            keys = assign_arrays(read_headers(path), inputs)
            return {value.name: fitted(read_array(path, key), value) for value, key in keys.items()}
        content = read_json(path) if suffix == ".json" else None
        if isinstance(content, dict):
            headers = {name: ArrayHeader(array.dtype, array.shape) for name, array in content.items()}
            keys = assign_arrays(headers, inputs)
            return {value.name: fitted(content[key], value) for value, key in keys.items()}
        if len(inputs) != 1:
            names = ", ".join(value.name for value in inputs) or "none"
            raise MirError(f"say which input it is for, as NAME=FILE. The inputs are: {names}.")
        (value,) = inputs
        if suffix in IMAGE_SUFFIXES:
            array = _image_for(path, value, preprocessing)
        elif suffix in AUDIO_SUFFIXES:
            array = _sound_for(path, value, preprocessing)
        elif suffix in RAW_SUFFIXES:
            array = _raw_for(path, value)
        elif content is not None:
            array = fitted(content, value)
        elif suffix == ".npy":
            array = fitted(read_array(path), value)
        else:
            raise MirError("mir reads inputs from pictures, sound, and .npy, .npz, .json and raw .bin files.")
        return {value.name: array}


def assign_arrays(headers: Mapping[str, ArrayHeader], inputs: Sequence[Value]) -> dict[Value, str]:
    """The name of each input's array: its own, or arr_0, arr_1... in order.

    In a file that names no input at all, it may also be the only array that fits.
    """
    keys = {value: value.name for value in inputs if value.name in headers}
    missing = [value for value in inputs if value not in keys]
    if not missing:
        return keys
    input_names = {value.name for value in missing[0].graph.inputs}
    left = [name for name in headers if name not in input_names]
    unnamed = sorted(
        (name for name in left if re.fullmatch(r"arr_\d{1,9}", name)), key=lambda name: int(name[4:])
    )
    if len(unnamed) == len(missing):
        return keys | dict(zip(missing, unnamed, strict=True))
    if len(left) < len(headers):  # The others may be labels, which fit a mask as well as the mask does.
        if left:
            _log.info("left out %s, which name no input.", ", ".join(f"'{name}'" for name in left[:10]))
        return keys
    if not headers:
        raise MirError("it holds no arrays.")
    options = {value: [name for name in left if _may_fit(headers[name], value)] for value in missing}
    chosen = {value: names[0] for value, names in options.items() if len(names) == 1}
    if len(set(chosen.values())) == len(missing):
        for value, name in chosen.items():
            _log.info("the array '%s' is taken for the input '%s'.", name, value.name)
        return keys | chosen
    arrays = ", ".join(f"'{name}' {headers[name].dtype}{list(headers[name].shape)}" for name in left[:10])
    wanted = ", ".join(f"'{value.name}' {value.type}" for value in missing)
    raise MirError(
        f"it has no array named for the input {wanted}, and it is unclear which of {arrays} is meant."
    )


def _may_fit(header: ArrayHeader, value: Value) -> bool:
    """Whether it holds one or several samples for the input, with or without their batch axis."""
    if value.shape is None or value.dtype is None or not is_numeric(header.dtype):
        return is_numeric(header.dtype)
    inner = value.shape[1:] if value.rank > 1 else value.shape
    pairs = zip(reversed(inner), reversed(header.shape), strict=False)
    has_shape = len(inner) <= len(header.shape) <= value.rank + 1
    has_kind = is_float(header.dtype) == is_float(value.dtype) or value.quantization is not None
    return has_shape and has_kind and all(isinstance(dim, Dim) or dim == size for dim, size in pairs)


def fitted(array: Array, value: Value) -> Array:
    """The array in the input's dtype and rank, where that loses nothing but the precision of a float.

    A shape that is still wrong is left for the run to report.
    """
    array = cast_for(array, value)
    if value.shape is None or value.type.containers or array.ndim == value.rank:
        return array
    return array.reshape(_shape_for(array.shape, value))


def cast_for(array: Array, value: Value) -> Array:
    """The array in the input's dtype, where that loses nothing but the precision of a float."""
    if not is_numeric(array.dtype):
        raise MirError(f"input '{value.name}' needs numbers in lists of equal lengths, with no text or null.")
    if value.dtype is None or value.type.containers:
        return array
    array = restore_dtype(array, value.dtype)
    if array.dtype != value.dtype and _takes_cast(array, value):
        array = array.astype(value.dtype)
    return _in_dtype_of(array, value)


def _shape_for(shape: tuple[int, ...], value: Value) -> tuple[int, ...]:
    """With axes of size 1 added at the ends or dropped, or a flat list folded. Nothing is ever transposed."""
    size, dims = math.prod(shape), value.dims
    options = [(1, *shape), (*shape, 1), (1, *shape, 1), (1, 1, *shape), (*shape[:1], 1, *shape[1:])]
    options += [shape[1:]] * (shape[:1] == (1,))
    if len(shape) <= 1:
        free = [axis for axis, dim in enumerate(dims) if isinstance(dim, Dim)]
        if len(free) <= 1 + (0 in free) and (fixed := math.prod(dim for dim in dims if isinstance(dim, int))):
            rest = {free[-1]: size // fixed} if free else {}
            options.append(
                tuple(dim if isinstance(dim, int) else rest.get(at, 1) for at, dim in enumerate(dims))
            )
    for option in options:
        fits = all(isinstance(dim, Dim) or dim == count for dim, count in zip(dims, option, strict=False))
        if fits and len(option) == len(dims) and math.prod(option) == size:
            return option
    return shape


def _takes_cast(array: Array, value: Value) -> bool:
    source, target = array.dtype, value.known_dtype
    if _quantization_of(value) is not None:  # Whole numbers could be the stored ones, or real ones.
        return False
    if is_float(target) and is_integer(source) and source.itemsize <= 2:  # Pixels or sound, of some scale.
        return False
    return source.kind in "biuf" and survives_cast(array, target)


def _in_dtype_of(array: Array, value: Value) -> Array:
    """Floats for a quantized input are quantized. Any other dtype but the input's own is refused."""
    quantization = _quantization_of(value)
    type = value.type if quantization is None else replace(value.type, quantization=quantization)
    operand: Array = as_operand(f"input '{value.name}'", type, array)
    return operand


def _quantization_of(value: Value) -> Quantization | None:
    """The input's own; or, as ONNX has it, that of the ops which dequantize it."""
    found: set[Quantization | None] = set()
    for op, slot in () if value.quantization else value.uses:
        if isinstance(op, ops.Dequantize) and slot == 0 and op.scale is not None:
            scale, zero_point = op.scale.constant, 0 if op.zero_point is None else op.zero_point.constant
            is_simple = scale is not None and zero_point is not None and scale.size == 1
            is_simple &= value.dtype is not None and is_integer(value.dtype)
            found.add(Quantization(value.known_dtype, scale, zero_point) if is_simple else None)  # type: ignore[arg-type]
        elif isinstance(op, ops.Bitcast):
            found.add(op.quantization)
        elif not isinstance(op, ops.Shape):
            found.add(None)
    return found.pop() if len(found) == 1 else value.quantization


def _image_for(path: Path, value: Value, preprocessing: Preprocessing) -> Array:
    pixels, channel_axis = read_image(path, value, preprocessing)
    dtype, quantization = value.known_dtype, _quantization_of(value)
    if quantization is None and not is_float(dtype):
        if preprocessing.normalizes or finite_range(dtype)[1] < 255:
            remedy = "Leave out --mean and --std" if preprocessing.normalizes else "Give it an array"
            raise MirError(
                f"input '{value.name}' is {dtype.name} with no scale, so it holds no real numbers. {remedy}."
            )
        if pixels.dtype != np.uint8 and dtype.itemsize > 1:
            raise MirError(f"input '{value.name}' may take 8 or 16 bits of its pixels. Give it an array.")
        return np.asarray(np.rint(pixels, dtype=np.float32), dtype)
    if quantization is not None and not preprocessing.normalizes:
        if dtype.itemsize == 1 and quantization.scale[0] >= _COARSE_STEP:
            return np.asarray(np.rint(pixels, dtype=np.float32) + finite_range(dtype)[0]).astype(dtype)
        _warn_of_range(value, quantization)
    reals = preprocessing.normalized(pixels, channel_axis)
    return _in_dtype_of(reals, value) if quantization else reals.astype(dtype)


@functools.lru_cache(maxsize=1)  # Once is enough for a folder of pictures.
def _warn_of_range(value: Value, quantization: Quantization) -> None:
    ends = [
        quantization.scale[0] * (end - quantization.zero_point[0]) for end in finite_range(quantization.dtype)
    ]
    if ends[0] < -_COARSE_STEP and quantization.dtype.itemsize == 1:
        _log.warning(
            "input '%s' ranges from %.3g to %.3g, but pictures give 0 to 1. It may need --mean and --std.",
            value.name,
            *ends,
        )


def sound_in_dtype_of(samples: Array, value: Value) -> Array:
    """Samples from -1 to 1 as they are, quantized, or as PCM."""
    dtype, quantization = value.known_dtype, _quantization_of(value)
    if dtype == np.int16 and (quantization is None or quantization.scale[0] >= _COARSE_STEP):
        return np.asarray(np.rint(samples * 32768).clip(-32768, 32767).astype(dtype))
    return samples.astype(dtype) if is_float(dtype) else _in_dtype_of(samples, value)


def _sound_for(path: Path, value: Value, preprocessing: Preprocessing) -> Array:
    windows = read_audio(path, value, preprocessing)
    if len(windows) > 1:
        _log.warning(
            "%s is %d times as long as the input '%s', which gets its start.", path, len(windows), value.name
        )
    return sound_in_dtype_of(windows[0], value)


def _raw_for(path: Path, value: Value) -> Array:
    """Bytes do not say their dtype, so they must be exactly as many as one sample has."""
    dtype, dims = value.known_dtype, value.dims
    shape = (1, *dims[1:]) if len(dims) > 1 and isinstance(dims[0], Dim) else dims
    sizes = all_static(shape)
    needed = None if sizes is None else math.prod(sizes) * dtype.itemsize
    with reading(path, "it changed while it was read."):
        if sizes is not None and path.stat().st_size == needed:
            return np.fromfile(path, dtype).reshape(sizes)
        need = "has free dims" if needed is None else f"is {needed:,} bytes a sample"
        raise MirError(
            f"it holds {path.stat().st_size:,} bytes, but input '{value.name}' of {value.type} {need}. "
            "Fix its dims with --shape, or give an .npy file, which names its dtype and shape."
        )
