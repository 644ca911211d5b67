"""What a comparison found, as data, as text and as a picture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mir.analysis.marks import Mark
from mir.base.errors import printable, shortened
from mir.base.files import PathLike
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.alignment import changes_between
from mir.debug.compare.measure import Pair
from mir.debug.compare.record import data_values
from mir.debug.compare.verdict import Note
from mir.debug.describing import describe, located_label, module_of
from mir.graph.graph import Graph
from mir.graph.save import save

_LINES_SHOWN, _OPS_IN_HEADLINE = 10, 3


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
    rms_error: float
    """The RMS of the error, over that of the reference's tensor. It decides where only one is quantized."""
    module: str
    """The path of the module that holds the op, where the file names one."""

    @classmethod
    def _of(cls, pair: Pair) -> TensorComparison:
        op, gap = pair.subject.producer, pair.distance
        label = "input" if op is None else op.label
        return cls(
            pair.subject.name,
            pair.reference.name,
            label,
            pair.agrees,
            gap.absolute,
            gap.relative,
            gap.cosine,
            gap.rms,
            module_of(op) or module_of(pair.reference.producer),
        )


@dataclass(frozen=True)
class Findings:
    reference: Graph
    subject: Graph
    feeds: tuple[dict[str, Array], dict[str, Array]]
    pairs: list[Pair]
    titles: tuple[str, str]
    """Of the reference and of the subject."""
    first_nans: dict[str, str]
    notes: list[Note]
    outputs: list[Pair]
    """The outputs of a run in which the subject is given none of the reference's tensors."""
    step: int = 1
    steps: int = 1
    has_state: bool = False
    files: tuple[str, str] = ("", "")
    """Of the reference and of the subject. For a graph in memory, its name."""

    @property
    def agrees(self) -> bool:
        return self.fault is None and not any(note.counts for note in self.notes)

    @property
    def is_coarse(self) -> bool:
        return any(pair.tolerance.is_coarse for pair in self.pairs)

    @cached_property
    def fault(self) -> Pair | None:
        return next((pair for pair in self.pairs if not pair.agrees), None)

    @cached_property
    def suspects(self) -> tuple[list[Operation], list[Operation]]:
        """In the reference and in the subject, the ops between the tensors that agree and the fault."""
        if self.fault is None:
            return [], []
        later = self.pairs[self.pairs.index(self.fault) :]
        # In isolation, a Transpose after the fault agrees with the very tensor that the fault is paired with.
        repeats = {pair.subject for pair in later if pair.reference is self.fault.reference}
        agreeing = [pair for pair in self.pairs if pair.agrees and pair.subject not in repeats]
        return (
            _ops_since({self.fault.equals, *(pair.reference for pair in agreeing)}, self.fault.reference),
            _ops_since({pair.subject for pair in agreeing}, self.fault.subject),
        )

    def causes(self) -> list[str]:
        """How the suspects differ."""
        (theirs, ours), (a, b) = self.suspects, self.titles
        if self.fault is not None and self.fault.equals is not None:
            return [f"It equals '{self.fault.equals.name}' of {a}, which goes on from there."]
        if self.fault is not None and not theirs:
            return [f"{b} computes '{self.fault.reference.name}' of {a} too, and goes on from there."]
        overflow = [self.fault.overflow] if self.fault is not None and self.fault.overflow else []
        return overflow + changes_between(theirs, ours, self.titles)


class Comparison:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @property
    def agrees(self) -> bool:
        return self._findings.agrees

    @property
    def tensors(self) -> list[TensorComparison]:
        """Every pair, in execution order."""
        return list(map(TensorComparison._of, self._findings.pairs))

    @property
    def first(self) -> TensorComparison | None:
        """The first tensor that diverges."""
        return None if self._findings.fault is None else TensorComparison._of(self._findings.fault)

    def to_json(self) -> dict[str, Any]:
        def row(tensor: TensorComparison) -> dict[str, Any]:
            return {key: None if value == math.inf else value for key, value in vars(tensor).items()}

        found = self._findings
        theirs, ours = ([describe(op) for op in side] for side in found.suspects)
        details = {"ops": ours, "reference_ops": theirs, "causes": found.causes()}
        return {
            "agrees": self.agrees,
            "first": self.first and row(self.first) | details,
            "step": found.step,
            "first_nan": found.first_nans,
            "notes": [note.text for note in found.notes],
            "outputs": [row(TensorComparison._of(pair)) for pair in found.outputs],
            "tensors": list(map(row, self.tensors)),
        }

    def save_picture(self, path: PathLike) -> None:
        """Draw the second model, coloured by error."""
        marks: dict[Operation, Mark] = {}
        fault, causes = self._findings.fault, self._findings.causes()[:_OPS_IN_HEADLINE]
        for pair in sorted(self._findings.pairs, key=lambda pair: (pair is fault, not pair.agrees)):
            if (op := pair.subject.producer) is not None:
                error = pair.distance.relative
                heat = min(max(math.log10(error or 1e-9) / 4 + 1, 0), 1)  # from 1e-4 to 1
                if pair is fault:
                    note = "\n".join(["first to diverge", f"error {error:.2g}", *causes])
                    marks[op] = Mark("fault", note, legend="first to diverge")
                elif pair.agrees:
                    marks[op] = Mark("fine", pinned=False, legend="agrees")
                else:
                    marks[op] = Mark(
                        "heat", f"error {error:.2g}", heat, pinned=False, legend="relative error, 0.0001 to 1"
                    )
        files = [
            f"{title}: {file}" for title, file in zip(self._findings.titles, self._findings.files) if file
        ]
        title = "\n".join(map(printable, [self._headline(), *files]))
        save(self._findings.subject, path, marks=marks, title=title)

    def __str__(self) -> str:
        found, lines = self._findings, [self._headline()]
        if found.fault is not None:
            lines += ["", *self._details(found.fault)]
        nans = [f"The first NaN in {title} comes from {op}." for title, op in found.first_nans.items()]
        if notes := nans + [note.text for note in found.notes]:
            lines += ["", *notes]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Comparison: {printable(self._headline())}>"

    def _headline(self) -> str:
        found = self._findings
        if found.fault is not None:
            labels = list(map(located_label, found.suspects[1]))
            if len(labels) > _OPS_IN_HEADLINE:
                labels = [f"the {len(labels)} ops from {labels[0]} to {labels[-1]}"]
            name = shortened(found.fault.subject.name)
            start = f"In step {found.step} of {found.steps}, the" if found.has_state else "The"
            return f"{start} first tensor to diverge is '{name}', from {' then '.join(labels)}."
        if not self.agrees:
            return "No paired tensor diverges, but the outputs cannot be said to agree."
        gaps = [pair.distance for pair in found.pairs + found.outputs]
        worst = max((gap.rms if found.is_coarse else gap.relative for gap in gaps), default=0)
        metric = "relative RMS" if found.is_coarse else "relative"
        verdict = "No difference beyond quantization" if found.is_coarse else "No difference"
        verdict += f" in {found.steps} steps" if found.steps > 1 else ""
        return f"{verdict}: all {len(found.pairs)} paired tensors agree, to a {metric} error of {worst:.2g}."

    def _details(self, pair: Pair) -> list[str]:
        found, gap, lines = self._findings, pair.distance, []
        for title, value, shape, suspects in zip(
            found.titles, (pair.reference, pair.subject), pair.shapes, found.suspects, strict=True
        ):
            lines.append(f"  {title}: '{value.name}' {value.dtype}{list(shape)}")
            lines += [f"    {line}" for line in _abridged(list(map(describe, suspects)))]
        if pair.layout is None:
            size = "Their shapes differ."
        elif math.isinf(gap.absolute):
            size = "Their NaNs or infinities are in different places."
        else:
            size = f"largest error {gap.absolute:.3g}, "
            size += f"{pair.tolerance.describe(gap)}, cosine {gap.cosine:.6f}"
        return [*lines, "", *(f"  {line}" for line in (size, *_abridged(found.causes())))]


def _abridged(lines: list[str]) -> list[str]:
    if len(lines) <= _LINES_SHOWN:
        return lines
    return [*lines[: _LINES_SHOWN - 2], f"... {len(lines) - _LINES_SHOWN + 1} more", lines[-1]]


def _ops_since(known: set[Value | None], value: Value) -> list[Operation]:
    """The ops that lead from known tensors to `value`, without those that only prepare weights or sizes."""
    data = data_values(value.graph)
    found: set[Operation] = set()
    pending = [] if value in known else [value]
    while pending:
        if (op := pending.pop().producer) is not None and op not in found:
            found.add(op)
            pending += [operand for operand in op.inputs if operand in data and operand not in known]
    return [op for op in value.graph.operations if op in found]
