"""Folding keeps every op and every edge, and makes no cycle."""

import random

import pytest

import mir
from mir import ops
from mir.core.operation import Origin
from mir.dot.picture import Options, Picture

from .support import parsed, residual_network, texts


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
    assert 10 <= len(parsed(tangled(0, 5000, scopes=False))) <= 64


@pytest.mark.parametrize("seed", range(2))
def test_columns_lose_no_op_and_no_type(tmp_path, seed):
    graph = tangled(seed, 40, scopes=True)
    found = texts(graph, tmp_path, fold=False, columns=3)
    assert found.count("Add") + found.count("Mul") == 40
    assert found.count("float32[2]") == 1 + sum(
        op.output.use_count > 0 or op.output.is_output for op in graph.operations
    )


def test_a_tall_picture_wraps_and_its_frames_go_on(tmp_path):
    found = texts(residual_network(3), tmp_path, fold=False, columns=4)
    assert any(text.endswith(", continued") for text in found)
    assert "A" in texts(residual_network(), tmp_path, fold=False)
    assert "A" not in texts(residual_network(), tmp_path, fold=False, columns=1)


def test_what_all_blocks_share_does_not_set_the_first_apart(tmp_path):
    """PyTorch's exporter leaves ViT's mask in the first layer."""
    graph = mir.Graph()
    x = graph.input("x", "float32", (100,))
    mask = graph.add(
        ops.Neg(graph.constant([1.0] * 100, "float32"), origin=Origin("Neg", scope=("layer.0",)))
    )
    for index in range(30):
        origin = Origin("Source", scope=(f"layer.{index}",))
        x = graph.add(ops.Tanh(graph.add(ops.Add(x, mask, origin=origin)), origin=origin))
    graph.output(x, "y")
    assert "×30" in texts(graph, tmp_path)
