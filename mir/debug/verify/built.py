"""Checks a file that has to be built, such as C, and so shows nothing but its outputs."""

from __future__ import annotations

import bisect
import functools
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mir.analysis.distance import distance
from mir.analysis.extract import ancestors, extract
from mir.base.errors import MirError
from mir.core.types import Array
from mir.debug.compare.inputs import Feeds, SharedInputs, Side
from mir.debug.compare.measure import Pair, Reference, real_numbers
from mir.debug.compare.record import data_values, new_recording
from mir.debug.compare.run import Model, Request
from mir.debug.compare.tolerance import Drift, Tolerances
from mir.debug.verify.amplification import DRAWS, is_explained, noise_hook
from mir.debug.verify.by_op import Measurement, UnverifiableError, WrongFileError, describe_error, verify_ops
from mir.graph.graph import Graph
from mir.graph.save import save
from mir.runtime.executor import Hook
from mir.runtime.run import compile
from mir.runtime.runner import BuiltModel, Runner, UnavailableError

_SAMPLES, _STEPS = 2, 40
"""A wrong state shows only once it reaches an output, and wake-word models remember over 20 frames."""

Build = Callable[[Graph], BuiltModel]


def verify_built(
    source: Graph,
    written: Graph,
    path: Path,
    options: Mapping[str, Any],
    runner: Runner,
    feeds: Mapping[str, Array],
    seed: int,
) -> Measurement:
    """`written` was saved to `path` with the writer's `options`, and agrees with `source` op by op."""
    shared, is_made_up = SharedInputs(written, written), len(feeds) < len(written.inputs)
    try:
        count = None if not is_made_up else _STEPS if shared.has_state else _SAMPLES
        steps = [step for step, _ in shared.steps(feeds, seed, count)]
        expected = _interpret(written, steps)
    except MirError as error:
        raise UnverifiableError(str(error)) from error
    try:
        actual = runner(path, written)(steps)
    except UnavailableError as error:
        raise UnverifiableError(str(error)) from error
    except MirError as error:
        raise WrongFileError(str(error)) from error

    with ExitStack() as folders:

        def build(graph: Graph) -> BuiltModel:
            probe = Path(folders.enter_context(tempfile.TemporaryDirectory()), f"probe{path.suffix}")
            save(graph, probe, **{name: value for name, value in options.items() if name != "self_test"})
            return runner(probe, graph)

        probed = _check_each_op(written, build, feeds, seed, len(steps))
        wrong = [pair for pair in _measure(written, actual, expected) if not pair.agrees]
        # Outputs that equal those of a build whose every op is right have only drifted by rounding.
        matches_probe = len(probed) == len(steps) and all(p.agrees for p in _measure(written, actual, probed))
        if wrong and not matches_probe and not _is_rounding(written, steps, actual, expected):
            worst = max(wrong, key=lambda pair: pair.distance.relative)
            raise WrongFileError(
                f"Among the outputs, {describe_error(worst)}.\n{_culprit(written, build, steps)}"
            )
    outputs = _measure(written, actual, expected if written is source else _interpret(source, steps))
    return Measurement(outputs, len(steps), shared.has_state)


def _check_each_op(
    graph: Graph, build: Build, feeds: Mapping[str, Array], seed: int, count: int
) -> list[Feeds]:
    """Compares each op with the interpreter's, in a build that returns every tensor.

    Returns that build's outputs for each step, or none if there can be no such build.
    """
    outputs: list[Feeds] = []

    @functools.cache
    def built(exposed: Graph, names: tuple[str, ...]) -> BuiltModel:
        probe = exposed.copy()
        for value in map(probe.value, names):
            if not value.is_output and value.shape is not None and not value.type.containers:
                probe.output(value)
        return build(probe)

    def oracle(
        exposed: Graph, path: Path | None, steps: Sequence[Mapping[str, Array]], names: Sequence[str]
    ) -> Iterable[tuple[str, Any]]:
        (results,) = built(exposed, tuple(names))([dict(steps[-1])])
        outputs.append({value.name: results[value.name] for value in graph.outputs})
        return results.items()

    try:
        verify_ops(Request(Model(graph), None, "the file", feeds, seed, steps=count, oracle=oracle))
    except UnverifiableError:  # Some tensors exist only inside a fused kernel, and cannot be returned.
        return []
    return outputs


def _culprit(graph: Graph, build: Build, steps: Sequence[Feeds]) -> str:
    """Names the op at which builds of the model's first ops begin to be wrong. They keep their fusions."""
    live = data_values(graph) & ancestors(graph.outputs, set())
    values = [result for op in graph.operations for result in op.outputs if result in live]

    def is_wrong(index: int) -> bool:
        part = extract(graph, outputs=[values[index].name])
        fed = [{value.name: step[value.name] for value in part.inputs} for step in steps]
        try:
            actual, expected = build(part)(fed), _interpret(part, fed)
        except MirError:
            return False
        agrees = all(pair.agrees for pair in _measure(part, actual, expected))
        return not (agrees or _is_rounding(part, fed, actual, expected))

    first = bisect.bisect_left(range(len(values)), True, key=is_wrong)
    if first == len(values) or (op := values[first].producer) is None:
        return "No part of the model is wrong when it is built on its own."
    return f"The first tensor to diverge is '{values[first].name}', from {op.label}."


def _interpret(graph: Graph, steps: Sequence[Feeds], hook: Hook | None = None) -> list[Feeds]:
    side, outputs = Side.of(graph), []
    executor, state = compile(side.graph, "interpreter"), side.initial_state(steps[0])
    for feeds in steps:
        results = executor.run(feeds | state, hook=hook)
        state = {name: results[update] for name, update in side.updates.items()}
        outputs.append({value.name: results[value.name] for value in graph.outputs})
    return outputs


def _measure(graph: Graph, actual: Sequence[Feeds], expected: Sequence[Feeds]) -> list[Pair]:
    tolerances, pairs = Tolerances(graph, graph, None, engine=None, is_conversion=True), []
    with new_recording() as recording:
        for ours, theirs in zip(actual, expected, strict=True):
            for value in graph.outputs:
                recording[value] = theirs[value.name]
                pairs.append(
                    Reference(recording, tolerances).measure(value, ours[value.name], value, Drift())
                )
    return pairs


def _is_rounding(
    graph: Graph, steps: Sequence[Feeds], actual: Sequence[Feeds], expected: Sequence[Feeds]
) -> bool:
    """Whether noise in every op moves each output about as far as the file's is off."""
    hook = noise_hook(np.random.default_rng(0))
    noisy = [_interpret(graph, steps, hook) for _ in range(DRAWS)]
    for value in graph.outputs:
        ours, theirs, *moved = (
            np.concatenate([real_numbers(step[value.name], value.quantization).reshape(-1) for step in run])
            for run in (actual, expected, *noisy)
        )
        if not is_explained(distance(ours, theirs), [distance(each, theirs) for each in moved]):
            return False
    return True
