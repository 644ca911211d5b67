"""Running an imported graph as PyTorch's module is run: by position."""

import json
import zipfile
from pathlib import Path

import numpy as np

import mir
from tests.support.checks import assert_close, run_onnxruntime


def stored_arrays(path):
    """The inputs and PyTorch's results that a fixture script saved."""
    with np.load(path) as arrays:
        return [[arrays[key] for key in arrays if key.startswith(kind)] for kind in ("input", "result")]


def save_arrays(path, inputs, results):
    named = {f"input{i}": np.asarray(x) for i, x in enumerate(inputs)}
    np.savez_compressed(path, **named, **{f"result{i}": np.asarray(x) for i, x in enumerate(results)})


def feeds_for(graph, inputs):
    return {value.name: np.asarray(x) for value, x in zip(graph.inputs, inputs, strict=True)}


def assert_agrees(graph, inputs, expected):
    results = mir.run(graph, feeds_for(graph, inputs))
    assert_close(results, dict(zip(results, map(np.asarray, expected), strict=True)))


def foreign_ops(graph):
    return {op.op_type: op.reason for op in graph.walk() if isinstance(op, mir.ops.Foreign)}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return Path(path)


def edit_json(members, suffix, edit):
    (name,) = (name for name in members if name.endswith(suffix))
    content = json.loads(members[name])
    edit(content)
    return members | {name: json.dumps(content).encode()}


def assert_survives_conversion(graph, inputs, expected, folder):
    optimised = mir.optimize(graph)
    for suffix in (".mir", ".onnx", ".dot"):
        mir.save(optimised, folder / f"model{suffix}")
    assert_agrees(mir.load(folder / "model.mir"), inputs, expected)
    states = {state.name: state.initial.constant for state in graph.states}
    exported = run_onnxruntime(folder / "model.onnx", feeds_for(graph, inputs) | states)
    exported = {value.name: exported[value.name] for value in graph.outputs}
    assert_close(exported, dict(zip((value.name for value in graph.outputs), expected, strict=True)))
