"""mir bench"""

import functools
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import click
import numpy as np

import mir
from mir.base.errors import MirError
from mir.cli.options import (
    Feeding,
    NumberRange,
    Reading,
    feeding_options,
    model_argument,
    reading_options,
    threads_option,
)
from mir.cli.tensors import cache_names, summed_up
from mir.cli.terminal import counted, echo, echo_json, heading, table
from mir.core.types import Array, TensorType
from mir.runtime.executor import Executor, Timing
from mir.runtime.sample_steps import sample_steps
from mir.runtime.stream import Stream

Result = TypeVar("Result")

_FEWEST_RUNS = 3
_MOST_TYPES_SHOWN = 4
_MOSTLY = 0.8


class _Unit(NamedTuple):
    name: str
    per_second: float
    decimals: int

    def number(self, seconds: float) -> str:
        return f"{seconds * self.per_second:.{self.decimals}f}"

    def named(self, seconds: float) -> str:
        return f"{self.number(seconds)} {self.name}"


@click.command("bench")
@model_argument
@feeding_options
@click.option("--backend", default="cpu", metavar="NAME", help="cpu or interpreter.", show_default=True)
@threads_option
@click.option(
    "--seconds",
    type=NumberRange(0, 3600),
    default=2.0,
    metavar="S",
    show_default=True,
    help="About how long to measure.",
)
@click.option(
    "--top", type=click.IntRange(min=0), default=10, metavar="N", show_default=True, help="Steps to list."
)
@click.option(
    "--stream",
    "step_count",
    type=click.IntRange(2, 100_000),
    metavar="N",
    help="Time N steps of a stream, which carries the state over.",
)
@click.option(
    "--state",
    "pairs",
    multiple=True,
    metavar="INPUT=OUTPUT",
    help="With --stream: an input and the output that feeds it.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every step, as JSON.")
@reading_options
def command(
    model: Path,
    backend: str,
    threads: int | None,
    seconds: float,
    top: int,
    step_count: int | None,
    pairs: tuple[str, ...],
    as_json: bool,
    feeding: Feeding,
    reading: Reading,
) -> None:
    """Time MODEL, in all and by op. Inputs that are not given are made up.

    Times are first deciles, which other load on the machine moves least.
    """
    graph = reading.load(model)
    if pairs and (step_count is None or not all("=" in pair for pair in pairs)):
        raise MirError("--state takes INPUT=OUTPUT, and goes with --stream N.")
    feeds = feeding.given(graph) if step_count else feeding.feeds(graph, always_fill=True)
    start = time.perf_counter()
    executor = mir.compile(graph, backend, threads=threads)
    compile_seconds = time.perf_counter() - start
    if step_count is None:
        measured = _time_calls(executor, feeds, seconds)
    else:
        state = {name: output for name, _, output in (pair.partition("=") for pair in pairs)}
        measured = _time_stream(executor.stream(state or None), step_count, feeding.seed or 0, feeds, seconds)
    times, steps, feeds, ends = measured
    decile, median = np.quantile(times, [0.1, 0.5]).tolist()

    if as_json:
        summary = {"backend": backend, "threads": executor.threads, "compile_seconds": compile_seconds}
        timing = {"runs": len(times), "seconds": decile, "median_seconds": median}
        timing |= zip(("first_step_seconds", "last_step_seconds"), ends)
        echo_json({**summary, **timing, "steps": [step._asdict() for step in steps]})
        return
    on_threads = f" on {counted(executor.threads, 'thread')}" if executor.threads else ""
    unit = _Unit("ms", 1e3, 3) if decile >= 1e-3 else _Unit("us", 1e6, 2)
    echo(f"{model}: {unit.named(decile)}{' a step' * bool(ends)} with the {backend} back end{on_threads}")
    echo(f"Median {unit.named(median)} over {counted(len(times), 'run')}; ready in {compile_seconds:.2f} s.")
    if ends:
        first, last = map(unit.named, ends)
        echo(
            f"The first of {step_count:,} steps takes {first}. The last, which is shown below, takes {last}."
        )
    in_steps = sum(step.seconds for step in steps)
    if in_steps < _MOSTLY * decile:
        echo(f"The steps below take {unit.named(in_steps)}. The rest is Python, around them.")
    heading("Inputs")
    types = ((name, TensorType(x.dtype, x.shape)) for name, x in feeds.items() if hasattr(x, "shape"))
    table(summed_up(types, cache_names(graph)))
    _print_steps(steps, top, unit)


class _Measured(NamedTuple):
    times: list[float]
    steps: list[Timing]
    inputs: dict[str, Array]
    """Of the call that `steps` profiles."""
    ends: tuple[float, ...] = ()
    """The times of a stream's first and last steps."""


def _time_calls(executor: Executor, feeds: dict[str, Array], seconds: float) -> _Measured:
    executor(feeds)
    times = _repeat(lambda: timeit.timeit(lambda: executor(feeds), number=1), seconds * 2 / 3)
    return _Measured(times, _typical(_repeat(lambda: executor.profile(feeds), seconds / 3)), feeds)


def _time_stream(stream: Stream, count: int, seed: int, given: dict[str, Array], seconds: float) -> _Measured:
    if not stream.pairs:
        raise MirError("the model has no state. Name it with --state INPUT=OUTPUT, or leave out --stream.")
    all_feeds = sample_steps(stream, count, seed=seed, given=given)

    def run(steps: Sequence[dict[str, Array]]) -> list[float]:
        stream.reset()
        return [timeit.timeit(functools.partial(stream, feeds), number=1) for feeds in steps]

    times = np.array(_repeat(lambda: run(all_feeds), seconds * 2 / 3))
    first, *_, last = np.quantile(times, 0.1, axis=0).tolist()
    run(all_feeds[:-1])
    steps = _typical(_repeat(lambda: stream.profile(all_feeds[-1]), seconds / 3))
    return _Measured(times[:, 1:].ravel().tolist(), steps, stream.with_state(all_feeds[-1]), (first, last))


def _repeat(call: Callable[[], Result], seconds: float) -> list[Result]:
    results: list[Result] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(results) < _FEWEST_RUNS:
        results.append(call())
    return results


def _typical(profiles: Sequence[list[Timing]]) -> list[Timing]:
    """The first profile's steps, with the first decile of each one's times. Random branches may differ."""
    first = profiles[0]
    alike = [each for each in profiles if len(each) == len(first)]
    deciles = np.quantile([[step.seconds for step in each] for each in alike], 0.1, axis=0)
    return [step._replace(seconds=taken) for step, taken in zip(first, deciles.tolist())]


def _print_steps(steps: Sequence[Timing], top: int, unit: _Unit) -> None:
    total = sum(step.seconds for step in steps)

    def figures(group: Sequence[Timing]) -> list[str]:
        taken, flops = sum(step.seconds for step in group), sum(step.flops or 0 for step in group)
        rate = f"{flops / taken / 1e9:.1f}" if flops and taken else ""
        return [unit.number(taken), f"{taken / total:.1%}" if total else "", rate]

    by_op: dict[tuple[str, str], list[Timing]] = defaultdict(list)
    fallbacks: dict[tuple[str, str], list[Timing]] = defaultdict(list)
    for step in sorted(steps, key=lambda step: -step.seconds):
        by_op[step.op_types[0], step.kernel].append(step)
        if step.fallback:
            fallbacks[step.op_types[0], step.fallback].append(step)
    columns = (unit.name, "share", "GFLOP/s")

    heading("By op, with what is fused into it")
    groups = sorted(by_op.items(), key=lambda item: -sum(step.seconds for step in item[1]))
    rows = [(*key, len(group), *figures(group)) for key, group in groups]
    table(rows, header=("op", "kernel", "steps", *columns), right=range(2, 6))
    if top:
        heading("Slowest steps")
        slowest = sorted(steps, key=lambda step: -step.seconds)[:top]
        table(
            ((s.name, _fused(s), s.kernel, *figures([s])) for s in slowest),
            header=("name", "ops", "kernel", *columns),
            right=range(3, 6),
        )
    if fallbacks:
        heading("Left to the interpreter")
        table(((f"{len(group)} {op_type}", why) for (op_type, why), group in fallbacks.items()))


def _fused(step: Timing) -> str:
    more = len(step.op_types) - _MOST_TYPES_SHOWN
    return " + ".join(step.op_types[:_MOST_TYPES_SHOWN]) + (f" + {more} more" if more > 0 else "")
