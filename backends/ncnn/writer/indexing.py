"""Reading and writing at given positions. ncnn can do neither, but for Embed, so these become slices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import Value, ops
from mir.core.types import Array
from mir.graph.builder import END
from mir.symbolic.dim import all_static, product

from .emitter import Emitter, Written, tagged
from .frames import NoLayerError
from .net import Blob
from .sizes import FIX_THE_SHAPE

_MOST_PIECES = 512
"""A Gather at constant positions becomes a layer for each piece. This keeps the file readable."""


class IndexingRules(Emitter):
    def visit_Gather(self, op: ops.Gather) -> Written:
        if op.batch_dims:
            raise NoLayerError("ncnn has no Gather with batch dims")
        if op.indices not in self.arrays:
            if len(op.indices.type.contents or ()) == 1:  # a free size, as in x[length - 1]
                return self.b.slice(op.x, op.axis, op.indices, self.b.plus(op.indices, 1))
            return self._embedding(op)
        b, length, picks = self.b, op.x.dims[op.axis], self.fixed(self.sizes(op.indices))
        if isinstance(length, int) and not all(-length <= pick < length for pick in picks):
            raise NoLayerError("an index lies outside its axis")
        pieces = _progressions([pick % length for pick in picks] if isinstance(length, int) else picks)
        if not 0 < len(pieces) <= _MOST_PIECES:
            raise NoLayerError(f"ncnn has no Gather, and it does not come down to 1 to {_MOST_PIECES} slices")
        return b.concat(
            [b.slice(op.x, op.axis, first, last + 1 or END, step) for first, last, step in pieces], op.axis
        )

    def visit_GatherND(self, op: ops.GatherND) -> Written:
        """As transformers builds an attention mask."""
        indices = self.array(op.indices, "positions")
        if op.batch_dims or not indices.size:
            return self.visit_Operation(op)
        return self._cells_at(op.x, list(np.moveaxis(indices, -1, 0)))

    def visit_GatherElements(self, op: ops.GatherElements) -> Written:
        indices = self.array(op.indices, "positions")
        coordinates: list[Array] = [*np.indices(indices.shape, sparse=True)]
        coordinates[op.axis] = indices
        return self._cells_at(op.x, coordinates)

    def _cells_at(self, x: Value, coordinates: Sequence[Array]) -> Value:
        """x[coordinates], with an array for each of the first axes."""
        lengths = self.fixed(x.dims[: len(coordinates)])
        if any(np.any((each < -n) | (each >= n)) for each, n in zip(coordinates, lengths, strict=True)):
            raise NoLayerError("an index lies outside its axis")
        positions = np.ravel_multi_index(tuple(coordinates), lengths, mode="wrap")
        rows = self.b.add(ops.Flatten(x, last=len(coordinates) - 1))
        return self.b.gather(rows, self.b.constant(positions, np.int64), 0)

    def _embedding(self, op: ops.Gather) -> Blob:
        ids, source = self.blobs.get(op.indices), op.indices.producer
        if isinstance(source, ops.Clip) and (source.min, source.max) == (0, op.x.dims[op.axis] - 1):
            ids = self.blobs.get(source.x)  # Embed clamps them too.
        is_table = op.x in self.arrays and product(op.x.dims[: op.axis]) == 1
        if not is_table or ids is None or not ids.holds_int32:
            remedy = f". {FIX_THE_SHAPE}" if all_static(op.indices.dims) is None else ""
            raise NoLayerError(
                "ncnn gathers only at constant positions, or a table's rows at positions that are an input"
                + remedy
            )
        table, count = self.arrays[op.x], product(ids.dims)
        rows, width = table.shape[op.axis], table.size // max(table.shape[op.axis], 1)
        parameters = {0: width, 1: rows, 3: table.size}
        return self.emit("Embed", [self.reshaped(ids, (count,))], (count, width), parameters, [tagged(table)])

    def visit_ScatterND(self, op: ops.ScatterND) -> Written:
        """As exporters write an assignment to a slice."""
        indices = self.array(op.indices, "positions")
        lengths = self.fixed(op.x.dims[: indices.shape[-1]])
        cells = indices.reshape(-1, len(lengths)) % lengths
        if op.combine != "replace" or not cells.size:
            raise NoLayerError("ncnn cannot accumulate at positions")
        first, extent = cells[0], np.maximum(cells[-1] - cells[0] + 1, 0)
        is_block = extent.prod() == len(cells) and np.array_equal(np.argwhere(np.ones(extent)) + first, cells)
        if not is_block:
            raise NoLayerError("ncnn writes only into a block of neighbouring cells")
        patch = self.b.reshape(op.updates, [*extent.tolist(), *self.b.sizes(op.x)[len(lengths) :]])
        return self._with_patch(op.x, patch, first.tolist(), 0)

    def _with_patch(self, x: Value, patch: Value, starts: Sequence[int], axis: int) -> Value:
        if axis == len(starts):
            return patch
        start, stop = starts[axis], starts[axis] + self.fixed(patch.dims[axis : axis + 1])[0]
        before, covered, after = (
            self.b.slice(x, axis, *edges) for edges in ((0, start), (start, stop), (stop, END))
        )
        return self.b.concat([before, self._with_patch(covered, patch, starts, axis + 1), after], axis)


def _progressions(positions: Sequence[int]) -> list[tuple[int, int, int]]:
    """Cuts the positions into arithmetic progressions that rise, each as (first, last, step)."""
    pieces: list[tuple[int, int, int]] = []
    for position in positions:
        first, last, step = pieces[-1] if pieces else (-1, -1, 1)
        if last >= 0 and position > last and (first == last or position - last == step):
            pieces[-1] = first, position, position - last
        else:
            pieces.append((position, position, 1))
    return pieces
