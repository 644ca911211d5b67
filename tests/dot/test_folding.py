"""Folding keeps every op and every edge, and makes no cycle."""

import random

import pytest

import mir
from mir import ops
from mir.core.operation import Origin
from mir.dot.picture import Options, Picture

from .support import parsed


def tangled(seed, count, scopes):
    """Random wiring, under scopes that are left and entered again."""
    rng = random.Random(seed)
    graph = mir.Graph()
    values = [graph.input("x", "float32", (2,))]
    for _ in range(count):
        origin = Origin("Source", scope=tuple(rng.choices("abc", k=rng.randrange(4))) if scopes else ())
        op = rng.choice([ops.Add, ops.Mul])(*rng.choices(values[-6:], k=2), origin=origin)
        values.append(graph.add(op))
    graph.output(values[-1], "y")
    return graph


@pytest.mark.parametrize("scopes", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_boxes_are_runs_of_an_order_that_could_run(seed, scopes):
    graph = tangled(seed, 300, scopes)
    nodes = Picture(graph, Options()).root.nodes
    assert len(nodes) == 302 and {node.op for node in nodes} >= set(graph.operations)
    place = {node: index for index, node in enumerate(nodes)}
    assert all(place[link.source] < place[node] for node in nodes for link in node.links)


def test_an_unfolded_picture_has_every_edge():
    graph = tangled(0, 120, scopes=True)
    assert parsed(graph, fold=False).number_of_edges() == 1 + sum(
        len(set(op.inputs)) for op in graph.operations
    )


def test_a_large_model_without_scopes_folds_to_a_page():
    assert 10 <= len(parsed(tangled(0, 5000, scopes=False))) <= 72
