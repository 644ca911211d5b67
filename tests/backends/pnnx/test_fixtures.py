"""Files that make_fixtures.py converted, against the results that PyTorch gave. Neither tool is needed."""

from pathlib import Path

import pytest

import mir
from mir.backends.pnnx.reader import supported_ops

from ..pytorch.support import assert_agrees, assert_survives_conversion, stored_arrays

FIXTURES = Path(__file__).with_name("fixtures")
NAMES = sorted(path.stem for path in FIXTURES.glob("*.npz"))


@pytest.mark.parametrize("name", NAMES)
def test_results_are_pytorchs(name):
    graph = mir.load(FIXTURES / f"{name}.pnnx.param")
    graph.verify()
    assert_agrees(graph, *stored_arrays(FIXTURES / f"{name}.npz"))


@pytest.mark.parametrize("name", ["layout", "pools", "products", "reductions"])
def test_results_survive_optimising_saving_and_exporting(name, tmp_path):
    graph = mir.load(FIXTURES / f"{name}.pnnx.param")
    assert_survives_conversion(graph, *stored_arrays(FIXTURES / f"{name}.npz"), tmp_path)


def test_every_type_in_them_is_listed_as_supported():
    lines = [line for path in FIXTURES.glob("*.param") for line in path.read_text().splitlines()[2:]]
    types = {line.split()[0] for line in lines}
    assert len(types) > 150
    assert types - set(supported_ops()) == set()
