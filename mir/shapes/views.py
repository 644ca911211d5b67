"""Ops that give the same elements another shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mir import ops
from mir.core.types import Shape
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import FALSE, any_of, at_least, divisible, equal
from mir.symbolic.dim import Dim, Size, has_quotient, minimum, product


class ViewRules(ShapeRules):
    def visit_Identity(self, op: ops.Identity) -> Types:
        return [op.x.type]

    def visit_Flatten(self, op: ops.Flatten) -> Types:
        dims = self.check_axes(op.x, op.last)
        merged = product(dims[op.first : op.last + 1])
        return self._view(op, (*dims[: op.first], merged, *dims[op.last + 1 :]))

    def visit_Squeeze(self, op: ops.Squeeze) -> Types:
        dims = self.check_axes(op.x, *op.axes)
        for axis in op.axes:
            self.require(equal(dims[axis], 1), f"axis {axis} must have size 1")
        return self._view(op, [dim for axis, dim in enumerate(dims) if axis not in op.axes])

    def visit_Unsqueeze(self, op: ops.Unsqueeze) -> Types:
        dims = list(self.dims(op.x, least_rank=max(op.axes, default=0) + 1 - len(op.axes)))
        for axis in op.axes:
            dims.insert(axis, 1)
        return self._view(op, dims)

    def visit_Reshape(self, op: ops.Reshape) -> Types:
        target = self.sizes(op.shape)
        if target.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in target):
            self.refuse(f"{tuple(target)} is not a shape. Only one entry may be negative, as -1")
        source = None if op.x.shape is None else self.dims(op.x)
        if source is not None:
            self._require_positive_quotients(source, target)
        sizes = [self._literal_size(op, axis, size, source) for axis, size in enumerate(target)]
        known = [size for size in sizes if size is not None]
        if source is not None and len(known) == len(sizes):
            self._require_same_count(source, known, target)
        elif source is not None and len(known) == len(sizes) - 1:
            axis = sizes.index(None)
            if target[axis] == -1 or all(self.holds(at_least(size, 1)) for size in known):
                rest = sizes[axis] = self._inferred_dim(source, known, target)
                if (entry := target[axis]) is not None and entry != -1:
                    gives_rest = any_of(equal(entry, rest), equal(entry, -1))
                    can_copy = op.zero_copies and axis < len(source)
                    copies_rest = [equal(entry, 0), equal(source[axis], rest)] if can_copy else [FALSE]
                    for part in copies_rest:
                        self.require(any_of(gives_rest, part), _count_mismatch(target))
        if source is not None and None in sizes:
            sizes = self._sizes_with_copied_dims(op, target, sizes, source)
        return self._view(op, [self.or_fresh(size) for size in sizes])

    def _require_positive_quotients(self, source: Shape, target: Sequence[Size | None]) -> None:
        """Require an entry such as H // 4 to be at least 1, since a 0 would mean "copy the dim"."""
        parts = [size for size in target if isinstance(size, Dim) and has_quotient(size)]
        if parts and all(self.holds(at_least(size, 1)) for size in source):
            for size in parts:
                if self.holds(at_least(size, 0)):
                    self.require(at_least(size, 1), _count_mismatch(target))

    def _literal_size(
        self, op: ops.Reshape, axis: int, entry: Size | None, source: Shape | None
    ) -> Size | None:
        """The size that an entry asks for, unless it may be -1, or a 0 that means something else."""
        if entry is None or not self.holds(at_least(entry, 0)):
            return None
        if not op.zero_copies or self.holds(at_least(entry, 1)):
            return entry
        if source is None:
            return None
        if axis >= len(source):
            self.require(at_least(entry, 1), f"there is no axis {axis} for a 0 to copy")
            return entry
        return source[axis] if entry in (0, source[axis]) else None

    def _sizes_with_copied_dims(
        self, op: ops.Reshape, target: list[Size | None], sizes: list[Size | None], source: Shape
    ) -> list[Size | None]:
        """The sizes, with a formula for each entry that may be 0 at run time and then copies a dim."""
        sizes = list(sizes)
        for axis, entry in enumerate(target):
            if sizes[axis] is not None or entry is None or entry == -1:
                continue
            if -1 in target:
                self.require_size(entry)
            if self.holds(at_least(entry, 0)):
                copied = source[axis] if op.zero_copies and axis < len(source) else 0
                sizes[axis] = self.simplify(entry + (1 - minimum(entry, 1)) * copied)
        known = [size for size in sizes if size is not None]
        if len(known) == len(sizes):
            self._require_same_count(source, known, target)
        elif len(known) == len(sizes) - 1 and -1 in target:
            sizes[target.index(-1)] = self._inferred_dim(source, known, target)
        return sizes

    def _require_same_count(
        self, source: Shape, sizes: Sequence[Size], target: Sequence[Size | None]
    ) -> None:
        fixed = [size for size in source if isinstance(size, int)]
        if 0 not in fixed and product(fixed) == product(sizes):
            # The fixed dims fill the target, so each symbolic one must be 1.
            for size in source:
                if isinstance(size, Dim):
                    self.require(equal(size, 1), _count_mismatch(target))
        else:
            self.require_equal(*self._cancel(source, sizes), _count_mismatch(target))

    def _inferred_dim(self, source: Shape, known: Sequence[Size], target: Sequence[Size | None]) -> Size:
        """The size that -1 stands for."""
        for size in known:
            self.require(at_least(size, 1), f"the -1 in {tuple(target)} could be any size")
        have, want = self._cancel(source, known)
        self.require(divisible(have, want), _count_mismatch(target))
        return have // want

    def _cancel(self, source: Shape, sizes: Sequence[Size]) -> tuple[Size, Size]:
        """The two element counts, without the factors that they share."""
        have, want = list(source), []
        for size in sizes:
            if size in have and self.holds(at_least(size, 1)):
                have.remove(size)
            else:
                want.append(size)
        return product(have), product(want)

    def _view(self, op: ops.View, shape: Sequence[Size]) -> Types:
        type = self.moved(op.x, shape, lambda elements: elements)
        return [replace(type, span=op.x.type.span) if op.x.type.span else type]


def _count_mismatch(target: Sequence[Size | None]) -> str:
    return f"its elements do not fill the shape {tuple(target)}"
