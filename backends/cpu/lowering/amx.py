"""Which int8 products run on Intel's AMX, and how kernels/amx.h cuts them into tasks."""

from __future__ import annotations

import numpy as np

from mir.symbolic.dim import Size, ceil_div

from ..ir.steps import Field
from ..ir.target import Target
from ..ir.views import Array, estimate
from . import tiling

EDGE, _CHUNK_WORDS = 32, 16
"""AMX_EDGE and AMX_CHUNK in kernels/amx.h."""
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_WORDS = 8, 16, 12
"""With fewer, most of a tile would be idle. They follow from its shape, and are not tuned."""
_CACHED_WORDS = 64 * 1024
"""Weights, or gathered rows, that stay in the second-level cache: an eighth of a Sapphire Rapids core's."""
_TASK_SUMS = 16 * 1024


def suits_amx(target: Target, rows: Size, columns: Size, words: Size) -> bool:
    """`words` is the depth of a sum, in fours of bytes."""
    is_large = estimate(rows) >= _LEAST_ROWS and estimate(columns) >= _LEAST_COLUMNS
    return target.amx and is_large and estimate(words) >= _LEAST_WORDS


def blocking(groups: Size, rows: Size, columns: int, words: int) -> tuple[dict[str, Field], Size, int]:
    """The fields of a `struct product` that cut it into tasks, their number, and the floats of scratch."""
    panels = -(-columns // EDGE)
    weights_stay = words * columns <= _CACHED_WORDS
    if weights_stay and estimate(rows) >= tiling.LEAST_TASKS * EDGE:
        most_rows, block_panels = min(_TASK_SUMS // columns, estimate(rows) // tiling.LEAST_TASKS), panels
    else:
        most_rows = min(_CACHED_WORDS * 2 // words, 8 * EDGE)
        block_panels = tiling.even_block(panels, min(panels // tiling.LEAST_TASKS, 4))
    block_rows = tiling.even_block(rows, most_rows, EDGE)
    down = ceil_div(rows, block_rows)
    fields: dict[str, Field] = {
        "block_rows": block_rows,
        "row_blocks": down,
        "block_panels": block_panels,
        "prefetch": not weights_stay or block_panels < panels,
    }
    row_words = (-(-words // _CHUNK_WORDS) | 1) * _CHUNK_WORDS
    return fields, groups * down * -(-panels // block_panels), EDGE * EDGE + block_rows * row_words


def pack_chunks(words: Array) -> Array:
    """(groups, depth, columns) in panels, with the depth filled out to whole chunks."""
    return tiling.pack_panels(np.pad(words, ((0, 0), (0, -words.shape[1] % _CHUNK_WORDS), (0, 0))), EDGE)
