"""Keeps in float32 the layers that float16 would ruin.

On Arm, ncnn's default options store blobs as float16. That holds whole numbers only up to 2,048, and
turns the bits of an int32 input into zeros. A layer's feature mask exempts it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import Value, ops
from mir.core.operation import Operation
from mir.core.types import is_float

from ..file.codes import FEATURE_MASK_ID
from .net import Blob, Draft

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FLOAT32_ON_THE_CPU = 0b10111
"""The feature mask's bits for no float16 arithmetic, no float16 or bfloat16 storage, and no Vulkan."""
_PASS_BLOBS_ON = ("Input", "MemoryData", "Split")


def holds_wide_integers(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iu" and value.dtype.itemsize > 1


def needs_float32(op: Operation) -> bool:
    if any(holds_wide_integers(value) for value in (*op.data_operands, *op.outputs)):
        return True
    if isinstance(op, ops.Mul):  # as in (1 - mask) * -3.4e38, where 0 * -inf would be NaN
        return any(map(_overflows_float16, op.inputs))
    # The rule for Select gives this Softmax the lowest float32 in place of -inf.
    return isinstance(op, ops.Select) and any(isinstance(x.producer, ops.Softmax) for x in op.inputs)


def _overflows_float16(value: Value) -> bool:
    array = value.constant
    if array is None or not is_float(array.dtype):
        return False
    return bool(np.any(np.isfinite(array) & (abs(array) > _FLOAT16_MAX)))


def with_feature_masks(drafts: Sequence[Draft]) -> list[Draft]:
    """Masks the float32 layers, and puts a DeepCopy before each whose bottom may be float16.

    ncnn widens a blob for a layer without a float16 kernel, such as DeepCopy, but not for a masked one.
    """
    wanted = {bottom for draft in drafts if draft.in_float32 for bottom in draft.bottoms}
    for draft in reversed(drafts):
        if draft.type in _PASS_BLOBS_ON and not wanted.isdisjoint(draft.tops):
            draft.in_float32 = True
            wanted.update(draft.bottoms)
    wide: set[Blob] = set()
    result = []
    for draft in drafts:
        if draft.in_float32 or (draft.type == "Split" and draft.bottoms[0] in wide):
            for slot, bottom in enumerate(draft.bottoms):
                if bottom not in wide:
                    draft.bottoms[slot] = Blob(bottom.dims)
                    result.append(Draft("DeepCopy", "", [bottom], [draft.bottoms[slot]]))
            draft.parameters[FEATURE_MASK_ID] = _FLOAT32_ON_THE_CPU
            wide.update(draft.tops)
        result.append(draft)
    return result
