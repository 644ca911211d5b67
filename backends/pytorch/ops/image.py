"""Padding and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import Size, exact_div

from .builder import Ints, Scalar, TorchBuilder, listed
from .creation import full_like, linspace
from .layout import meshgrid
from .promotion import FLOAT32, FLOAT64, INT64
from .table import Lowering, aten

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_ANTIALIASED: dict[str, Any] = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
_SMALL_IMAGE = 128  # its height plus its width
_LONGEST_CHECKED_AXIS = 1 << 20


@aten("pad", "constant_pad_nd")
def pad(
    b: TorchBuilder, input: Value, pad: Ints, mode: str = "constant", value: Scalar | None = None
) -> Value:
    if mode not in _PAD_MODES:
        raise UnsupportedError(f"mode={mode!r} is not supported")
    counts = listed(pad) + [0] * (2 * input.rank - len(listed(pad)))  # in pairs, last axis first

    def apply(x: Value, amounts: Sequence[Integer]) -> Value:
        fill = b.as_dtype_of(value, x) if value else None
        return b.pad(x, amounts[-2::-2], amounts[::-2], fill, mode=_PAD_MODES[mode])

    if mode == "constant" or not any(isinstance(count, int) and count < 0 for count in counts):
        return apply(input, counts)
    # A reflection still sees what is cropped on the other side. A circular pad does not.
    grow, crop = ([b.compute(limit, count, 0) for count in counts] for limit in (ops.Max, ops.Min))
    return apply(apply(input, crop), grow) if mode == "circular" else apply(apply(input, grow), crop)


for _rank in (1, 2, 3):
    aten(f"reflection_pad{_rank}d")(lambda b, input, padding: pad(b, input, padding, "reflect"))
    aten(f"replication_pad{_rank}d")(lambda b, input, padding: pad(b, input, padding, "replicate"))


def interpolate(
    b: TorchBuilder,
    x: Value,
    sizes: Sequence[Integer] | None,
    scales: Sequence[float] | None,
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
) -> Value:
    """Scales, where given, place the samples even though the sizes that they give are rounded down."""
    axes = range(2, x.rank)
    if not sizes:
        sizes = [
            scaled_size(b, b.size(x, axis), scale) for axis, scale in zip(axes, scales or (), strict=True)
        ]
    factors: list[Scalar] = []
    if scales and not align_corners and not all(float(scale).is_integer() for scale in scales):
        factors = [_in_effect(b, x, axis, sizes, scale, mode, antialias) for axis, scale in zip(axes, scales)]
    if mode.startswith("nearest"):
        return _nearest(b, x, sizes, factors, centred=mode == "nearest-exact")
    if antialias and align_corners:
        raise UnsupportedError("antialias with align_corners is not supported")
    options: dict[str, Any] = {"axes": axes, "mode": mode, **(_ANTIALIASED if antialias else {})}
    options["coordinates"] = "align_corners" if align_corners else "half_pixel"
    if not any(isinstance(factor, Value) for factor in factors):
        return b.add(ops.Resize(x, b.constant(np.array(factors)) if factors else b.ints(sizes), **options))
    target = b.stack([b.tensor(factor, FLOAT64) for factor in factors], 0)
    return b.reshape(b.add(ops.Resize(x, target, **options)), [*b.sizes(x)[:2], *sizes])


def _in_effect(
    b: TorchBuilder, x: Value, axis: int, sizes: Sequence[Integer], scale: float, mode: str, antialias: bool
) -> Scalar:
    """Some of PyTorch's kernels disregard the scale of an axis that keeps its size, or doubles it."""
    is_nearest, whole = mode == "nearest" and len(sizes) == 2, math.floor(scale)
    shortcuts = (1, 2) if is_nearest else (1,) if mode == "linear" or antialias else ()
    if whole not in shortcuts or not 0 < scale - whole < 0.5:  # from 0.5 on, only one pixel could take it
        return float(scale)
    gain = b.compute(ops.Sub, sizes[axis - 2], b.compute(ops.Mul, b.size(x, axis), whole))
    if is_nearest:  # a large image has another kernel
        excess = b.compute(ops.Sub, b.compute(ops.Add, *sizes), _SMALL_IMAGE)
        gain = b.compute(ops.Max, gain, excess)
    if isinstance(gain, int):
        return float(scale if gain else whole)
    return b.select(b.binary(ops.Equal, gain, 0), b.constant(whole, FLOAT64), scale)


def scaled_size(b: TorchBuilder, size: Integer, scale: float) -> Integer:
    if isinstance(size, int):
        return math.floor(size * scale)
    ratio = Fraction(scale)
    if ratio.denominator <= 1024:  # exact in floating point, so integers do, and shapes stay symbolic
        return b.compute(ops.FloorDiv, b.compute(ops.Mul, size, ratio.numerator), ratio.denominator)
    return b.cast(b.times(b.cast(size, FLOAT64), scale), INT64)


def _nearest(
    b: TorchBuilder, x: Value, sizes: Sequence[Integer], scales: Sequence[Scalar], centred: bool
) -> Value:
    """PyTorch finds the source pixel in float32, so may take the one before. Resize serves if not."""
    dims = x.dims[2:]
    if not scales and all(_rounds_exactly(dim, b.as_dim(size), centred) for dim, size in zip(dims, sizes)):
        rule: dict[str, Any] = (
            {"nearest": "round_prefer_ceil"} if centred else {"coordinates": "asymmetric", "nearest": "floor"}
        )
        return b.add(ops.Resize(x, b.ints(sizes), axes=range(2, x.rank), **rule))
    for index, size in enumerate(sizes):
        length = b.size(x, 2 + index)
        if scales:
            step = b.cast(b.divide(1, b.tensor(scales[index], FLOAT64)), FLOAT32)
        else:
            step = b.divide(b.tensor(length, FLOAT32), b.tensor(size, FLOAT32))
        places = b.cast(b.arange(0, size), FLOAT32)
        sources = b.cast(b.times(b.plus(places, 0.5) if centred else places, step), INT64)
        x = b.gather(x, b.binary(ops.Min, sources, b.compute(ops.Sub, length, 1)), 2 + index)
    return x


def _rounds_exactly(length: Size, size: Size | None, centred: bool) -> bool:
    if size is None or length == 0:
        return False
    if exact_div(size, length) in range(1, 9):
        return True
    if not isinstance(length, int) or not isinstance(size, int) or not 0 < size <= _LONGEST_CHECKED_AXIS:
        return False
    # Any engine's rounding is safe only where no sample lies on a pixel's edge, or the step is exact.
    halves = 2 * np.arange(1, size) + centred
    step = np.float32(length) / np.float32(size)
    rounded = np.floor((halves / 2).astype(np.float32) * step)
    is_clear = Fraction(float(step)) == Fraction(length, size) or np.all(halves * length % (2 * size))
    return bool(is_clear and np.array_equal(rounded, halves * length // (2 * size)))


def _upsample(mode: str, antialias: bool = False) -> Lowering:
    def lowering(
        b: TorchBuilder,
        input: Value,
        output_size: Sequence[Integer] | None,
        align_corners: bool = False,
        scale_factors: Sequence[Scalar] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Value:
        given = scale_factors or [scale for scale in (scales, scales_d, scales_h, scales_w) if scale]
        factors = [b.static(scale, "scale") for scale in given]
        if factors and output_size:
            implied = [scaled_size(b, size, scale) for size, scale in zip(b.sizes(input)[2:], factors)]
            if list(map(b.as_dim, implied)) != list(map(b.as_dim, output_size)):
                raise UnsupportedError("its scales do not give its output size")
        return interpolate(b, input, output_size, factors, mode, align_corners, antialias)

    return lowering


aten(*(f"upsample_nearest{rank}d" for rank in (1, 2, 3)))(_upsample("nearest"))
aten(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)))(_upsample("nearest-exact"))
aten("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(_upsample("linear"))
aten("upsample_bicubic2d")(_upsample("cubic"))
aten("_upsample_bilinear2d_aa")(_upsample("linear", antialias=True))
aten("_upsample_bicubic2d_aa")(_upsample("cubic", antialias=True))


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    b: TorchBuilder,
    input: Value,
    grid: Value,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Value:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return b.add(ops.GridSample(input, grid, mode=mode, padding=padding, align_corners=align_corners))


@aten()
def affine_grid_generator(
    b: TorchBuilder, theta: Value, size: Sequence[Integer], align_corners: bool
) -> Value:
    def line(count: Integer) -> Value:
        points = linspace(b, -1, 1, count, theta.known_dtype)
        gaps = b.as_dtype_of(b.compute(ops.Sub, count, 1), theta)
        # Either factor is 0 for a single point, which lies at the centre.
        return b.times(
            points, b.binary(ops.Min, gaps, 1) if align_corners else b.divide(gaps, b.plus(gaps, 1))
        )

    planes = meshgrid(b, [line(count) for count in size[2:]])[::-1]
    points = b.flatten(b.stack([*planes, full_like(b, planes[0], 1)], -1), 0, -2)
    moved = b.add(ops.MatMul(points, b.transpose(theta, (0, 2, 1))))
    return b.reshape(moved, [size[0], *size[2:], len(planes)])
