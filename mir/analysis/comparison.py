"""What a comparison found, as data, as text and as a picture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from mir.analysis.alignment import align
from mir.analysis.describing import attribute_changes, describe, weight_changes
from mir.analysis.marks import Mark
from mir.analysis.pairing import Pair
from mir.analysis.recording import data_values
from mir.api import PathLike, save
from mir.core.errors import shortened
from mir.core.graph import Graph
from mir.core.operation import Operation
from mir.core.value import Value
from mir.text.literals import harmless

_OPS_SHOWN = 6


@dataclass(frozen=True)
class TensorComparison:
    """One tensor of the second model beside its partner in the first."""

    name: str
    reference_name: str
    op: str
    agrees: bool
    absolute_error: float
    relative_error: float
    """The largest error, over the largest magnitude in the reference's tensor."""
    cosine: float

    @classmethod
    def _of(cls, pair: Pair) -> TensorComparison:
        op, gap = pair.subject.producer, pair.distance
        label = "input" if op is None else op.label
        return cls(
            pair.subject.name, pair.reference.name, label, pair.agrees, gap.absolute, gap.relative, gap.cosine
        )


@dataclass
class Comparison:
    _subject: Graph
    _pairs: list[Pair]
    _titles: tuple[str, str]
    """Of the reference and of the subject."""
    _first_nans: dict[str, str]
    _problems: list[str]
    """Differences that belong to no pair of tensors."""
    _notes: list[str]
    _is_coarse: bool
    """Whether errors as large as those of quantization pass."""

    @property
    def agrees(self) -> bool:
        return self._first_pair is None and not self._problems

    @property
    def tensors(self) -> list[TensorComparison]:
        """Every pair, in execution order."""
        return list(map(TensorComparison._of, self._pairs))

    @property
    def first(self) -> TensorComparison | None:
        """The first tensor that diverges."""
        return None if self._first_pair is None else TensorComparison._of(self._first_pair)

    def to_json(self) -> dict[str, Any]:
        def row(tensor: TensorComparison) -> dict[str, Any]:
            return {
                key: None if value in (math.inf, -math.inf) else value for key, value in vars(tensor).items()
            }

        first = None
        if self._first_pair is not None:
            theirs, ours = self._suspects(self._first_pair)
            first = row(TensorComparison._of(self._first_pair)) | {
                "ops": list(map(describe, ours)),
                "reference_ops": list(map(describe, theirs)),
                "causes": self._causes(theirs, ours),
            }
        return {
            "agrees": self.agrees,
            "first": first,
            "first_nan": self._first_nans,
            "notes": self._problems + self._notes,
            "tensors": list(map(row, self.tensors)),
        }

    def save_picture(self, path: PathLike) -> None:
        """Draw the second model, coloured by error."""
        marks: dict[Operation, Mark] = {}
        first = self._first_pair
        for pair in sorted(self._pairs, key=lambda pair: (pair is first, not pair.agrees)):
            if (op := pair.subject.producer) is not None:
                error = pair.distance.relative
                heat = min(max(math.log10(error or 1e-9) / 4 + 1, 0), 1)  # from 1e-4 to 1
                if pair is first:
                    marks[op] = Mark("fault", f"first to diverge\nerror {error:.2g}")
                elif pair.agrees:
                    marks[op] = Mark("fine", pinned=False)
                else:
                    marks[op] = Mark("heat", f"error {error:.2g}", heat, pinned=False)
        save(self._subject, path, marks=marks, title=self._headline())

    def __str__(self) -> str:
        lines = [self._headline()]
        if (pair := self._first_pair) is not None:
            lines += ["", *self._details(pair)]
        nans = [
            f"The first NaN in {title} comes from {source}." for title, source in self._first_nans.items()
        ]
        if remarks := self._problems + nans + self._notes:
            lines += ["", *remarks]
        return "\n".join(map(harmless, lines))

    def __repr__(self) -> str:
        return f"<Comparison: {harmless(self._headline())}>"

    @property
    def _first_pair(self) -> Pair | None:
        return next((pair for pair in self._pairs if not pair.agrees), None)

    def _headline(self) -> str:
        if (first := self.first) is not None:
            return f"The first tensor to diverge is '{shortened(first.name)}', from {first.op}."
        worst = max((pair.distance.relative for pair in self._pairs), default=0)
        all_is_well = "No difference beyond quantization:" if self._is_coarse else "No difference:"
        verdict = "The models differ, though" if self._problems else all_is_well
        return f"{verdict} all {len(self._pairs)} paired tensors agree, to a relative error of {worst:.2g}."

    def _details(self, pair: Pair) -> list[str]:
        lines = []
        sides = self._suspects(pair)
        for title, value, shape, operations in zip(
            self._titles, (pair.reference, pair.subject), pair.shapes, sides, strict=True
        ):
            lines.append(f"  {title}: '{value.name}' {value.dtype}{list(shape)}")
            lines += [f"    {describe(op)}" for op in operations]
        gap = pair.distance
        lines.append("")
        if pair.layout is None:
            lines.append("  Their shapes differ.")
        elif math.isinf(gap.absolute):
            lines.append("  Their NaNs or infinities are in different places.")
        else:
            lines.append(
                f"  largest error {gap.absolute:.3g}, relative {gap.relative:.3g}, cosine {gap.cosine:.6f}"
            )
        return lines + [f"  {cause}" for cause in self._causes(*sides)]

    def _causes(self, theirs: list[Operation], ours: list[Operation]) -> list[str]:
        """How the suspects differ."""
        matches = align(theirs, ours)
        causes = [f"only in {self._titles[0]}: {op.label}" for op in theirs if op not in matches.values()]
        for op in ours:
            if op not in matches:
                causes.append(f"only in {self._titles[1]}: {op.label}")
                continue
            changes = attribute_changes(matches[op], op) + weight_changes(matches[op], op)
            causes += [change if len(ours) == 1 else f"{op.label}: {change}" for change in changes]
        return causes

    def _suspects(self, pair: Pair) -> tuple[list[Operation], list[Operation]]:
        """On each side, the last ops between the tensors that agree and this one."""
        agreeing = [each for each in self._pairs if each.agrees]
        return (
            ops_since({each.reference for each in agreeing}, pair.reference)[-_OPS_SHOWN:],
            ops_since({each.subject for each in agreeing}, pair.subject)[-_OPS_SHOWN:],
        )


def ops_since(known: set[Value], value: Value) -> list[Operation]:
    """The ops that lead from known tensors to `value`, without those that only prepare weights or sizes."""
    data = data_values(value.graph)
    found: set[Operation] = set()
    pending = [value]
    while pending:
        if (op := pending.pop().producer) is not None and op not in found:
            found.add(op)
            pending += [operand for operand in op.inputs if operand in data and operand not in known]
    return [op for op in value.graph.operations if op in found]
