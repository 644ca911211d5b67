"""Shrinks a failing model to the few ops that show the fault, with their real inputs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mir import ops
from mir.analysis.extract import ancestors, cut
from mir.base.errors import MirError
from mir.base.files import PathLike
from mir.base.progress import progress
from mir.core.operation import Operation
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.debug.compare.record import Recording, data_values, new_recording, watch
from mir.debug.compare.report import Findings
from mir.debug.compare.run import Model, Request
from mir.debug.compare.subject import SubjectRun
from mir.graph.graph import Graph
from mir.graph.save import saving
from mir.runtime.array_files import write_arrays
from mir.runtime.samples import random_inputs

Test = Callable[[Graph, dict[str, Array]], bool]
_log = logging.getLogger("mir")


@dataclass(frozen=True, repr=False)
class Reduction:
    graph: Graph
    inputs: dict[str, Array]
    expected: dict[str, Array]
    """The reference's results in a comparison, and else the interpreter's."""

    def __repr__(self) -> str:
        return f"<Reduction to {self.graph!r}>"

    def save(self, path: PathLike) -> list[Path]:
        """Write the model, with NAME.inputs.npz and NAME.expected.npz beside it. Gives the three paths."""
        path = Path(path)
        paths = [path, path.with_suffix(".inputs.npz"), path.with_suffix(".expected.npz")]
        with saving(self.graph, path) as scratch:
            write_arrays(scratch.with_name(paths[1].name), self.inputs)
            write_arrays(scratch.with_name(paths[2].name), self.expected)
        return paths


def reduce(
    model: Graph | PathLike,
    fails: Test | None = None,
    *,
    reference: Graph | PathLike | None = None,
    against: str | None = None,
    feeds: Mapping[str, Array] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
) -> Reduction:
    """A minimal part of `model` for which `fails(graph, inputs)` is true, or which disagrees with a
    `reference` model or the engine `against`. `feeds` are for the reference, if there is one."""
    return reduce_model(
        Model.of(model),
        fails,
        None if reference is None else Model.of(reference),
        against,
        feeds or {},
        seed,
        tolerance,
    )


def reduce_model(
    model: Model,
    fails: Test | None,
    reference: Model | None,
    against: str | None,
    feeds: Mapping[str, Array],
    seed: int,
    tolerance: float | None,
) -> Reduction:
    if sum(choice is not None for choice in (fails, reference, against)) != 1:
        raise MirError("say how the model fails: give one of a test, a reference model or an engine.")
    if fails is not None:
        return _by_test(model.graph, random_inputs(model.graph, seed=seed, given=feeds), fails)
    a, b = (model, None) if reference is None else (reference, model)
    with Request(a, b, against, feeds, seed, tolerance).first_difference(isolate=True) as (
        subject_run,
        findings,
    ):
        return _by_comparison(subject_run, findings)


def _by_comparison(subject_run: SubjectRun, findings: Findings) -> Reduction:
    """The first op that is wrong when fed the reference's tensors, with those as its inputs."""
    if (fault := findings.fault) is None:
        raise MirError(
            "no op diverges on these inputs when it is fed the reference's, so there is nothing to reduce."
        )
    pairs = {pair.subject: pair for pair in findings.pairs if pair.agrees}
    with new_recording() as recording:

        def keep(value: Value, content: Any) -> Array | None:
            replacement = subject_run.recorded.expected(pairs[value]) if value in pairs else None
            recording[value] = content if replacement is None else replacement
            return replacement

        _record(subject_run.subject, subject_run.feeds, keep)
        graph, inputs = _part(subject_run.subject, findings.suspects[1], recording, [fault.subject])
    if (expected := subject_run.recorded.expected(fault)) is None:
        expected = subject_run.recorded.recording[fault.reference]
    return Reduction(graph, inputs, {fault.subject.name: expected})


def _by_test(graph: Graph, feeds: Mapping[str, Array], fails: Test) -> Reduction:
    """Delta debugging: drop ever shorter runs of ops, for as long as the rest still fails."""
    writes = [op.output for op in graph.operations if op.has_effect]
    data = data_values(graph) & ancestors([*graph.outputs, *writes], set())
    kept = [
        op for op in graph.operations if not isinstance(op, ops.Constant) and data.intersection(op.outputs)
    ]
    with new_recording() as recording, progress("Reducing: parts tried") as task:
        _record(graph, feeds, recording.__setitem__)

        def still_fails(operations: Sequence[Operation]) -> bool:
            task.done += 1
            try:
                part = _part(graph, operations, recording)
            except _CannotCutError:
                return False
            return fails(*part)

        if not still_fails(kept):
            raise MirError("the whole model passes the test, so there is nothing to reduce.")
        length = len(kept) // 2
        while length:
            count, start = len(kept), 0
            while start < len(kept):
                rest = kept[:start] + kept[start + length :]
                if rest and still_fails(rest):
                    kept = rest
                    _log.info("still failing, with ops left: %d", len(kept))
                else:
                    start += length
            if length > 1 or len(kept) == count:  # single ops are tried until none can go
                length //= 2
        part, inputs = _part(graph, kept, recording)
        return Reduction(
            part,
            inputs,
            {
                v.name: recording[graph.value(v.name)]
                for v in part.outputs
                if graph.value(v.name) in recording
            },
        )


class _CannotCutError(MirError):
    pass


def _record(graph: Graph, feeds: Mapping[str, Array], keep: Callable[[Value, Any], Any]) -> None:
    """As far as the run gets: its failure may be the very fault."""

    def keep_unless_weight(value: Value, content: Any) -> Any:
        return None if isinstance(value.producer, ops.Constant) else keep(value, content)

    try:
        watch(graph, feeds, keep_unless_weight)
    except MirError as error:
        _log.info("the model does not run to its end: %s", error)


def _part(
    graph: Graph, operations: Sequence[Operation], recording: Recording, outputs: Sequence[Value] = ()
) -> tuple[Graph, dict[str, Array]]:
    """The ops as a model of fixed shapes. Sizes that other ops computed become constants."""
    data, chosen = data_values(graph), set(operations)
    operands = dict.fromkeys(
        operand for op in operations for operand in op.inputs if operand.producer not in chosen
    )
    varying = _descendants(graph, graph.inputs)
    sizes = [value for value in operands if value not in data and value in varying]
    given = [value for value in operands if value in data and not isinstance(value.producer, ops.Constant)]
    for value in given + sizes:
        if value not in recording or value.type.containers:
            raise _CannotCutError(f"the model cannot be cut at '{value.name}', which is {value.type}.")
    arrays = {value: recording[value] for value in given + sizes}
    outputs = outputs or [
        result
        for op in operations
        for result in op.outputs
        if result.is_output
        or (result.uses and not any(user in chosen and not user.has_effect for user, _ in result.uses))
    ]
    if not outputs:
        raise _CannotCutError("the ops give no output.")
    types = {
        value: TensorType(array.dtype, array.shape, value.quantization) for value, array in arrays.items()
    }
    part = cut(
        graph,
        {value: types[value] for value in given},
        outputs,
        {value: arrays[value] for value in sizes},
        [op for op in operations if op.has_effect],
    )
    return part, {value.name: arrays[value] for value in given}


def _descendants(graph: Graph, values: Sequence[Value]) -> set[Value]:
    found = set(values)
    for op in graph.operations:
        if not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found
