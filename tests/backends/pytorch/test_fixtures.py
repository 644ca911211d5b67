"""Archives that make_fixtures.py exported, against the results that PyTorch gave. No PyTorch is needed."""

from pathlib import Path

import pytest

import mir

from .support import assert_agrees, assert_survives_conversion, stored_arrays

FIXTURES = Path(__file__).with_name("fixtures")
NAMES = sorted(path.stem for path in FIXTURES.glob("*.npz"))


@pytest.mark.parametrize("name", NAMES)
def test_results_are_pytorchs(name):
    graph = mir.load(FIXTURES / f"{name}.pt2")
    graph.verify()
    assert_agrees(graph, *stored_arrays(FIXTURES / f"{name}.npz"))


@pytest.mark.parametrize(
    "name", ["small", "activations", "layout", "inplace", "convolutions", "norms", "recurrent"]
)
def test_results_survive_optimising_saving_and_exporting(name, tmp_path):
    graph = mir.load(FIXTURES / f"{name}.pt2")
    assert_survives_conversion(graph, *stored_arrays(FIXTURES / f"{name}.npz"), tmp_path)
