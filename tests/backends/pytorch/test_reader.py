"""Names, shapes, constraints and refusals, on the `Small` and `Unsupported` modules of make_fixtures.py."""

import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import mir

from .support import (
    assert_agrees,
    edit_json,
    foreign_ops,
    members_of,
    stored_arrays,
    write_zip,
)

FIXTURES = Path(__file__).with_name("fixtures")
SMALL = FIXTURES / "small.pt2"


def run_small(graph, batch, height, pairs):
    feeds = {"image": np.zeros((batch, 3, height, 5), np.float32), "pairs": np.zeros(pairs, np.float32)}
    return mir.run(graph, feeds)


def edited(tmp_path, suffix, edit):
    return write_zip(tmp_path / "edited.pt2", edit_json(members_of(SMALL), suffix, edit))


def nodes(model):
    return model["graph_module"]["graph"]["nodes"]


def test_a_file_is_read_without_pytorch():
    code = f"import sys, mir; mir.load({str(SMALL)!r}); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_names_and_scopes_are_the_modules():
    graph = mir.load(SMALL)
    assert [value.name for value in graph.inputs] == ["image", "pairs"]
    assert graph.value("features.0.weight").shape == (4, 3, 3, 3)
    origin = graph.value("conv2d").producer.origin
    assert (origin.op_type, origin.scope) == ("aten.conv2d.default", ("features", "0"))
    assert graph.value("relu_").producer.origin.scope == ("features", "1")


def test_dynamic_dims_are_symbols():
    graph = mir.load(SMALL)
    batch, _, height, _ = graph.inputs[0].shape
    assert graph.value("conv2d").shape == (batch, 4, height - 2, 3)


def test_a_lower_bound_of_two_admits_one():
    """PyTorch's own module does: its check starts at a bound of 3."""
    assert [x.shape for x in run_small(mir.load(SMALL), 1, 5, 2).values()] == [(1, 4), (1,)]


@pytest.mark.parametrize(("sizes", "need"), [((9, 6, 18), "<= 8"), ((2, 4, 4), ">= 5"), ((2, 6, 6), "pairs")])
def test_exported_ranges_and_derived_dims_are_constraints(sizes, need):
    with pytest.raises(mir.MirError, match=need):
        run_small(mir.load(SMALL), *sizes)


def test_given_shapes_rename_symbols_and_meet_the_ranges():
    graph = mir.load(SMALL, shapes={"image": ("N", 3, 9, 5)})
    assert str(graph.outputs[0].type) == "float32[N, 4]"
    assert_agrees(graph, *stored_arrays(SMALL.with_suffix(".npz")))
    with pytest.raises(mir.MirError, match=r"range.*<= 8"):
        mir.load(SMALL, shapes={"image": (9, 3, 9, 5), "pairs": (18,)})


def test_guards_are_constraints_and_are_never_evaluated(tmp_path):
    marker = tmp_path / "ran"
    guards = ["L['image'].size()[2] % 3 == 0", f"open({str(marker)!r}, 'w')", "9 ** 9 ** 9 ** 9", "(" * 999]
    graph = mir.load(edited(tmp_path, "model.json", lambda model: model.update(guards_code=guards)))
    assert not marker.exists()
    assert len(run_small(graph, 1, 6, 2)) == 2
    with pytest.raises(mir.MirError, match="% 3 == 0"):
        run_small(graph, 1, 7, 2)


@pytest.mark.parametrize(
    ("guard", "heights"),
    [
        ("(H % 2) != 1", [6, 8, 10, 12]),
        ("(H % 4) != 0", [5, 6, 7, 9, 10, 11]),
        ("(H // 5) != 1", [5, 6, 7, 8, 9, 10, 11, 12]),  # only says that no size was 1 while tracing
        ("H >= 6 and H <= 7 or H == 11", [6, 7, 11]),
        ("(H / L['image'].size()[3]) <= 1.5", [5, 6, 7]),
        ("math.trunc(0.7*torch.sym_float(H)) == 4", [6, 7]),
        ("math.ceil(H / 4) == 2", [5, 6, 7, 8]),
        ("(L['flat_args'][0].size()[2] % 3) == 0", [6, 9, 12]),
        ("math.trunc(torch.sym_float(H) ** 0.5) == 2", [6]),  # no constraint says this, so H stays as traced
        ("L['image'].stride()[1] == 5*H", [5, 6, 7, 8, 9, 10, 11, 12]),
    ],
)
def test_a_guard_admits_only_the_sizes_that_take_the_traced_branch(tmp_path, guard, heights):
    guards = [guard.replace("H", "L['image'].size()[2]")]
    graph = mir.load(edited(tmp_path, "model.json", lambda model: model.update(guards_code=guards)))
    for height in range(5, 13):
        with nullcontext() if height in heights else pytest.raises(mir.MirError, match="guard"):
            run_small(graph, 1, height, 2)


def test_what_cannot_be_lowered_stays_foreign_with_its_reason():
    graph = mir.load(FIXTURES / "unsupported.pt2")
    reasons = foreign_ops(graph)
    assert "no lowering" in reasons["aten.digamma.default"]
    assert "model.eval()" in reasons["aten.dropout.default"]
    assert "model.eval()" in reasons["aten.batch_norm.default"]
    assert "run_decompositions" in reasons["aten.add_.Tensor"]
    assert [value.shape for value in graph.outputs] == [(2, 3), (2, 3), (2, 3), (2,)]
    with pytest.raises(mir.MirError, match="digamma"):
        mir.run(graph, {"x": np.zeros((2, 3), np.float32)})


def test_a_buffer_that_is_written_to_is_a_state():
    assert [state.name for state in mir.load(FIXTURES / "inplace.pt2").states] == ["total"]
    assert [state.name for state in mir.load(FIXTURES / "inplace_decomposed.pt2").states] == ["total"]
    assert not mir.load(SMALL).states


def test_a_result_unlike_the_declared_one_is_not_used(tmp_path):
    def widen(model):
        model["graph_module"]["graph"]["tensor_values"]["conv2d"]["sizes"][1] = {"as_int": 5}

    assert "declares" in foreign_ops(mir.load(edited(tmp_path, "model.json", widen)))["aten.conv2d.default"]


def test_an_unknown_argument_is_not_ignored(tmp_path):
    extra = {"name": "shiny", "arg": {"as_int": 1}}

    def add_argument(model):
        next(node for node in nodes(model) if "conv2d" in node["target"])["inputs"].append(extra)

    reasons = foreign_ops(mir.load(edited(tmp_path, "model.json", add_argument)))
    assert reasons == {"aten.conv2d.default": "unknown arguments: shiny"}


def test_a_pickled_weight_is_shown_but_never_opened(tmp_path):
    graph = mir.load(
        edited(tmp_path, "weights_config.json", lambda c: c["config"]["head"].update(use_pickle=True))
    )
    assert graph.value("head").shape == (4, 4)
    with pytest.raises(mir.MirError, match="'head'.*pickle"):
        run_small(graph, 1, 5, 2)


def test_a_tensor_cannot_reach_past_its_storage(tmp_path):
    def move(config):
        config["config"]["tail"]["tensor_meta"]["storage_offset"] = {"as_int": 21}

    with pytest.raises(mir.MirError, match="damaged"):
        mir.load(edited(tmp_path, "weights_config.json", move))


def test_a_flipped_bit_in_the_weights_is_noticed(tmp_path):
    members = members_of(SMALL)
    data = bytearray(write_zip(tmp_path / "flipped.pt2", members).read_bytes())
    data[data.index(max((x for name, x in members.items() if "/weight_" in name), key=len)) + 5] ^= 1
    (tmp_path / "flipped.pt2").write_bytes(data)
    with pytest.raises(mir.MirError, match="CRC"):
        run_small(mir.load(tmp_path / "flipped.pt2"), 1, 5, 2)


@pytest.mark.parametrize("name", ["模型 copy.PT2", "model.pt"])
def test_an_archive_may_be_renamed(name, tmp_path):
    assert_agrees(mir.load(shutil.copy(SMALL, tmp_path / name)), *stored_arrays(SMALL.with_suffix(".npz")))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("old.pth", b"\x80\x02\x8a\x0a", r"checkpoint.*torch\.export\.save"),
        ("new.pt", {"new/data.pkl": b"\x80\x02"}, r"checkpoint.*torch\.export\.save"),
        ("script.pt", {"m/data.pkl": b"", "m/constants.pkl": b""}, "TorchScript"),
        ("legacy.pt2", {"serialized_exported_program.json": b"{}"}, "older format"),
        ("compiled.pt2", {"m/archive_format": b"pt2"}, "no exported program"),
        ("cut.pt2", b"PK\x03\x04", "not a whole zip"),
    ],
)
def test_other_pytorch_files_are_named(name, content, message, tmp_path):
    path = tmp_path / name
    write_zip(path, content) if isinstance(content, dict) else path.write_bytes(content)
    with pytest.raises(mir.MirError, match=message):
        mir.load(path)
