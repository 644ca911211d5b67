"""Moves a Pad into the window op after it, where that is exact."""

from __future__ import annotations

import math
from typing import Any

from mir import ops
from mir.passes.matching import is_quantized, made_by, single_number
from mir.rewrite import Rewriter, rule


@rule(ops.Conv, ops.AvgPool, ops.MaxPool)
def fold_pad_into_window(op: ops.Window, rewriter: Rewriter) -> None:
    pad = made_by(op.x, ops.Pad)
    if pad is None or pad.mode != "constant" or pad.x.quantization != op.x.quantization:
        return
    if op.padding != "explicit":
        rewriter.decline("SAME padding depends on the padded size")
    changes: dict[str, Any] = {}
    for name, side in (("padding_before", pad.before), ("padding_after", pad.after)):
        counts = rewriter.inferred_ints(side)
        if counts is None or min(counts) < 0 or any(op.split_dims(counts)[:2]):
            rewriter.decline("the Pad does more than add a fixed border")
        changes[name] = [a + b for a, b in zip(getattr(op, name), op.split_dims(counts)[2], strict=True)]
    fill = 0 if pad.fill is None else single_number(pad.fill)
    if fill != (-math.inf if isinstance(op, ops.MaxPool) else 0):
        rewriter.decline("the window's own padding does not act like the Pad's fill")
    if isinstance(op, ops.WindowPool):
        _check_pool(op, changes["padding_before"] + changes["padding_after"], rewriter)
    if isinstance(op, ops.AvgPool):
        changes["include_pad"] = True
    rewriter.replace(op, op.copy_with_inputs([pad.x, *op.inputs[1:]], **changes))


def _check_pool(op: ops.WindowPool, padding: list[int], rewriter: Rewriter) -> None:
    if op.rounding not in ("floor", "truncate") or is_quantized(op):
        rewriter.decline("padding changes how the pool rounds")
    if max(op.dilations) > 1 or any(
        cells >= size for cells, size in zip(padding, op.window_size * 2, strict=True)
    ):
        rewriter.decline("a window could lie wholly in the padding")
    if isinstance(op, ops.MaxPool) and op.indices is not None:
        rewriter.decline("the indices count the Pad's cells")
    if isinstance(op, ops.AvgPool) and not op.include_pad and any(op.padding_before + op.padding_after):
        rewriter.decline("the pool does not count its own padding")


RULES = (fold_pad_into_window,)
