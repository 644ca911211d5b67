"""Models at the edges of what C's types hold, and names that could meet the kernels' own."""

import subprocess

import numpy as np
import pytest

import mir
from mir import ops
from tests.cli.support import invoke, succeed

from .. import narrow_cases
from ..support import Cases
from ..test_export import STRICT, run_exported

Q = mir.Quantization
CHECKED = ["-O0", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def constant(c, data, *scheme):
    return c.graph.add(ops.Constant(data=data, quantization=Q(data.dtype, *scheme)))


def results(c, folder, **options):
    mir.save(c.graph, folder / "net.c", **options)
    return [each.tolist() for each in run_exported(folder, c.graph, c.feeds(), CHECKED).values()]


def given(c, array, scale=1.0):
    value = c.quantized(*np.shape(array), scale=scale, zero_point=0)
    c.given[value.name] = np.int8(array)
    return value


def test_plain_loops_convert_halves_and_skip_empty_tensors(tmp_path):
    c = Cases()
    c.check(c.Quantize(c.input(0, 3), quantization=Q("int8", 0.1, 0)))
    c.check(c.Cast(c.Cast(c.data([2049, 0.5]), dtype="float16"), dtype="float32"))
    assert results(c, tmp_path, target="cortex-m4") == [[], [2048, 0.5]]


def test_sums_past_32_bits_keep_their_sign(tmp_path):
    c = Cases()
    weight = constant(c, np.full((1, 512), 127, np.int8), 1.0, 0)
    bias = constant(c, np.int32([2**31 - 1]), 1.0, 0)
    x = given(c, [[127] * 512, [-127] * 512])
    c.check(c.FullyConnected(x, weight, bias, arithmetic="onnx", quantization=Q("int8", 2.0**24 * 1.01, -10)))
    assert results(c, tmp_path) == [[[117], [116]]]


def test_a_vanishing_scale_saturates(tmp_path):
    """Converters give such a scale to a layer whose results were all 0 in calibration."""
    c = Cases()
    weight = constant(c, np.full((1, 1, 1), 127, np.int8), 1.0, 0)
    c.check(c.Conv1D(given(c, [[[-99, -1, 0, 1, 99]]]), weight, quantization=Q("int8", 1e-9, 0)))
    expected = [[[-128, -128, 0, 127, 127]]]
    assert results(c, tmp_path) == [expected]
    assert [each.tolist() for each in mir.run(c.graph, c.feeds()).values()] == [expected]


def test_a_mean_over_padding_alone_needs_no_floats(tmp_path):
    c = Cases()
    x = given(c, [[[4, 8]]])
    c.check(c.AvgPool1D(x, window_size=(2,), padding_before=(2,), quantization=x.quantization))
    assert results(c, tmp_path, target="cortex-m0") == [[[[0, 4, 6]]]]
    assert "integers alone" in (tmp_path / "net.h").read_text()


def test_sizes_past_32_bits_are_refused(tmp_path):
    c = Cases()
    c.check(c.ReduceMax(c.quantized(70_000, 70_000), axes=(1,)))
    with pytest.raises(mir.MirError, match="'x0' takes 4,900,000,000 bytes.*2 GiB"):
        mir.save(c.graph, tmp_path / "net.c")
    c = Cases()
    c.check(c.MaxPool1D(c.quantized(1, 3, 4), window_size=(2,), strides=(2**33,)))
    with pytest.raises(mir.MirError, match="strides.*32 bits"):
        mir.save(c.graph, tmp_path / "net.c")


def test_the_header_says_that_a_packed_table_checks_its_indices(tmp_path):
    c = Cases()
    c.check(c.Gather(narrow_cases.blocked(c, 40, 64, "int4", 32), c.data([3], "int64"), arithmetic="onnx"))
    mir.save(c.graph, tmp_path / "net.c")
    assert "Returns 0, or 1" in (tmp_path / "net.h").read_text()


def test_a_self_test_needs_inputs_that_the_model_takes(tmp_path):
    c = Cases()
    c.check(c.Div(c.quantized(4000), c.quantized(4000), quantization=Q("int8", 0.1, 0)))
    with pytest.raises(mir.MirError, match="self-test.*by zero"):
        mir.save(c.graph, tmp_path / "net.c", self_test=True)


@pytest.mark.frameworks
def test_convert_runs_the_self_test(tmp_path, monkeypatch):
    c = Cases()
    c.check(c.Neg(c.input(3)))
    mir.save(c.graph, tmp_path / "net.mir")
    arguments = "convert", tmp_path / "net.mir", "-o", tmp_path / "NET.C", "--self-test"
    assert "verified" in succeed(*arguments)
    monkeypatch.setattr("mir.backends.cpu.standalone.self_test.SelfTest._differs", lambda *_: "a == b")
    result = invoke(*arguments)
    assert result.exit_code == 1
    assert "self-test fails" in result.output


@pytest.mark.frameworks
def test_two_models_link_together_and_may_be_named_like_a_kernel(tmp_path):
    """The GRU's kernel has a `recurrent_reset` of its own."""
    c = Cases()
    hidden = c.ReadState(np.zeros((1, 1, 4), np.float32), state="h")
    history, last = c.GRU(
        c.input(2, 1, 3), c.weights(1, 12, 3), c.weights(1, 12, 4), c.weights(1, 24), hidden
    )
    c.WriteState(last, state="h")
    c.check(history)
    main = ["static double arena[RECURRENT_ARENA_BYTES / 8], state[OTHER_STATE_BYTES / 8];"]
    for name in ("recurrent", "other"):
        mir.save(c.graph, tmp_path / f"{name}.c", self_test=True, target="generic")
        main.insert(0, f'#include "{name}.h"')
    main.append(
        "int main(void) { return recurrent_self_test(state, arena) || other_self_test(state, arena); }\n"
    )
    (tmp_path / "main.c").write_text("\n".join(main))
    for command in (["cc", *STRICT, "main.c", "recurrent.c", "other.c", "-lm"], ["./a.out"]):
        subprocess.run(command, cwd=tmp_path, check=True)
