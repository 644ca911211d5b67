"""Compares each op of a converted model with the source's, and measures the error of the outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from mir.base.errors import MirError, shortened
from mir.core.types import Array
from mir.debug.compare.inputs import SubjectError
from mir.debug.compare.measure import Pair
from mir.debug.compare.report import Comparison, Findings
from mir.debug.compare.run import Model, Request
from mir.debug.compare.subject import SubjectRun
from mir.debug.verify.amplification import is_amplified_rounding
from mir.graph.graph import Graph

_SAMPLES, _BYTES_OF_SAMPLES = 4, 1 << 22
"""A small model gets several made-up inputs, as long as their tensors take no more than this in all."""


class WrongFileError(MirError):
    """The file does not compute what its source does."""

    def __init__(self, report: str, tensor: str | None = None) -> None:
        super().__init__(report)
        self.tensor = tensor
        """The name of the source's first tensor that diverges."""


class UnverifiableError(MirError):
    """The check cannot run. The message says why."""


@dataclass
class Measurement:
    """The errors of the outputs, over all the inputs that were tried."""

    outputs: list[Pair] = field(default_factory=list)
    runs: int = 0
    has_state: bool = False
    caveat: str = ""

    def summary(self, *, is_made_up: bool) -> str:
        kind, noun = "made-up" if is_made_up else "given", "step" if self.has_state else "input"
        caveat = self.caveat and f", {self.caveat},"
        start = f"verified{caveat} on {self.runs} {kind} {noun}{'s' * (self.runs != 1)}"
        worst = max(self.outputs, key=lambda pair: pair.distance.relative, default=None)
        if worst is None or worst.distance.absolute == 0:
            return f"{start}: the outputs are equal"
        is_plain = all(pair.agrees for pair in self.outputs)
        cause = "" if is_plain else ", which is rounding that the model amplifies: each op agrees on its own"
        return f"{start}: {describe_error(worst)}{cause}"


def describe_error(pair: Pair) -> str:
    gap, name = pair.distance, shortened(pair.reference.name)
    if pair.layout is None:
        return f"'{name}' has the shape {pair.shapes[1]}, not {pair.shapes[0]}"
    if math.isinf(gap.absolute):
        return f"'{name}' has NaNs or infinities in other places"
    if quantization := pair.reference.quantization or pair.subject.quantization:
        steps = gap.absolute / max(quantization.scale)
        unit = "step" if round(steps, 2) == 1 else "steps"
        return f"the largest error is {steps:.3g} {unit} ({gap.absolute:.2g}) in '{name}'"
    return f"the largest error is {gap.absolute:.2g} (relative {gap.relative:.2g}) in '{name}'"


def verify_graph(
    source: Graph, subject: Graph, feeds: Mapping[str, Array], seed: int, title: str
) -> Measurement:
    request = Request(Model(source), Model(subject), feeds=feeds, seed=seed, titles=("the source", title))
    return verify_ops(request)


def verify_ops(request: Request) -> Measurement:
    """Compares each op of the subject with the reference's, on the reference's operands."""
    source = request.reference.graph
    measurement = Measurement(has_state=bool(source.states))
    is_made_up = len(request.feeds) < len(source.inputs)
    count = request.steps or (None if source.states or not is_made_up else _SAMPLES)
    least = 2 if source.input_symbols() else 1  # The second has other sizes.
    with closing(replace(request, steps=count, is_conversion=True).each_step(isolate=True)) as steps:
        for subject_run, findings in _until_the_source_fails(steps):
            _check(subject_run, findings)
            measurement.outputs += findings.outputs
            measurement.runs += 1
            size = subject_run.recorded.recording.size * (measurement.runs + 1)
            if count != request.steps and measurement.runs >= least and size > _BYTES_OF_SAMPLES:
                break
    return measurement


def _until_the_source_fails(
    steps: Iterator[tuple[SubjectRun, Findings]],
) -> Iterator[tuple[SubjectRun, Findings]]:
    """The source's failure on made-up inputs proves nothing. The subject's, on the same, is a fault."""
    has_run = False
    try:
        for subject_run, findings in steps:
            useless = next((note for note in findings.notes if note.blames_inputs), None)
            if useless is not None and findings.fault is None:
                raise UnverifiableError(useless.text)
            yield subject_run, findings
            has_run = True
    except SubjectError as error:
        raise WrongFileError(f"It does not run as the source does: {error}") from error
    except MirError as error:
        if not has_run:
            raise UnverifiableError(str(error)) from error


def _check(subject_run: SubjectRun, findings: Findings) -> None:
    while (fault := findings.fault) and is_amplified_rounding(subject_run, fault, findings.suspects[0]):
        pairs = [replace(pair, agrees=True) if pair is fault else pair for pair in findings.pairs]
        findings = replace(findings, pairs=pairs)
    if not findings.agrees:
        report = "\n".join([str(Comparison(findings)), *_effect(findings.outputs)])
        raise WrongFileError(report, fault.reference.name if fault else None)


def _effect(outputs: Sequence[Pair]) -> list[str]:
    worst = max(outputs, key=lambda pair: pair.distance.relative, default=None)
    return [] if worst is None else [f"Among the outputs, {describe_error(worst)}."]
