"""`mir convert` catches faults planted in writers and passes, and takes no rounding for one."""

import re

import numpy as np
import pytest

import mir
from mir import ops
from mir.base import registry
from mir.demo import MODEL
from mir.passes import pipeline
from mir.passes.rounding import rounded_as
from mir.rewrite import rule
from mir.symbolic.terms import too_large
from tests.cli.support import invoke, refuse, succeed
from tests.debug.faults import changed, first, running_sum, with_weight, without_state
from tests.support.models import named_model, shared_model

KEYWORDS = "tflite/kws_ref_model.tflite"
DIGIT = "--shape", "image=1,1,8,8"


@pytest.fixture
def break_writers(monkeypatch):
    """Makes every writer save `damage(graph)`, and then call `edit(path)`."""

    def install(damage=lambda graph: graph, edit=lambda path: None):
        find = registry.find

        def faulty(group, name):
            def write(graph, path):
                find(group, name)(damage(graph), path)
                edit(path)

            return write if group == "writers" else find(group, name)

        monkeypatch.setattr(registry, "find", faulty)

    return install


def counting_padding(graph):
    pools = [op for op in graph.operations if isinstance(op, ops.AvgPool2D)]
    return changed(graph, pools[0], include_pad=True) if pools else graph


def rejected(model, output, *options):
    """The message. The old output must still be there, alone."""
    output.write_text("old")
    before = set(output.parent.iterdir())
    result = invoke("convert", model, "-o", output, *options)
    assert result.exit_code == 1, result.output
    assert output.read_text() == "old" and set(output.parent.iterdir()) == before
    return result.stderr


def saved(graph, folder):
    mir.save(graph, folder / "source.mir")
    return folder / "source.mir"


@pytest.mark.parametrize("suffix", [".onnx", ".mir", ".c"])
def test_a_wrong_op_is_named_though_the_softmax_hides_it(tmp_path, break_writers, suffix):
    break_writers(counting_padding)
    assert "AvgPool2D 'pool2'" in rejected(MODEL, tmp_path / f"out{suffix}", *DIGIT)


def test_quantize_checks_its_file_too(tmp_path, break_writers):
    command = "quantize", MODEL, "--scheme", "weights8", "-o", tmp_path / "out.onnx"
    assert "the file is verified" in succeed(*command)
    before = (tmp_path / "out.onnx").read_bytes()
    break_writers(counting_padding)
    result = invoke(*command)
    assert result.exit_code == 1 and "AvgPool2D 'pool2'" in result.stderr
    assert (tmp_path / "out.onnx").read_bytes() == before


def test_hybrid_layers_that_a_file_computes_in_floats_are_no_fault(tmp_path):
    """One outlier leaves the other elements of a row a single step, so rounding them changes the result."""
    g, rng = mir.Graph(), np.random.default_rng(0)
    x = g.add(ops.Mul(g.input("x", "float32", (4, 64)), g.constant([1000] + [1] * 63, "float32")))
    weight = rng.standard_normal((64, 64), np.float32) * np.float32([0] + [1] * 63)
    g.output(g.add(ops.FullyConnected(x, g.constant(weight))), "y")
    mir.save(g, tmp_path / "m.mir")
    report = succeed("quantize", tmp_path / "m.mir", "--scheme", "dynamic", "-o", tmp_path / "m.onnx")
    assert "verified, without the activations' rounding" in report


def test_ops_that_stand_in_for_an_integer_kernel_are_no_fault(tmp_path):
    """TFLite has no pool with the padding of the demo's, so the file computes that one in floats."""
    samples = [{"image": np.random.default_rng(seed).random((1, 1, 8, 8), np.float32)} for seed in range(4)]
    source = saved(mir.quantize(mir.load(MODEL, shapes={"image": (1, 1, 8, 8)}), samples), tmp_path)
    assert "; verified" in succeed("convert", source, "-o", tmp_path / "out.tflite")


def test_a_layer_that_is_cropped_after_its_activation_is_no_fault(tmp_path):
    """TFLite's TRANSPOSE_CONV lacks this padding, which is the usual one in PyTorch's decoders."""
    g, weight = mir.Graph(), np.random.default_rng(0).standard_normal((2, 3, 3, 3), np.float32)
    window = dict.fromkeys(("padding_before", "padding_after", "output_padding"), (1, 1))
    x = g.add(
        ops.DeConv2D(g.input("x", "float32", (1, 2, 4, 4)), g.constant(weight), strides=(2, 2), **window)
    )
    g.output(g.add(ops.Relu(x)), "y")
    assert "4 ops; verified" in succeed("convert", saved(g, tmp_path), "-o", tmp_path / "out.tflite")


def test_a_wrong_integer_op_in_a_tflite_file_is_found(tmp_path, break_writers):
    samples = [{"image": np.random.default_rng(seed).random((1, 1, 8, 8), np.float32)} for seed in range(4)]
    source = saved(mir.quantize(mir.load(MODEL, shapes={"image": (1, 1, 8, 8)}), samples), tmp_path)
    break_writers(counting_padding)
    assert "pool2" in rejected(source, tmp_path / "out.tflite")


def test_the_rounding_of_tflite_micro_is_no_fault(tmp_path):
    graph = rounded_as(mir.load(shared_model(KEYWORDS)), "tflite-micro")
    assert "the outputs are equal" in succeed(
        "convert", saved(graph, tmp_path), "-o", tmp_path / "out.tflite"
    )


def test_a_file_that_is_past_a_limit_when_read_back_is_not_verified(tmp_path, monkeypatch):
    def too_intricate(*_):
        raise too_large()

    monkeypatch.setattr("mir.debug.verify.save.load_beside", too_intricate)
    assert "not verified: A symbolic size" in succeed("convert", MODEL, "-o", tmp_path / "out.tflite")


def test_the_check_can_be_skipped(tmp_path, break_writers):
    break_writers(counting_padding)
    assert "verified" not in succeed("convert", MODEL, "-o", tmp_path / "out.onnx", "--no-verify")


def test_an_input_that_does_not_fit_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 1, 8, 7), np.float32))
    assert "(1, 1, 8, 7)" in refuse("convert", MODEL, "-o", tmp_path / "o.mir", "--input", tmp_path / "x.npy")
    assert not (tmp_path / "o.mir").exists()


def test_a_wrong_pass_is_named(tmp_path, monkeypatch):
    @rule(ops.Relu)
    def leak(op, rewriter):
        rewriter.replace(op, rewriter.add(ops.LeakyRelu(op.x, alpha=0.01)))

    monkeypatch.setitem(pipeline._CLEANING, "dead_code", [leak])
    monkeypatch.setitem(pipeline.STANDARD, "dead_code", [leak])
    assert re.search("A pass is at fault: rule 'leak' at Relu", rejected(MODEL, tmp_path / "out.onnx", "-O"))


def test_rounding_that_an_int8_model_amplifies_is_reported(tmp_path):
    """ONNX rounds in floats. The steps are counted again here, in the two files."""
    source, output = shared_model(KEYWORDS), tmp_path / "out.onnx"
    x = np.random.default_rng(0).normal(83, 9, (1, 49, 10, 1)).clip(-128, 127).astype(np.int8)
    np.save(tmp_path / "x.npy", x)
    line = succeed("convert", source, "-o", output, "--input", tmp_path / "x.npy")
    a, b = (mir.run(mir.load(path), {"input_1": x})["Identity"].astype(int) for path in (source, output))
    assert np.abs(a - b).max() > 1
    assert f"verified on 1 given input: the largest error is {np.abs(a - b).max()} steps" in line
    assert line.count("\n") == 1


def test_a_few_wrong_int8_weights_are_no_rounding(tmp_path, break_writers):
    source = shared_model(KEYWORDS)

    def damage(graph):
        op = first(graph, ops.Conv2D, skip=2)
        return with_weight(graph, op, lambda weight: np.concatenate([weight[1::-1], weight[2:]]))

    break_writers(damage)
    assert first(mir.load(source), ops.Conv2D, skip=2).label in rejected(source, tmp_path / "out.onnx")


def test_an_ill_conditioned_op_is_no_fault(tmp_path, break_writers):
    """A LayerNorm undoes any scale. But numbers near 1e4 have only three good digits after the point."""

    def model(scale):
        return mir.parse(
            "graph (%x: float32[4, 100]) {\n%far = Add(%x, float32[]{10000.5})\n"
            + ("%scaled = Mul(%far, float32[]{3})\n" if scale else "%scaled = Identity(%far)\n")
            + "%y = LayerNorm(%scaled, float32[100]{1}, float32[100]{0}, axis=1, epsilon=0.0)\nreturn %y\n}"
        )

    source = saved(mir.optimize(model(False), ["identities"]), tmp_path)
    break_writers(lambda graph: model(True))
    assert "rounding that the model amplifies" in succeed("convert", source, "-o", tmp_path / "out.mir")


def test_a_size_that_was_baked_in_is_found(tmp_path, break_writers):
    text = "graph (%x: float32[N, 4]) {{\n%y = {}\nreturn %y\n}}"
    source = saved(mir.parse(text.format("ReduceSum(%x, axes=(0,), keep_dims=True)")), tmp_path)
    break_writers(lambda graph: mir.parse(text.format("ReduceMean(%x, axes=(0,), keep_dims=True)")))
    assert "ReduceMean" in rejected(source, tmp_path / "out.mir")


@pytest.mark.parametrize("suffix", [".mir", pytest.param(".c", marks=pytest.mark.frameworks)])
def test_a_lost_state_is_a_fault(tmp_path, break_writers, suffix):
    source = saved(running_sum(), tmp_path)
    break_writers(without_state)
    assert re.search("'total'|ReadState", rejected(source, tmp_path / f"out{suffix}"))


@pytest.mark.parametrize(
    ("suffix", "edit", "reason"),
    [
        (".onnx", lambda data: data[:-900], "cannot be read back"),
        (".c", lambda data: data + b"}", "does not compile"),
        (".c", lambda data: re.sub(rb"(_run\(.*\) \{)", rb"\1 *(volatile int *)0 = 0;", data), "signal"),
    ],
)
def test_a_damaged_file_is_a_fault(tmp_path, break_writers, suffix, edit, reason):
    source = saved(mir.extract(mir.load(MODEL), outputs=["conv1_out"]), tmp_path)
    break_writers(edit=lambda path: path.write_bytes(edit(path.read_bytes())))
    assert reason in rejected(source, tmp_path / f"out{suffix}", *DIGIT)


def test_without_a_compiler_c_is_written_and_not_verified(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "absent-compiler")
    assert "not verified: no working C compiler" in succeed("convert", MODEL, "-o", tmp_path / "o.c", *DIGIT)
    assert (tmp_path / "o.c").exists()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("caffe/prototxt_only/bvlc_alexnet.prototxt", "weights"),
        ("tflite/audio_preprocessor_int8.tflite", "Signal"),
    ],
)
def test_a_source_that_cannot_run_is_not_verified(tmp_path, model, reason):
    assert re.search(
        f"not verified: .*{reason}", succeed("convert", shared_model(model), "-o", tmp_path / "o.mir")
    )


def test_outputs_that_are_all_nan_verify_nothing(tmp_path):
    source = saved(
        mir.parse("graph (%x: float32[2]) {\n%z = Sub(%x, %x)\n%y = Div(%z, %z)\nreturn %y\n}"), tmp_path
    )
    assert "not verified" in succeed("convert", source, "-o", tmp_path / "out.onnx")


@pytest.mark.frameworks
@pytest.mark.parametrize("options", [[], ["-O"]])
@pytest.mark.parametrize(
    "model",
    [
        "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx",
        "onnx/silero_vad.onnx",
        "tflite/kws_ref_model_float32.tflite",
        "tflite/pretrainedResnet_quant.tflite",
    ],
)
def test_real_models_raise_no_alarm(tmp_path, model, options):
    assert "; verified" in succeed("convert", shared_model(model), "-o", tmp_path / "out.onnx", *options)


@pytest.mark.frameworks
@pytest.mark.parametrize("command", [["convert"], ["quantize", "--scheme", "dynamic"]])
def test_a_transformer_with_free_dims_and_outliers_raises_no_alarm_as_tflite(tmp_path, command):
    report = succeed(*command, named_model("minilm"), "-o", tmp_path / "m.tflite")
    assert "verified on 2 made-up inputs" in report
