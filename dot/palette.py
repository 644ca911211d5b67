"""Colours. Fills are pale enough for dark text and for print; the strokes carry the hue."""

from __future__ import annotations

from typing import NamedTuple

from mir.analysis.marks import Mark

TEXT = "#1f2933"
FAINT_TEXT = "#5f6b7a"
EDGE = "#7b8794"
_DARK_PAPER = "#161a20"  # as in viewer/style.css


class Colours(NamedTuple):
    fill: str
    stroke: str
    dark: tuple[str, str] | None = None
    """Both again, for a dark page, where they do not follow from the stroke."""

    def in_both_schemes(self) -> tuple[str, ...]:
        derived = _mix(_DARK_PAPER, self.stroke, 0.32), _mix(self.stroke, "#ffffff", 0.25)
        return self.fill, self.stroke, *(self.dark or derived)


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
    "integer": Colours("#f9e0f0", "#b8488e"),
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

UNMARKED = Colours("#fafbfc", "#b4bdc7", ("#191d23", "#434b57"))
FRAME = "#b4bdc7"
FRAME_FILLS = ("#f8fafc", "#ffffff")
"""Nested frames alternate."""

_MARKS = {
    "fault": Colours("#ffb8b8", "#c00d0d", ("#a31515", "#ff9c9c")),
    "removed": Colours("#ffd9d9", "#c93232"),
    "added": Colours("#cdf0d3", "#23863a"),
    "changed": Colours("#ffe9a8", "#b57d00"),
    "fine": Colours("#e8f6ea", "#7ab585", ("#1a2a20", "#3f6b4a")),
}
HEAT = ("#fffdf2", "#ffeda8", "#fdc070", "#f88d68")
_DARK_HEAT = ("#202225", "#433320", "#70401a", "#a8460f")  # On a dark page, more is brighter.


def family_colours(family: str) -> Colours:
    return FAMILIES.get(family, FAMILIES["extension"])


def heat_colours(heat: float) -> Colours:
    heat = min(max(0.0, heat), 1.0)
    dark = _along(_DARK_HEAT, heat), _mix("#55524a", "#ffb070", heat)
    return Colours(_along(HEAT, heat), _mix("#c9c2a6", "#b5401b", heat), dark)


def mark_colours(mark: Mark) -> Colours:
    return heat_colours(mark.heat) if mark.kind == "heat" else _MARKS[mark.kind]


def _along(stops: tuple[str, ...], share: float) -> str:
    place = share * (len(stops) - 1)
    index = min(int(place), len(stops) - 2)
    return _mix(stops[index], stops[index + 1], place - index)


def _mix(a: str, b: str, share: float) -> str:
    channels = zip(bytes.fromhex(a[1:]), bytes.fromhex(b[1:]), strict=True)
    return "#" + bytes(round(x + (y - x) * share) for x, y in channels).hex()


HEAT_SAMPLES = [heat_colours(step / 4) for step in range(5)]
"""For a legend."""
