"""Joins a depthwise convolution with the products around it, where the tensors between outgrow the cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from mir.symbolic.dim import Size, ceil_div, product

from .steps import Field, Kernel, Step
from .views import Buffer, TensorView, estimate

_LEAST_IMAGE_BYTES = 512 << 10
"""A smaller tensor stays in a second-level cache as it is."""
_BAND_BYTES = 256 << 10
"""Of the lines that a task holds between its steps, which must stay in that cache."""
_MOST_WEIGHT_BYTES = 128 << 10
"""Of a product, since each band reads them all."""
_LEAST_BANDS = 8
"""In an image, so that several threads have work."""


def chain(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Each such group becomes one step, run a band of lines at a time. `kept` is read elsewhere."""
    uses = Counter(buffer for step in steps for buffer in step.buffers())

    def feeds(first: Step, second: Step, window: Step) -> bool:
        """Whether the first step's result is a large image, and only the second's kernel reads it."""
        if not (first.kernel and second.kernel and first.formula and second.formula and first.target):
            return False
        image, operand = first.target, second.kernel.operands[0]
        if operand is None or operand.buffer is not image.buffer or operand.offset != 0 or not image.is_whole:
            return False
        if uses[image.buffer] != 2 or image.buffer in kept or image.rank != 4:
            return False
        is_large = estimate(product(image.shape[1:])) * image.dtype.itemsize >= _LEAST_IMAGE_BYTES
        if not is_large or any(node.view.buffer is image.buffer for node in second.formula.loads()):
            return False
        return _expands(first, operand) if second is window else _projects(second, image)

    chained: list[Step] = []
    absorbed = None
    for step, successor in zip(steps, [*steps[1:], None]):
        if step is absorbed:
            continue
        if (
            step.kernel
            and step.kernel.function == "window"
            and step.kernel.fields["kind"] == "WINDOW_WEIGHTED"
        ):
            before = chained.pop() if chained and feeds(chained[-1], step, step) else None
            absorbed = successor if successor and feeds(step, successor, step) else None
            step = _joined(before, step, absorbed) if before or absorbed else step
        chained.append(step)
    return chained


def _fields(step: Step) -> Any:
    assert step.kernel is not None
    return step.kernel.fields


def _is_small_product(step: Step, image: TensorView) -> bool:
    """Whether it has a row for each pixel, one pass and few weights."""
    assert step.kernel is not None
    if step.kernel.function != "product" or (weights := step.kernel.operands[1]) is None:
        return False
    fields = _fields(step)
    is_plain = fields["groups"] == 1 and fields["pass_segments"] >= fields["segments"]
    is_small = weights.buffer.data is not None and weights.buffer.data.nbytes <= _MOST_WEIGHT_BYTES
    return is_plain and is_small and fields["rows"] == product(image.shape[:-1])


def _expands(step: Step, image: TensorView) -> bool:
    """Whether it can write the depthwise convolution's input, a band at a time."""
    return image == step.target and _is_small_product(step, image)


def _projects(step: Step, image: TensorView) -> bool:
    """Whether it is a 1 x 1 convolution of the depthwise one's result."""
    if not _is_small_product(step, image):
        return False
    fields, channels = _fields(step), image.shape[-1]
    run = fields["depth"] * (1 if fields["element"] == "ELEMENT_FLOAT" else 4)
    return bool(
        fields["single_line"] and (fields["stride_x"], fields["offsets"], run) == (channels, (0,), channels)
    )


def _joined(before: Step | None, window: Step, after: Step | None) -> Step:
    members = [step for step in (before, window, after) if step]
    kernels = [step.kernel for step in members if step.kernel]
    assert window.kernel is not None and window.target is not None
    (image, taps), y = window.kernel.operands, _fields(window)["y"]
    assert image is not None
    input_line = _line_bytes(image) if before else 0
    output_line = _line_bytes(window.target) if after else 0
    lines = _BAND_BYTES // estimate(input_line * y["step"] + output_line)
    band = max(min(lines, estimate(y["output"]) // _LEAST_BANDS), 1)
    input_at = _floats(4 * max(estimate(kernel.scratch) for kernel in kernels))
    output_at = input_at + _floats(
        ((band - 1) * y["step"] + (y["taps"] - 1) * y["dilation"] + 1) * input_line
    )
    fields: dict[str, Field] = {"expands": bool(before), "projects": bool(after), "window": _fields(window)}
    fields |= {name: _banded(step) for name, step in (("before", before), ("after", after)) if step}
    fields |= {"band": band, "input_at": input_at, "output_at": output_at}
    fields |= {"input_line": input_line, "output_line": output_line}
    weights = [step.kernel.operands[1] if step and step.kernel else None for step in (before, after)]
    kernel = Kernel(
        "chain.h",
        "chain",
        "chain",
        fields,
        (kernels[0].operands[0], weights[0], taps, weights[1]),
        tasks=window.target.shape[0] * ceil_div(y["output"], band),
        scratch=output_at + _floats(band * output_line),
        flops=sum(kernel.flops for kernel in kernels),
    )
    sources = tuple(dict.fromkeys(source for step in members for source in step.sources))
    return replace(members[-1], kernel=kernel, sources=sources, members=(before, window, after))


def _banded(step: Step) -> Field:
    """A product's fields, for blocks of any length whose memory is in the cache."""
    rows = _fields(step)["tile_rows"]
    changes = {"ragged": True, "tail_rows": -(-rows // 3), "block_rows": 8 * rows}
    return {**_fields(step), **changes, "prefetch": False, "prefetch_epilogue": False}


def _line_bytes(image: TensorView) -> Size:
    return image.shape[2] * image.shape[3] * image.dtype.itemsize


def _floats(byte_count: Size) -> Size:
    """The floats that hold this many bytes, in whole cache lines."""
    return ceil_div(byte_count, 64) * 16
