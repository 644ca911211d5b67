"""Runs two models, or one in two engines, and finds the first tensor on which they disagree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mir import ops, registry
from mir.analysis.agreement import QUANTIZATION_TOLERANCE, Judge, as_array
from mir.analysis.comparison import Comparison
from mir.analysis.pairing import Pair, Pairing
from mir.analysis.recording import Recording, data_values, has_nan, new_recording, watch
from mir.analysis.shared_inputs import pair_inputs, shared_feeds
from mir.api import PathLike, compile, load
from mir.core.errors import MirError, located
from mir.core.graph import Graph
from mir.core.progress import progress
from mir.core.types import Array, is_float
from mir.core.value import Value


@dataclass(frozen=True)
class Model:
    graph: Graph
    path: Path | None = None
    """Another engine reads the file itself, so that a fault of our importer shows too."""

    @classmethod
    def of(cls, model: Model | Graph | PathLike) -> Model:
        if isinstance(model, Model):
            return model
        return cls(model) if isinstance(model, Graph) else cls(load(model), Path(model))


def compare(
    a: Graph | PathLike,
    b: Graph | PathLike | None = None,
    *,
    against: str | None = None,
    feeds: Mapping[str, Array] | None = None,
    seed: int = 0,
    isolate: bool = False,
    tolerance: float | None = None,
) -> Comparison:
    """Compare `b` with the reference `a`, or our interpreter on `a` with the engine `against`.

    `feeds` are for `a`; inputs that they lack are made up from `seed`. With `isolate`, each op is fed the
    reference's tensors, so that only ops that are wrong themselves diverge.
    """
    second = None if b is None else Model.of(b)
    with trial(
        Model.of(a), second, against=against, feeds=feeds or {}, seed=seed, tolerance=tolerance
    ) as run:
        return run.compare(isolate=isolate)


class Trial:
    """A recorded run of the reference, and the subject that is held against it."""

    def __init__(
        self,
        reference: Graph,
        recording: Recording,
        subject: Graph,
        feeds: Mapping[str, Array],
        judge: Judge,
        titles: tuple[str, str],
    ) -> None:
        self.subject, self.feeds = subject, feeds
        self.pairing = Pairing(reference, recording, subject, judge, pair_inputs(reference, subject))
        self._reference, self._recording, self._titles = reference, recording, titles
        self._data = data_values(subject)
        self._judge = judge

    def compare(self, *, isolate: bool) -> Comparison:
        result = Comparison(self.subject, [], self._titles)
        if self._judge.rounds_differently:
            limit = QUANTIZATION_TOLERANCE if self._judge.tolerance is None else self._judge.tolerance
            result._notes.append(
                f"As the sides quantize differently, an error of {limit:.0%} of a tensor's length passes."
            )
        if source := next((value for value in self._recording if has_nan(self._recording[value])), None):
            result._first_nans[self._titles[0]] = _source_of(source)
        failure = self._run(result, self._pair)
        result._pairs = self.pairing.settled()
        if isolate:
            failure = self._isolate(result)
        if failure is not None:
            if result.agrees:
                raise failure
            result._problems.append(f"After that, the run failed: {failure}")
        else:
            self._check_outputs(result)
        result._pairs = [pair for pair in result._pairs if not _is_random(pair.subject)]
        return result

    def reference_tensor(self, pair: Pair) -> Array:
        return self._recording[pair.reference]

    def _pair(self, value: Value, array: Array) -> Array | None:
        pair = self.pairing.see(value, array)
        return self.pairing.reference_as_subject(pair) if pair and _is_random(value) else None

    def _isolate(self, result: Comparison) -> MirError | None:
        earlier = {pair.subject: pair for pair in result._pairs}
        result._pairs = []

        def measure_and_replace(value: Value, array: Array) -> Array | None:
            if value not in earlier:
                return None
            pair = self.pairing.measure(
                value, array, earlier[value].reference, by_name=earlier[value].by_name, is_isolated=True
            )
            result._pairs.append(pair)
            return self.pairing.reference_as_subject(pair)

        return self._run(result, measure_and_replace)

    def _run(self, result: Comparison, see: Callable[[Value, Array], Array | None]) -> MirError | None:
        def see_data(value: Value, content: Any) -> Array | None:
            if value not in self._data:
                return None
            array = as_array(content)
            if self._titles[1] not in result._first_nans and has_nan(array):
                result._first_nans[self._titles[1]] = _source_of(value)
            return None if value.producer is None else see(value, array)

        try:
            with located(self._titles[1]):
                watch(self.subject, self.feeds, see_data)
        except MirError as error:
            return error
        return None

    def _check_outputs(self, result: Comparison) -> None:
        sides = (
            (self._reference, {pair.reference for pair in result._pairs}),
            (self.subject, {pair.subject for pair in result._pairs}),
        )
        lonely = [
            [v for v in graph.outputs if v not in paired and v.producer is not None]
            for graph, paired in sides
        ]
        # One model may be a part of the other. If each has outputs of its own, neither was checked in full.
        remarks = result._problems if all(lonely) else result._notes
        for title, outputs in zip(self._titles, lonely, strict=True):
            remarks += [
                f"Nothing matches the output '{value.name}' ({value.type}) of {title}." for value in outputs
            ]


@contextmanager
def trial(
    a: Model,
    b: Model | None,
    *,
    against: str | None,
    feeds: Mapping[str, Array],
    seed: int,
    tolerance: float | None,
) -> Iterator[Trial]:
    if (b is None) == (against is None):
        raise MirError("give either a second model, or an engine to compare against.")
    subject = (b or a).graph
    reference_feeds, subject_feeds = shared_feeds(a.graph, subject, feeds, seed)
    titles = (against, "mir's interpreter") if against is not None else ("A", "B")
    with new_recording() as recording, progress("Comparing"):
        if against is None:
            with located(a.path or titles[0]):
                _record_interpreter(a.graph, reference_feeds, recording)
        else:
            _record_engine(against, a, reference_feeds, recording)
        yield Trial(
            a.graph, recording, subject, subject_feeds, _judge(a.graph, subject, against, tolerance), titles
        )


def _record_interpreter(graph: Graph, feeds: Mapping[str, Array], recording: Recording) -> None:
    data = data_values(graph)
    watch(
        graph, feeds, lambda value, content: recording.__setitem__(value, content) if value in data else None
    )


def _record_engine(engine: str, model: Model, feeds: Mapping[str, Array], recording: Recording) -> None:
    graph, data = model.graph, data_values(model.graph)
    names = [v.name for op in graph.operations for v in op.outputs if v in data and v.is_named]
    if (oracle := registry.find("oracles", engine)) is not None:
        results = oracle(graph, model.path, feeds, names)
    elif engine in registry.names("executors"):
        results = compile(graph, engine)(feeds, names).items()
    else:
        known = ", ".join(registry.names("oracles") + registry.names("executors"))
        raise MirError(f"there is no engine '{engine}'. Use one of: {known}.")
    for name, content in results:
        recording[graph.value(name)] = content


def _judge(reference: Graph, subject: Graph, engine: str | None, tolerance: float | None) -> Judge:
    theirs, ours = _arithmetic(reference), _arithmetic(subject)
    # ONNX leaves ties and the precision before a Quantize open, so two engines can round apart.
    rounds_differently = (
        theirs != ours
        or (engine is not None and ours == "quantize ops")
        or (engine == "onnxruntime" and ours != "float")
    )
    dtypes = {value.dtype for graph in (reference, subject) for op in graph.walk() for value in op.outputs}
    has_narrow_floats = any(dtype is not None and is_float(dtype) and dtype.itemsize < 4 for dtype in dtypes)
    return Judge(tolerance, rounds_differently, has_narrow_floats)


def _arithmetic(graph: Graph) -> str:
    if any(value.quantization is not None for op in graph.walk() for value in op.outputs):
        return "quantized types"
    quantizers = (ops.LinearQuantization, ops.DynamicQuantize)
    return "quantize ops" if any(isinstance(op, quantizers) for op in graph.walk()) else "float"


def _is_random(value: Value) -> bool:
    """Both sides go on with the reference's draw."""
    return isinstance(value.producer, ops.Random)


def _source_of(value: Value) -> str:
    return f"the input '{value.name}'" if value.producer is None else value.producer.label
