"""How products are cut into register tiles and cache blocks, and how their weights are packed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mir.symbolic.dim import Size, ceil_div, maximum, minimum

from ..ir.target import Target
from ..ir.views import FLOAT, Array, aligned_empty, estimate

L1_FLOATS = 6 * 1024
"""What may stay in the first-level cache while other data streams past."""
L2_FLOATS = 32 * 1024
"""Weights that may stay in the second-level cache, beside the next ones and the rows."""
_BLOCK_ROWS, _BLOCK_COLUMNS = 256, 64
LEAST_TASKS = 8
"""Of a product, so that threads can share it evenly."""
_TASK_PRODUCTS = 1 << 17
"""Multiplications that make a task worth handing out."""
_LEAST_NORMAL = np.finfo(FLOAT).tiny
_ORDINARY_WEIGHT = 2.0**-40
"""Beside a weight of this size, a subnormal is under 2**-86 of it, where float32 keeps 2**-24."""


class Tile(NamedTuple):
    rows: int
    width: int
    """Columns, a whole number of vectors."""


def _candidates(target: Target, most_rows: int) -> Iterator[Tile]:
    if target.exported:
        yield Tile(min(most_rows, 4), target.lanes)
        return
    for vectors in range(1, 9):
        fitting = (target.registers - vectors - 1) // vectors
        for rows in range(1, min(fitting, most_rows) + 1):
            yield Tile(rows, vectors * target.lanes)


def _step_cycles(rows: int, vectors: int) -> float:
    """The time of one step along the depth, in multiplications: bound by those, by latency or by loads."""
    return max(rows * vectors, 8, 1.5 * (rows + vectors)) + 0.25 * rows + 0.3 * vectors


def choose_tile(
    target: Target, rows: Size, columns: Size, *, most_rows: int = 8, has_tail: bool = True
) -> Tile:
    """The tile that covers the matrix soonest. Without a tail, a last partial tile costs a whole one."""

    def cycles(tile: Tile) -> float:
        vectors = tile.width // target.lanes
        whole, rest = divmod(max(estimate(rows), 1), tile.rows)
        last = _step_cycles(rest if has_tail else tile.rows, vectors) if rest else 0
        down = whole * _step_cycles(tile.rows, vectors) + last
        if not isinstance(rows, int):
            down = estimate(rows) / tile.rows * _step_cycles(tile.rows, vectors)
        return down * -(-max(estimate(columns), 1) // tile.width)

    if isinstance(rows, int):  # else the kernel takes lower tiles for the rows that are left
        most_rows = min(most_rows, max(rows, 1))
    return min(_candidates(target, most_rows), key=cycles)


def widens_bytes(target: Target) -> bool:
    """Whether int8 products take their rows as int16: without VNNI, x86 multiplies no bytes exactly."""
    return target.lanes >= 8 and not target.unsigned_dot and not target.exported


def for_int8(target: Target) -> Target:
    """Without an instruction for it, a dot product of bytes needs more registers for its operands."""
    if target.unsigned_dot or target.signed_dot:
        return target
    return replace(
        target, registers=target.registers - 1 if widens_bytes(target) else target.registers * 3 // 4 - 1
    )


def most_rows(stride: Size) -> int:
    """Rows a large power of two apart fall in one set of the cache, which has few ways."""
    return 6 if estimate(stride) % 1024 == 0 else 14


def choose_width(target: Target, rows: int, columns: Size) -> int:
    """The best width for tiles of a given height."""

    def cycles(tile: Tile) -> float:
        return _step_cycles(rows, tile.width // target.lanes) * -(-estimate(columns) // tile.width)

    return min((tile for tile in _candidates(target, rows) if tile.rows == rows), key=cycles).width


def even_block(size: Size, most: int, multiple: int = 1) -> int:
    """A block size near `most` that cuts `size` into nearly equal parts."""
    if isinstance(size, int) and size > 0:
        most = -(-size // -(-size // max(most, 1)))
    return max(-(-most // multiple), 1) * multiple


def pass_depth(target: Target, width: int) -> int:
    """How many products are summed in one pass. Exported code saves the memory of the partial sums."""
    if target.exported:
        return L2_FLOATS // width
    return min(L1_FLOATS // width, 1024) if width <= 16 else 512


def split_depth(depth: Size, most: int) -> int:
    """Into how many equal segments a long run is cut, so that one fits in a pass."""
    if not isinstance(depth, int):
        return 1
    least = -(-depth // most)
    return next((count for count in range(max(least, 1), 4 * least) if depth % count == 0), 1)


class Blocks(NamedTuple):
    """One task of a product, and how many segments it sums in a pass."""

    rows: int
    panels: int
    segments: int


def choose_blocks(
    target: Target, tile: Tile, rows: Size, panels: int, segments: int, depth: int, groups: int
) -> Blocks:
    panel_floats = segments * depth * tile.width
    if panel_floats * panels <= L2_FLOATS and estimate(rows) >= 16 * tile.rows:
        # The weights stay in the cache, so a task takes a few rows through all of them.
        wanted_rows = max(_TASK_PRODUCTS // (panel_floats * panels), 4 * tile.rows)
        return Blocks(even_block(rows, wanted_rows, tile.rows), panels, segments)
    worthwhile = _TASK_PRODUCTS // (panel_floats * min(estimate(rows), _BLOCK_ROWS))
    # Narrow panels go together, so that the rows are fetched once for several of them.
    together = 1 if target.exported else _BLOCK_COLUMNS // tile.width
    block_panels = even_block(panels, max(worthwhile, together))
    # A few panels alone would not give each thread its share.
    shared_rows = estimate(rows) * -(-panels // block_panels) * groups // LEAST_TASKS
    block_rows = even_block(rows, min(_BLOCK_ROWS, max(shared_rows, 4 * tile.rows)), tile.rows)
    return Blocks(block_rows, block_panels, even_block(segments, pass_depth(target, tile.width) // depth))


def row_blocks(tile: Tile, rows: Size, block: Blocks, other_tasks: int) -> Size:
    """Into how many equal blocks the rows are cut. With symbolic rows, each call works that out anew."""
    if isinstance(rows, int):
        return ceil_div(rows, block.rows)
    for_threads = minimum(-(-LEAST_TASKS // other_tasks), rows // (2 * tile.rows))
    return (
        maximum(ceil_div(rows, block.rows), for_threads)
        if other_tasks < LEAST_TASKS
        else ceil_div(rows, block.rows)
    )


def prefers_dots(target: Target, columns: Size, segments: int, depth: Size) -> bool:
    """Whether vectors had better run along the depth, since a few columns would leave most lanes idle."""
    if (
        target.exported
        or not isinstance(columns, int)
        or not isinstance(depth, int)
        or 2 * columns > target.lanes
    ):
        return False
    lane_sums = 8 * columns
    return (columns + 1) * segments * -(-depth // target.lanes) + lane_sums < segments * depth


def round_up(size: Size, multiple: int) -> Size:
    return ceil_div(size, multiple) * multiple


def pack_panels(weights: Array, width: int) -> Array:
    """(groups, *depth, columns) becomes (groups, panels, *depth, width), filled out with zeros."""
    groups, *depth, columns = weights.shape
    packed = aligned_empty([groups, -(-columns // width), *depth, width], weights.dtype)
    for panel, start in enumerate(range(0, columns, width)):
        part = weights[..., start : start + width]
        packed[:, panel, ..., : part.shape[-1]] = part
        packed[:, panel, ..., part.shape[-1] :] = 0
    return packed if packed.dtype == FLOAT else packed.view(np.int8)  # words of four bytes


def pack_flushed(weights: Array, width: int) -> Array:
    """As `pack_panels`, with zeros for subnormals in a panel that also has ordinary weights.

    Weight decay leaves them in trained models, and Intel's cores multiply by one a hundred times slower.
    """
    packed = pack_panels(weights, width)
    for group in packed:
        for panel in group:
            sizes = np.abs(panel)
            if sizes.min(initial=1) < _LEAST_NORMAL and sizes.max() > _ORDINARY_WEIGHT:
                panel[sizes < _LEAST_NORMAL] = 0
    return packed


def pack_pairs(words: Array, width: int) -> Array:
    """As `pack_panels`, but each row of words of four bytes becomes two rows of pairs."""
    packed = pack_panels(words, width)
    pairs = packed.view(np.int16).reshape(-1, width, 2)
    pairs.reshape(-1, 2, width)[...] = pairs.swapaxes(1, 2).copy()
    return packed


def pack_winograd(weights: Array, edge: int, width: int) -> Array:
    """(3, 3, inputs, outputs) becomes (panels, points, inputs, width), as kernels/winograd.h expects."""
    points = [0.0, 1.0, -1.0] if edge == 2 else [0.0, 0.625, -0.625, 1.5, -1.5]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
    one_axis = np.array([*rows, [0, 0, 1]])
    transform = np.kron(one_axis, one_axis).astype(FLOAT)
    panels = pack_panels(weights[None], width)[0]
    packed = aligned_empty([len(panels), len(transform), weights.shape[2] * width], FLOAT)
    with np.errstate(all="ignore"):
        return np.matmul(transform, panels.reshape(len(panels), 9, -1), out=packed)
