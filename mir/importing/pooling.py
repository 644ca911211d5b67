"""Pooling for frameworks that round a negative number of steps toward zero."""

from __future__ import annotations

from mir import ops
from mir.core.dim import bounds


def truncating(op: ops.WindowPool) -> ops.WindowPool:
    """A `floor` pool that is in no graph yet, as `truncate` if its input can be shorter than its window."""
    if op.rounding != "floor" or op.padding != "explicit":
        return op
    shape = op.x.shape
    is_ranked = shape is not None and len(shape) == op.spatial_rank + 2
    sizes = op.split_dims(op.x.dims)[2] if is_ranked else (0,) * op.spatial_rank
    for axis, size in enumerate(sizes):
        padded = bounds(size)[0] + op.padding_before[axis] + op.padding_after[axis]
        if op.strides[axis] > 1 and padded <= (op.window_size[axis] - 1) * op.dilations[axis]:
            return op.copy_with_inputs(op.inputs, rounding="truncate")
    return op
