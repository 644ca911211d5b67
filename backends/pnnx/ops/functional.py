"""The functions of PyTorch's Python API that are not ATen's under the same name and arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.attributes import UnsupportedError

from ...pytorch.ops import (
    ATEN,
    Complex,
    Lowering,
    TorchBuilder,
    distance,
    image,
    indexing,
    layout,
    normalization,
    pooling,
    spectral,
)
from ...pytorch.ops.builder import Ints, Scalar, listed, wrap_axis
from ...pytorch.ops.creation import copy
from ...pytorch.ops.table import registrar
from .expression import as_number, evaluate

PYTHON_API: dict[str, Lowering] = {
    "F.affine_grid": image.affine_grid_generator,
    "F.fold": ATEN["col2im"],
    "F.logsigmoid": ATEN["log_sigmoid"],
    "F.normalize": distance.normalize,
    "F.unfold": ATEN["im2col"],
    "torch.stft": spectral.stft,
    "torch.where": ATEN["where.self"],
}
python_api = registrar(PYTHON_API)

_ABSENT = 2**31 - 1  # an open end of a slice, or no selection
_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_MODES |= {mode: mode for mode in ("linear", "nearest", "nearest-exact")}

python_api("F.embedding")(lambda b, input, weight, padding_idx=None: b.gather(weight, input, 0))
python_api("F.softmin")(lambda b, input, dim: ATEN["softmax"](b, b.add(ops.Neg(input)), dim))
python_api("F.softsign")(lambda b, input: b.divide(input, b.plus(b.add(ops.Abs(input)), 1)))
python_api("F.tanhshrink")(lambda b, input: b.minus(input, b.add(ops.Tanh(input))))
python_api("Tensor.dim")(lambda b, input: input.rank)
python_api("Tensor.size")(lambda b, input, dim: as_number(b, b.size(input, dim)))


@python_api(
    *(f"F.{name}" for name in ["dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"])
)
def dropout(b: TorchBuilder, input: Value, p: float = 0.5, training: bool = False) -> Any:
    return ATEN["dropout"](b, input, p, training)


def _without_zeros(output_size: Ints) -> list[Any]:
    """pnnx writes 0 for the None that keeps an axis as it is."""
    return [size or None for size in listed(output_size)]


def lp_pool(
    b: TorchBuilder,
    input: Value,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    rank: int,
) -> Value:
    mean = pooling.avg_pool(
        b, b.binary(ops.Pow, input, norm_type), kernel_size, stride, 0, ceil_mode, rank=rank
    )
    count = b.product(b.per_axis(kernel_size, rank, "kernel size"))
    return b.binary(ops.Pow, b.times(mean, count), 1 / norm_type)


for _rank in (1, 2, 3):
    python_api(f"F.lp_pool{_rank}d")(functools.partial(lp_pool, rank=_rank))
    python_api(f"F.adaptive_avg_pool{_rank}d")(
        lambda b, input, output_size, *, rank=_rank: pooling.adaptive_avg_pool(
            b, input, _without_zeros(output_size), rank=rank
        )
    )
    python_api(f"F.adaptive_max_pool{_rank}d")(
        lambda b, input, output_size, return_indices=False, *, rank=_rank: pooling.adaptive_max_pool(
            b, input, _without_zeros(output_size), return_indices, rank=rank
        )
    )


@python_api("F.instance_norm")
def instance_norm(
    b: TorchBuilder,
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    eps: float = 1e-5,
) -> Value:
    stored = (None, None) if use_input_stats else (running_mean, running_var)
    return normalization.instance_norm(b, input, weight, bias, *stored, use_input_stats, eps)


@python_api("F.local_response_norm")
def local_response_norm(
    b: TorchBuilder, input: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    mirrored = (
        [] if size % 2 else [1]
    )  # an even window reaches further down in PyTorch, and further up in the op
    x = layout.flip(b, input, mirrored)
    return layout.flip(
        b, b.add(ops.LocalResponseNorm(x, size=size, alpha=alpha, beta=beta, bias=k)), mirrored
    )


@python_api("F.interpolate", "F.upsample", "F.upsample_nearest")
def interpolate(
    b: TorchBuilder,
    input: Value,
    size: Ints | None = None,
    scale_factor: Scalar | Sequence[Scalar] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    if mode not in _MODES or (size is None) == (scale_factor is None):
        raise UnsupportedError(
            f"mode={mode!r} with size={size} and scale_factor={scale_factor} is not supported"
        )
    rank = input.rank - 2
    scales = b.per_axis(listed(scale_factor), rank, "scale")
    sizes = listed(size) * (rank if len(listed(size)) == 1 else 1)
    if scales and recompute_scale_factor:
        sizes, scales = [image.scaled_size(b, *each) for each in zip(b.sizes(input)[2:], scales)], ()
    return image.interpolate(b, input, sizes, scales, _MODES[mode], bool(align_corners), antialias)


python_api("F.upsample_bilinear")(functools.partial(interpolate, mode="bilinear", align_corners=True))


@python_api("F.grid_sample")
def grid_sample(
    b: TorchBuilder,
    input: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Value:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    if mode not in modes or padding_mode not in paddings:
        raise UnsupportedError(f"mode={mode!r} with padding_mode={padding_mode!r} is not supported")
    return image.grid_sampler(
        b, input, grid, modes.index(mode), paddings.index(padding_mode), bool(align_corners)
    )


@python_api("Tensor.index")
def index(b: TorchBuilder, input: Value, expr: str | list[Any]) -> Value:
    items = evaluate(b, expr, []) if isinstance(expr, str) else expr
    if items[:1] == ["..."]:
        items = [None] * (input.rank - len(items) + 1) + items[1:]
    return indexing.index(b, input, [b.constant(item) if isinstance(item, list) else item for item in items])


@python_api("pnnx.SliceIndexes")
def slice_indexes(b: TorchBuilder, inputs: Sequence[Integer], indexes: list[Any]) -> tuple[list[Any]]:
    return ([evaluate(b, str(item), inputs) for item in listed(indexes)],)


def _subscripts(rank: int, given: dict[str, Any]) -> list[tuple[int, Integer | None, dict[str, Any]]]:
    """Each axis with its index or slice. The last is first, so an index leaves the others in place."""
    dims = listed(given.get("dims", given.get("dim", 0)))

    def per_dim(key: str, default: int) -> list[Any]:
        return listed(given.get(f"{key}s", given.get(key))) or [default] * len(dims)

    columns = [per_dim(*each) for each in (("select", _ABSENT), ("start", 0), ("end", _ABSENT), ("step", 1))]
    subscripts = []
    for dim, select, start, end, step in zip(dims, *columns, strict=True):
        is_open = isinstance(end, int) and end >= _ABSENT - 1
        bounds = {"start": start, "end": END if is_open else end, "step": step}
        subscripts.append((wrap_axis(dim, rank), None if select == _ABSENT else select, bounds))
    return sorted(subscripts, key=lambda subscript: -subscript[0])


def _take(b: TorchBuilder, x: Value, axis: int, select: Integer | None, bounds: dict[str, Any]) -> Value:
    return layout.slice_(b, x, axis, **bounds) if select is None else layout.select(b, x, axis, select)


@python_api("Tensor.slice")
def slice_(b: TorchBuilder, input: Value | Complex, subscript: dict[str, Any]) -> Value | Complex:
    if isinstance(input, Complex):
        return Complex(*(_sliced(b, part, subscript)[-1] for part in (input.real, input.imag)))
    return _sliced(b, input, subscript)[-1]


def _sliced(b: TorchBuilder, x: Value, subscript: dict[str, Any]) -> list[Value]:
    """`x`, and what is left of it after each axis of the subscript."""
    stages = [x]
    for each in _subscripts(x.rank, subscript):
        stages.append(_take(b, stages[-1], *each))
    return stages


@python_api("Tensor.slice_copy")
def slice_copy(b: TorchBuilder, input: Value, src: Scalar, subscript: dict[str, Any]) -> Value:
    """`input[subscript] = src`."""
    *stages, target = _sliced(b, input, subscript)
    written = copy(b, target, src)
    for stage, (axis, select, bounds) in reversed(list(zip(stages, _subscripts(input.rank, subscript)))):
        if select is None:
            written = indexing.slice_scatter(b, stage, written, axis, **bounds)
        else:
            written = indexing.select_scatter(b, stage, written, axis, select)
    return written


SUBSCRIPT_KEYS = frozenset(
    f"{key}{plural}" for key in ("dim", "select", "start", "end", "step") for plural in ("", "s")
)
