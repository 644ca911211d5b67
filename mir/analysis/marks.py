"""What an analysis wants a picture to show about an op: `mir.save(graph, "x.svg", marks={op: Mark(...)})`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

MarkKind = Literal["fault", "removed", "added", "changed", "heat", "fine"]
"""The most urgent comes first. A folded box takes the colour of the most urgent mark inside it."""


@dataclass(frozen=True)
class Mark:
    kind: MarkKind
    note: str = ""
    """Shown inside the node, a row for each line."""
    heat: float = 0.0
    """Where a `heat` mark lies on its scale of colours, from 0 to 1."""
    pinned: bool = True
    """Whether the boxes around the op stay open. Turn it off for a tint that most ops get."""
