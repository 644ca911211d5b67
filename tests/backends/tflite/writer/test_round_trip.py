"""A file that is read and written gives the same results in LiteRT, with no more operators."""

import zipfile

import numpy as np
import pytest

import mir
from mir import ops
from mir.importing.cached import remember_import
from tests.support.checks import assert_close
from tests.support.models import shared_model

from ..cases import CASES, build_case
from ..models import FLOAT, Model, table
from ..oracle import litert, random_feeds, step
from ..test_models import FLOATS, QUANTIZED, as_litert_wants_it
from .support import Written, operators_of, tables_of

# Its subgraphs declare other scales than their callers, and each change of scale costs a RESHAPE.
GROWING = "branches_that_declare_other_scales"


def assert_runs_alike(content, written, frames):
    before, after = litert(content), litert(written.path.read_bytes())
    for feeds in frames:
        expected, actual = step(before, feeds), step(after, feeds)
        assert list(actual) == list(expected)
        assert_close(list(actual.values()), list(expected.values()), 1e-4)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CASES)
def test_every_operator(name, tmp_path):
    model = build_case(name)
    path = model.save(tmp_path)
    written = Written(mir.load(path), tmp_path)
    assert_runs_alike(model.to_bytes(), written, [model.main.feeds] * 2)
    assert len(written.operators) <= tables_of(path).operator_count or name.startswith(GROWING)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", QUANTIZED + FLOATS)
def test_real_models(name, tmp_path):
    path = shared_model(f"tflite/{name}.tflite")
    graph = mir.load(path)
    written = Written(graph, tmp_path)
    assert_runs_alike(as_litert_wants_it(path), written, [random_feeds(graph, seed) for seed in range(2)])
    assert len(written.operators) <= tables_of(path).operator_count
    assert written.model.metadata() == tables_of(path).metadata()


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["sequence_lstm-int8-coupled+peephole+norm-True", "streaming_convolution"])
def test_states_stay_exact_through_a_mir_file(name, tmp_path):
    model = build_case(name)
    mir.save(mir.optimize(mir.load(model.save(tmp_path))), tmp_path / "model.mir")
    graph = mir.load(tmp_path / "model.mir")
    assert_runs_alike(model.to_bytes(), Written(graph, tmp_path), [random_feeds(graph, n) for n in range(40)])


def test_an_operator_whose_ops_were_edited_is_not_put_back(tmp_path):
    model = Model()
    g = model.main
    g.output(g.op("SQUARED_DIFFERENCE", [g.input(FLOAT, (2,), [3, 4]), g.input(FLOAT, (2,), [1, 1])]))
    graph = mir.load(model.save(tmp_path))
    difference = graph.operations[0]
    total = graph.add(ops.Add(*difference.inputs, origin=difference.origin), before=difference)
    graph.replace_all_uses(difference.output, total)
    assert Written(graph, tmp_path).operators == ["ADD", "MUL"]


@pytest.mark.parametrize("name", ["tflite/audio_preprocessor_int8.tflite", "circle/while_000.circle"])
def test_custom_operators_keep_their_options(name, tmp_path):
    def custom(file):
        found = [
            (file.operator_type(op), file.options(op)) for each in file.subgraphs for op in each.operators
        ]
        return [each for each in found if each[0].startswith("custom:")]

    path = shared_model(name)
    mir.save(mir.load(path), tmp_path / "model.mir")
    for source in (path, tmp_path / "model.mir"):
        assert custom(Written(mir.load(source), tmp_path, path.suffix).model) == custom(tables_of(path)) != []
    assert len(Written(mir.load(path), tmp_path).operators) <= len(operators_of(tables_of(path)))


def two_signatures():
    """One adds to a variable, and the other reads it."""
    model = Model()
    start, reader = model.subgraph(), model.subgraph()

    def handle(g):
        return g.op("VAR_HANDLE", [], g.tensor(FLOAT, type=13), "VarHandle", sharedName="total")

    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(np.float32([10]))], [])
    for g, key in ((model.main, "add"), (reader, "scaled")):
        g.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
        total, x = handle(g), g.input(FLOAT, (1,))
        y = g.op("ADD" if key == "add" else "MUL", [g.op("READ_VARIABLE", [total], FLOAT), x])
        if key == "add":
            g.op("ASSIGN_VARIABLE", [total, y], [])
        ends = {"inputs": [table("TensorMap", name="amount", tensorIndex=x)]}
        ends["outputs"] = [table("TensorMap", name="result", tensorIndex=y)]
        model.signatures.append(table("SignatureDef", signatureKey=key, subgraphIndex=g.output(y), **ends))
    return model


@pytest.mark.frameworks
def test_every_signature_is_kept_and_they_share_their_variables(tmp_path):
    model = two_signatures()
    interpreter = litert(Written(mir.load(model.save(tmp_path)), tmp_path).path.read_bytes())
    assert interpreter.get_signature_list() == litert(model.to_bytes()).get_signature_list()
    add, scaled = map(interpreter.get_signature_runner, ("add", "scaled"))
    assert add(amount=np.float32([5]))["result"] == 15
    assert scaled(amount=np.float32([2]))["result"] == 30


def test_signatures_that_a_mir_file_lost_are_named(tmp_path):
    path = two_signatures().save(tmp_path)
    assert len(Written(mir.load(path, signature="scaled"), tmp_path).model.signatures) == 1
    mir.save(mir.load(path), tmp_path / "model.mir")
    with pytest.warns(UserWarning, match="also had the signatures scaled"):
        Written(mir.load(tmp_path / "model.mir"), tmp_path)


def test_metadata_and_appended_files_are_kept(tmp_path):
    graph = mir.load(build_case("variable").save(tmp_path))
    graph.metadata |= {"labels": "größe", "tflite.base64:TFLITE_METADATA": "AP8="}
    first = Written(graph, tmp_path).path.rename(tmp_path / "first.tflite")
    with zipfile.ZipFile(first, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    written = Written(mir.load(first), tmp_path)
    assert written.model.metadata() == {"labels": "größe".encode(), "TFLITE_METADATA": b"\0\xff"}
    with zipfile.ZipFile(written.path) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"


def test_a_model_that_was_compiled_before_is_written_alike(tmp_path):
    """Compiling caches the import."""
    for model in (build_case("rnn_steps"), two_signatures()):
        path = model.save(tmp_path)
        first = Written(mir.load(path), tmp_path).path.read_bytes()
        remember_import(mir.load(path))
        assert Written(mir.load(path), tmp_path).path.read_bytes() == first


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["trained_lstm", "trained_lstm_int8"])
def test_state_tensors_take_the_batch_that_was_given(name, tmp_path):
    path = shared_model(f"tflite/{name}.tflite")
    (x,) = mir.load(path).inputs
    graph = mir.load(path, shapes={x.name: (2, 28, 28)})
    feeds = random_feeds(graph, 0)
    rows = [step(litert(path.read_bytes()), {x.name: row[None]}) for row in feeds[x.name]]
    expected = np.concatenate([array for row in rows for array in row.values()])
    Written(graph, tmp_path).assert_gives(feeds, [expected], kernel_sets=["reference"])
    with pytest.raises(mir.MirError, match="a variable's size cannot depend on the inputs"):
        Written(mir.load(path, shapes={x.name: ("N", 28, 28)}), tmp_path)
