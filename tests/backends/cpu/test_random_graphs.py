"""Seeded random graphs of each kind: many are lowered to C text, and some are also built and run."""

from functools import partial

import pytest

import mir
from mir.backends.cpu.codegen.emitter import emit
from mir.backends.cpu.ir.plan import Compiled
from mir.backends.cpu.ir.target import Target
from mir.backends.cpu.lowering.planner import make_plan
from mir.backends.cpu.lowering.prepare import prepare
from tests.support.checks import assert_close
from tests.support.random_graphs import random_feeds, random_graph
from tests.support.random_int8_graphs import random_int8_graph

from .support import side_by_side
from .test_export import run_exported

KINDS = {
    "float32": random_graph,
    "float16": partial(random_graph, dtype="float16"),
    "empty": partial(random_graph, empty=True),
    "int8": random_int8_graph,
    "onnx_int8": partial(random_int8_graph, arithmetic="onnx"),
    "empty_int8": partial(random_int8_graph, empty=True),
}
LONG = pytest.mark.frameworks
TARGETS = [Target(16, 32, unsigned_dot=True), Target(8, 16), Target(4, 32), Target(1, 16)]


def joined(kind, seeds):
    graphs = {seed: KINDS[kind](seed, symbolic=False) for seed in seeds}
    return side_by_side({seed: (graph, random_feeds(graph, seed)) for seed, graph in graphs.items()})


def tolerance(kind):
    return 1e-2 if kind == "float16" else 1e-4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 40), marks=LONG)])
def test_they_lower_for_every_target(kind, seeds):
    for seed in seeds:
        plan = make_plan(prepare(KINDS[kind](seed, symbolic=seed % 3 == 0)), TARGETS[seed % len(TARGETS)])
        steps = [step for item in plan.items if isinstance(item, Compiled) for step in item.steps]
        assert all(emit(step).buffers for step in steps)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[] if kind == "float32" else LONG) for kind in KINDS]
)
def test_fixed_sizes(kind):
    graph, feeds = joined(kind, range(2))
    assert_close(mir.compile(graph)(feeds), mir.run(graph, feeds), tolerance(kind))


@LONG
@pytest.mark.filterwarnings("ignore:.*slower interpreter")
@pytest.mark.parametrize("kind", KINDS)
def test_symbolic_sizes(kind):
    graph = KINDS[kind](2)
    compiled = mir.compile(graph)
    for feeds in (random_feeds(graph, each) for each in range(4)):
        assert_close(compiled(feeds), mir.run(graph, feeds), tolerance(kind))


@LONG
@pytest.mark.parametrize("kind", ["float32", "empty", "int8"])
def test_exported(kind, tmp_path):
    exported = 0
    for seed in range(6):
        graph, feeds = joined(kind, [seed])
        try:
            mir.save(graph, tmp_path / "net.c")
        except mir.MirError as error:
            assert "cannot be exported to C" in str(error)
            continue
        assert_close(run_exported(tmp_path, graph, feeds, ["-O0"]), mir.run(graph, feeds))
        exported += 1
    assert exported >= 3
