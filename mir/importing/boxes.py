"""What the detection layers of several formats share. A box is four numbers along the last axis."""

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder


def halves(b: Builder, boxes: Value) -> tuple[Value, ...]:
    """The two corners, or the center and the size."""
    return b.add_all(ops.Split(boxes, b.ints([2, 2]), axis=-1))


def moved_anchors(b: Builder, offsets: Value, center: Value, size: Value) -> Value:
    """Two corners, from SSD's offsets: a shift in units of the anchor's size, and the log of a growth."""
    shift, growth = halves(b, offsets)
    center = b.plus(b.times(shift, size), center)
    half = b.times(b.times(b.add(ops.Exp(growth)), 0.5), size)
    return b.concat([b.minus(center, half), b.plus(center, half)], -1)
