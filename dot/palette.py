"""Colours. Fills are pale enough for dark text and for print; the strokes carry the hue."""

from __future__ import annotations

from typing import NamedTuple

from mir.analysis.marks import Mark

TEXT = "#1f2933"
FAINT_TEXT = "#5f6b7a"
EDGE = "#7b8794"


class Colours(NamedTuple):
    fill: str
    stroke: str


_GREY = Colours("#f3f5f7", "#8793a1")
_TEAL = Colours("#dcf3f1", "#1f8f88")
_SAND = Colours("#f3ede0", "#96804b")

FAMILIES = {
    # The modules of mir.ops.
    "convolution": Colours("#dceafb", "#2f6fc1"),
    "linear": Colours("#e3e2fb", "#5a55c4"),
    "recurrent": Colours("#ecdff8", "#8347b8"),
    "pooling": Colours("#dff3df", "#3a8f45"),
    "reduction": Colours("#eaf3d3", "#6d8f22"),
    "normalization": _TEAL,
    "activation": Colours("#fde7d6", "#d0712a"),
    "elementwise": Colours("#fdf4cf", "#b08d12"),
    "quantization": Colours("#f9e0f0", "#b8488e"),
    "image": Colours("#d9f1fa", "#2389b0"),
    "signal": Colours("#d9f1fa", "#2389b0"),
    "indexing": _SAND,
    "container": _SAND,
    "layout": _GREY,
    "source": _GREY,
    "control": Colours("#e2e6ee", "#3e4c66"),
    "state": Colours("#ecdff8", "#3e4c66"),
    "extension": Colours("#efe5e1", "#86604f"),
    # What is not an op that mir knows.
    "foreign": Colours("#ffe0e0", "#d01c1c"),
    "port": Colours("#ffffff", "#323f4b"),
    "box": Colours("#eef2f7", "#52637a"),
}

UNMARKED = Colours("#fafbfc", "#b4bdc7")
FRAME = "#b4bdc7"
FRAME_FILLS = ("#f8fafc", "#ffffff")
"""Nested frames alternate."""

_MARKS = {
    "fault": Colours("#ffb8b8", "#c00d0d"),
    "removed": Colours("#ffd9d9", "#c93232"),
    "added": Colours("#cdf0d3", "#23863a"),
    "changed": Colours("#ffe9a8", "#b57d00"),
    "fine": Colours("#e8f6ea", "#7ab585"),
}
HEAT = ("#fffdf2", "#ffeda8", "#fdc070", "#f88d68")


def family_colours(family: str) -> Colours:
    return FAMILIES.get(family, FAMILIES["extension"])


def heat_colours(heat: float) -> Colours:
    place = min(max(0.0, heat), 1.0) * (len(HEAT) - 1)
    index = min(int(place), len(HEAT) - 2)
    return Colours(_mix(HEAT[index], HEAT[index + 1], place - index), _mix("#c9c2a6", "#b5401b", place / 3))


def mark_colours(mark: Mark) -> Colours:
    return heat_colours(mark.heat) if mark.kind == "heat" else _MARKS[mark.kind]


def _mix(a: str, b: str, share: float) -> str:
    channels = zip(bytes.fromhex(a[1:]), bytes.fromhex(b[1:]), strict=True)
    return "#" + bytes(round(x + (y - x) * share) for x, y in channels).hex()
