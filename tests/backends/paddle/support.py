"""Exported cases: a folder with a model, its inputs, and the results that Paddle gave."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import mir
from tests.support.checks import assert_close, run_onnxruntime

FIXTURES = Path(__file__).parent / "fixtures"
EXPORTER = Path(__file__).parents[3] / "tools/export_paddle.py"
PYTHONS = {"pir": "MIR_PADDLE_PYTHON", "legacy": "MIR_PADDLE2_PYTHON"}


def export(folder, form, names):
    python = os.environ.get(PYTHONS[form])
    if not python:
        pytest.skip(f"set {PYTHONS[form]} to a Python that has paddlepaddle; the Makefile gives the version")
    done = subprocess.run(
        [python, EXPORTER, form, folder, *names], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]


def recorded(folder):
    """The feeds, and Paddle's results in order."""
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text(encoding="utf-8")
    with np.load(folder / "expected.npz") as arrays:
        feeds = {name: arrays[name] for name in arrays if name.startswith("x")}
        return feeds, [arrays[name] for name in arrays if name.startswith("y")]


def assert_matches_paddle(graph, folder):
    feeds, expected = recorded(folder)
    graph.verify()
    assert_close(list(mir.run(graph, {x.name: feeds[x.name] for x in graph.inputs}).values()), expected)


def assert_survives_every_tool(folder, scratch):
    """Imported, optimised, saved and exported, it still gives Paddle's results; and it can be drawn."""
    feeds, expected = recorded(folder)
    graph = mir.load(folder)
    assert_matches_paddle(graph, folder)
    optimised = mir.optimize(graph)
    for suffix in ("mir", "onnx", "dot"):
        mir.save(optimised, scratch / f"model.{suffix}")
    assert_matches_paddle(mir.load(scratch / "model.mir"), folder)
    assert_close(list(run_onnxruntime(scratch / "model.onnx", feeds).values()), expected)
    assert "digraph" in (scratch / "model.dot").read_text(encoding="utf-8")
