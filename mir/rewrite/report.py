"""What a run of the driver did, and did not."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from mir.base.errors import printable


class Refusal(NamedTuple):
    rule: str
    op: str
    reason: str


@dataclass
class Report:
    fired: Counter[str] = field(default_factory=Counter)
    """How often each rule fired, by name."""
    declined: list[Refusal] = field(default_factory=list)
    """The reasons that rules gave for leaving ops of the final graph alone."""

    @property
    def changed(self) -> bool:
        return bool(self.fired)

    def __str__(self) -> str:
        lines = [f"{name}: fired {count}x" for name, count in self.fired.most_common()]
        places: dict[tuple[str, str], list[str]] = {}
        for name, op, reason in self.declined:
            places.setdefault((name, reason), []).append(op)
        for (name, reason), labels in places.items():
            others = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
            lines.append(f"{name}: not at {labels[0]}{others}: {reason}")
        return "\n".join(map(printable, lines)) or "no rule fired"
