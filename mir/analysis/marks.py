"""What an analysis wants a picture to show about an op: `mir.save(graph, "x.svg", marks={op: Mark(...)})`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

MarkKind = Literal["fault", "removed", "added", "changed", "heat", "fine"]
"""The most urgent comes first. A folded box takes the colour of the most urgent mark inside it."""


@dataclass(frozen=True)
class Mark:
    """The viewer opens on the first pinned mark: a fault, else the first change, else the hottest."""

    kind: MarkKind
    note: str = ""
    """Shown inside the node, a row for each line."""
    heat: float = 0.0
    """Where a `heat` mark lies on its scale of colours, from 0 to 1."""
    pinned: bool = True
    """Whether the boxes around the op stay open. Turn it off for a tint that most ops get."""
    legend: str = ""
    """What its colour means. By default, the kind."""
    counterparts: Mapping[Any, Any] = field(default_factory=dict, compare=False)
    """A `removed` op belongs to another graph. This maps that graph's tensors and ops to the drawn one's."""
