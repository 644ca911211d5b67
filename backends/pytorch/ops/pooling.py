"""Pooling and unpooling."""

from __future__ import annotations

import functools
from typing import Any

from mir import ops
from mir.core.value import Value
from mir.importing import pooling

from .builder import Ints, TorchBuilder, listed
from .table import aten

MAX_POOLS = {1: ops.MaxPool1D, 2: ops.MaxPool2D, 3: ops.MaxPool3D}
_AVG_POOLS = {1: ops.AvgPool1D, 2: ops.AvgPool2D, 3: ops.AvgPool3D}


def window_attributes(
    b: TorchBuilder, rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints, ceil_mode: bool
) -> dict[str, Any]:
    window_size = b.per_axis(kernel_size, rank, "kernel size")
    return {
        "window_size": window_size,
        "strides": b.per_axis(listed(stride), rank, "stride") or window_size,
        "padding_before": b.per_axis(padding, rank, "padding"),
        "padding_after": b.per_axis(padding, rank, "padding"),
        "rounding": "ceil" if ceil_mode else "floor",
    }


def _spans_symbolic_plane(b: TorchBuilder, x: Value, rank: int, kernel_size: Ints, padding: Ints) -> bool:
    """Whether this is `pool(x, x.shape[2:])` on a dynamic size."""
    sizes = listed(kernel_size) * (rank if len(listed(kernel_size)) == 1 else 1)
    is_symbolic = any(isinstance(size, Value) for size in sizes)
    return is_symbolic and tuple(map(b.as_dim, sizes)) == x.dims[-rank:] and not any(listed(padding))


def max_pool(
    b: TorchBuilder,
    input: Value,
    kernel_size: Ints,
    stride: Ints | None = (),
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    rank: int,
) -> list[Value]:
    if _spans_symbolic_plane(b, input, rank, kernel_size, padding):
        return adaptive_max_pool(b, input, 1, return_indices, rank=rank)
    attributes = window_attributes(b, rank, kernel_size, stride, padding, ceil_mode)
    attributes["dilations"] = b.per_axis(dilation, rank, "dilation")
    attributes["indices"] = "plane" if return_indices and b.needs_all_results else None
    return b.batched(input, rank, lambda x: b.add_all(MAX_POOLS[rank](x, **attributes)))


def avg_pool(
    b: TorchBuilder,
    input: Value,
    kernel_size: Ints,
    stride: Ints | None = (),
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    rank: int,
) -> Value:
    if divisor_override is None and _spans_symbolic_plane(b, input, rank, kernel_size, padding):
        return adaptive_avg_pool(b, input, 1, rank=rank)
    attributes = window_attributes(b, rank, kernel_size, stride, padding, ceil_mode)
    attributes |= {"include_pad": count_include_pad, "divisor": divisor_override}
    return b.batched(input, rank, lambda x: b.add_all(_AVG_POOLS[rank](x, **attributes)))[0]


def _output_size(b: TorchBuilder, x: Value, rank: int, output_size: Ints) -> tuple[int | None, ...]:
    sizes = listed(output_size) * (rank if len(listed(output_size)) == 1 else 1)
    return tuple(
        None
        if size is None or (isinstance(size, Value) and b.as_dim(size) == dim)
        else b.static(size, "size")
        for size, dim in zip(sizes, x.dims[-rank:], strict=True)
    )


def adaptive_avg_pool(b: TorchBuilder, input: Value, output_size: Ints, *, rank: int) -> Value:
    sizes = _output_size(b, input, rank, output_size)
    make = (
        ops.GlobalAvgPool if set(sizes) == {1} else functools.partial(ops.AdaptiveAvgPool, output_size=sizes)
    )
    return b.batched(input, rank, lambda x: b.add_all(make(x)))[0]


def adaptive_max_pool(
    b: TorchBuilder, input: Value, output_size: Ints, return_indices: bool = False, *, rank: int
) -> list[Value]:
    sizes = _output_size(b, input, rank, output_size)
    indices = "plane" if return_indices and b.needs_all_results else None
    if set(sizes) == {1} and indices is None:
        return b.batched(input, rank, lambda x: b.add_all(ops.GlobalMaxPool(x)))
    return b.batched(
        input, rank, lambda x: b.add_all(ops.AdaptiveMaxPool(x, output_size=sizes, indices=indices))
    )


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(
    b: TorchBuilder, input: Value, indices: Value, output_size: Ints, stride: Ints = (), padding: Ints = ()
) -> Value:
    return pooling.max_unpool(b, input, indices, listed(output_size))


for _rank in (1, 2, 3):
    aten(f"max_pool{_rank}d")(functools.partial(max_pool, rank=_rank))
    aten(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, rank=_rank, return_indices=True))
    aten(f"avg_pool{_rank}d")(functools.partial(avg_pool, rank=_rank))
    aten(f"adaptive_max_pool{_rank}d")(functools.partial(adaptive_max_pool, rank=_rank, return_indices=True))
    aten(f"adaptive_avg_pool{_rank}d")(functools.partial(adaptive_avg_pool, rank=_rank))
for _rank in (2, 3):
    aten(f"_adaptive_avg_pool{_rank}d")(functools.partial(adaptive_avg_pool, rank=_rank))
