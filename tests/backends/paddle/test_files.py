"""Finding a model's files, and what happens when they are incomplete or damaged."""

import json
import shutil

import numpy as np
import pytest

import mir
from mir import ops
from tests.backends.paddle.support import FIXTURES, assert_matches_paddle, recorded

GRAPH_FILES = {"pir": "model.json", "legacy": "model.pdmodel"}


@pytest.fixture(params=GRAPH_FILES)
def graph_file(request, tmp_path):
    folder = shutil.copytree(FIXTURES / f"recognizer.{request.param}", tmp_path / "модель 1")
    return folder / GRAPH_FILES[request.param]


def edited(tmp_path, op_type, edit):
    """The segmenter, after `edit` has changed its first op of a type."""
    folder = shutil.copytree(FIXTURES / "segmenter.pir", tmp_path / "edited")
    document = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    edit(next(op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == op_type))
    (folder / "model.json").write_text(json.dumps(document), encoding="utf-8")
    return folder


def set_attribute(name, value):
    def edit(op):
        op["A"] = [each for each in op["A"] if each["N"] != name]
        op["A"].append({"N": name, "AT": {"#": "0.a_str", "D": value}})

    return edit


def test_any_of_its_paths_loads_a_model(graph_file):
    folder = graph_file.parent
    (folder / "config.json").write_text("{}", encoding="utf-8")
    for source in (graph_file, folder, folder / "model.pdiparams"):
        assert_matches_paddle(mir.load(source), folder)


def test_suffixes_in_capitals(graph_file):
    for file in graph_file.parent.glob("model.*"):
        file.rename(file.with_suffix(file.suffix.upper()))
    assert_matches_paddle(mir.load(graph_file.parent), graph_file.parent)


def test_paddle_1_file_names(tmp_path):
    folder = FIXTURES / "segmenter.legacy"
    shutil.copy(folder / "model.pdmodel", tmp_path / "__model__")
    shutil.copy(folder / "model.pdiparams", tmp_path / "__params__")
    assert_matches_paddle(mir.load(tmp_path), folder)


def test_json_as_an_editor_saves_it(tmp_path):
    folder = shutil.copytree(FIXTURES / "segmenter.pir", tmp_path / "copy")
    text = json.dumps(json.loads((folder / "model.json").read_bytes()), indent=2)
    (folder / "model.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_matches_paddle(mir.load(folder), folder)


def test_graph_without_weights_is_inspected_but_not_run(graph_file, tmp_path):
    complete = mir.load(FIXTURES / "recognizer.pir")
    moved = graph_file.with_suffix(".pdiparams").rename(tmp_path / "elsewhere.bin")
    graph = mir.load(graph_file)
    assert graph.outputs[0].shape == complete.outputs[0].shape
    assert "LSTM" in str(graph)
    mir.save(graph, tmp_path / "model.dot")
    with pytest.raises(mir.MirError, match=r"model\.pdiparams' is missing"):
        mir.run(graph, recorded(graph_file.parent)[0])
    assert_matches_paddle(mir.load(graph_file, weights=moved), graph_file.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "ends within"),
        (lambda data: data + data, "holds more"),
        (lambda data: (FIXTURES / "text_model.pir/model.pdiparams").read_bytes(), "should be float32"),
        (lambda data: b"\x80\x04\x95" + data, "checkpoint"),
    ],
)
def test_wrong_weights(graph_file, change, message):
    weights = graph_file.with_suffix(".pdiparams")
    weights.write_bytes(change(weights.read_bytes()))
    with pytest.raises(mir.MirError, match=message):
        mir.load(graph_file)


def test_folders_with_no_model_or_several(graph_file, tmp_path):
    with pytest.raises(mir.MirError, match="holds no Paddle model"):
        mir.load(tmp_path)
    shutil.copy(graph_file, graph_file.with_stem("other"))
    with pytest.raises(mir.MirError, match="several Paddle models"):
        mir.load(graph_file.parent)


@pytest.mark.parametrize(("version", "rounded"), [(1, [1, 3, -1]), (2, [0, 2, 0])])
def test_ties_round_as_in_the_paddle_that_wrote_the_file(tmp_path, version, rounded):
    """Paddle 3.0.0 writes version 1, and 3.1.0 version 2."""
    document = json.loads((FIXTURES / "while.pir/model.json").read_bytes())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    (data,), fetch = (op for op in ops if op["#"] == "1.data"), ops[-1]
    result = data["O"][0] | {"%": 999}
    ops[:] = [data, {"#": "1.round", "I": data["O"], "O": [result]}, fetch | {"I": [result]}]
    document["base_code"]["version"] = version
    (tmp_path / "model.json").write_text(json.dumps(document), encoding="utf-8")
    graph = mir.load(tmp_path, shapes={"x0": (1, 1, 3)})
    (found,) = mir.run(graph, {"x0": np.float32([[[0.5, 2.5, -0.5]]])}).values()
    assert found.ravel().tolist() == rounded


def test_squeezing_every_one_refuses_a_dynamic_dim_that_is_one(tmp_path):
    """Paddle would drop that axis too."""

    def squeeze(op):
        op.update({"#": "1.squeeze", "I": op["I"][:1], "A": []})

    graph = mir.load(edited(tmp_path, "1.relu", squeeze))
    with pytest.raises(mir.MirError, match="squeeze.* needs N >= 2"):
        mir.run(graph, {"x0": np.ones((1, 3, 8, 8), np.float32)})


def test_other_json(tmp_path):
    (tmp_path / "config.json").write_text('{"layers": 2}', encoding="utf-8")
    with pytest.raises(mir.MirError, match="not a Paddle program"):
        mir.load(tmp_path / "config.json")


@pytest.mark.parametrize(
    ("op_type", "edit", "reason"),
    [
        ("1.conv2d", lambda op: op.update({"#": "3.my_conv"}), "does not know this op"),
        ("1.conv2d", set_attribute("novel", "yes"), "unknown attributes: novel"),
        ("1.conv2d", set_attribute("padding_algorithm", "FULL"), "FULL' is not supported"),
    ],
)
def test_what_cannot_be_lowered_stays_foreign(tmp_path, op_type, edit, reason):
    folder = edited(tmp_path, op_type, edit)
    graph = mir.load(folder)
    (foreign,) = [op for op in graph.operations if isinstance(op, ops.Foreign)]
    assert foreign.outputs[0].shape[1] == 4
    with pytest.raises(mir.MirError, match=reason):
        mir.run(graph, recorded(folder)[0])


def one_op(tmp_path, x, op_type, **attributes):
    """The result of a program that has only this op, with x's dtype."""
    element = {"#": f"0.t_f{8 * x.itemsize}"}
    tensors = [{"%": key, "TT": {"#": "0.t_dtensor", "D": [element, list(x.shape)]}} for key in (1, 2)]

    def op(kind, inputs, results, **given):
        listed = [{"N": key, "AT": {"#": "0.a", "D": value}} for key, value in given.items()]
        return {"#": f"1.{kind}", "I": inputs, "O": results, "A": listed}

    steps = [
        op("data", [], tensors[:1], name="x"),
        op(op_type, tensors[:1], tensors[1:], **attributes),
        op("fetch", tensors[1:], [], name="y", col=0),
    ]
    program = {"regions": [{"blocks": [{"args": [], "ops": steps}]}]}
    document = {"base_code": {"magic": "pir", "version": 4}, "program": program}
    (tmp_path / "model.json").write_text(json.dumps(document), encoding="utf-8")
    return mir.run(mir.load(tmp_path), {"x": x})["y"]


@pytest.mark.parametrize(
    ("op_type", "attributes", "x", "expected"),
    [
        ("norm", {"axis": 0}, [300, 400], [0.6, 0.8]),
        ("p_norm", {"axis": 1, "porder": 3, "keepdim": True}, [[100]], [[100]]),
        ("softplus", {"beta": 10, "threshold": 20}, [10000], [10000]),
        ("round", {"decimals": 2}, [1000], [1000]),
        ("tanh_shrink", {}, [0.0625], [0.0625 - np.tanh(0.0625)]),
    ],
)
def test_float16_ops_compute_in_float32(tmp_path, op_type, attributes, x, expected):
    found = one_op(tmp_path, np.float16(x), op_type, **attributes)
    np.testing.assert_allclose(found, np.float16(expected), rtol=2e-3, strict=True)
