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
from mir.analysis.outputs import check_outputs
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
        self._inputs = pair_inputs(reference, subject)
        self.pairing = Pairing(reference, recording, subject, judge, self._inputs)
        self._reference, self._recording, self._judge, self._titles = reference, recording, judge, titles
        self._first_nans: dict[str, str] = {}
        if source := next((value for value in recording if has_nan(recording[value])), None):
            self._first_nans[titles[0]] = _source_of(source)

    def compare(self, *, isolate: bool) -> Comparison:
        failure = self._run(self._pair)
        pairs = self.pairing.settled()
        if isolate:
            pairs, failure = self._isolate(pairs)
        if failure is None:
            problems, notes = check_outputs(self._reference, self.subject, self._inputs, pairs, self._titles)
        elif all(pair.agrees or _is_random(pair.subject) for pair in pairs):
            raise failure
        else:
            problems, notes = [f"After that, the run failed: {failure}"], []
        if is_coarse := self._judge.rounds_differently:
            limit = QUANTIZATION_TOLERANCE if self._judge.tolerance is None else self._judge.tolerance
            notes.append(
                f"As the sides quantize differently, an error of {100 * limit:g}% of a tensor's length passes."
            )
        pairs = [pair for pair in pairs if not _is_random(pair.subject)]
        return Comparison(self.subject, pairs, self._titles, self._first_nans, problems, notes, is_coarse)

    def reference_tensor(self, pair: Pair) -> Array:
        return self._recording[pair.reference]

    def _pair(self, value: Value, array: Array) -> Array | None:
        pair = self.pairing.see(value, array)
        follows_reference = pair is not None and (pair.has_ties or _is_random(value))
        return self.pairing.reference_as_subject(pair) if pair and follows_reference else None

    def _isolate(self, pairs: list[Pair]) -> tuple[list[Pair], MirError | None]:
        """Run again, going on from each pair with the reference's tensor."""
        earlier = {pair.subject: pair for pair in pairs}
        isolated: list[Pair] = []

        def measure_and_replace(value: Value, array: Array) -> Array | None:
            if value not in earlier:
                return None
            isolated.append(self.pairing.measure_again(earlier[value], array))
            return self.pairing.reference_as_subject(isolated[-1])

        return isolated, self._run(measure_and_replace)

    def _run(self, see: Callable[[Value, Array], Array | None]) -> MirError | None:
        """Show `see` the subject's results. A failure is returned, as an earlier difference may explain it."""
        data, title = data_values(self.subject), self._titles[1]

        def see_data(value: Value, content: Any) -> Array | None:
            if value not in data:
                return None
            array = as_array(content)
            if title not in self._first_nans and has_nan(array):
                self._first_nans[title] = _source_of(value)
            return None if value.producer is None else see(value, array)

        try:
            with located(title):
                watch(self.subject, self.feeds, see_data)
        except MirError as error:
            return error
        return None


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

    def keep(value: Value, content: Any) -> None:
        if value in data:
            recording[value] = content

    watch(graph, feeds, keep)


def _record_engine(engine: str, model: Model, feeds: Mapping[str, Array], recording: Recording) -> None:
    graph, data = model.graph, data_values(model.graph)
    names = [
        v.name for op in graph.operations for v in op.outputs if v in data and (v.is_named or v.is_output)
    ]
    if (oracle := registry.find("oracles", engine)) is not None:
        results = oracle(graph, model.path, feeds, names)
    elif engine in registry.names("executors"):
        # Asking for inner tensors undoes fusions, so the outputs come from a run as its users make it.
        executor = compile(graph, engine)
        results = (executor(feeds, names) | executor(feeds)).items()
    else:
        known = ", ".join(registry.names("oracles") + registry.names("executors"))
        raise MirError(f"there is no engine '{engine}'. Use one of: {known}.")
    for name, content in results:
        recording[graph.value(name)] = content


def _judge(reference: Graph, subject: Graph, engine: str | None, tolerance: float | None) -> Judge:
    theirs, ours = _arithmetic(reference), _arithmetic(subject)
    # ONNX has no integer kernels like TFLite's, so an export rounds in its own way.
    rounds_differently = theirs != ours or (engine == "onnxruntime" and ours == "quantized types")
    return Judge(tolerance, rounds_differently, _has_narrow_floats(reference, subject))


def _has_narrow_floats(a: Graph, b: Graph) -> bool:
    """Weights that both sides only store in a narrow type bring no error."""
    narrow = [
        [
            v
            for op in graph.walk()
            for v in op.outputs
            if v.dtype is not None and is_float(v.dtype) and v.dtype.itemsize < 4
        ]
        for graph in (a, b)
    ]
    theirs, ours = ({value.dtype for value in side} for side in narrow)
    return theirs != ours or any(not isinstance(v.producer, ops.Constant) for side in narrow for v in side)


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
