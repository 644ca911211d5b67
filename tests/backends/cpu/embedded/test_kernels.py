"""The integer kernels: as plain C on this machine, and with each core's instructions under QEMU."""

import json
import re
import shutil

import numpy as np
import pytest

import mir
from benchmarks.cortex_m import board
from mir.backends.cpu.embedded.cores import CORES
from mir.backends.cpu.standalone.library import Library
from mir.integer import functions
from tests.backends.tflite import recorded
from tests.backends.tflite.cases import CASES, build_case
from tests.backends.tflite.oracle import random_feeds
from tests.support.checks import assert_close

from ..test_export import run_exported_steps
from . import cases
from .random_nets import random_net

SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
needs_qemu = pytest.mark.skipif(
    not board.is_available(), reason="needs arm-none-eabi-gcc and qemu-system-arm"
)


def interpreted(graph, steps):
    return list(map(mir.compile(graph, "interpreter").stream(), steps))


def assert_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs)


def holds_floats(path):
    return bool(re.search(r"\b(float|double|math\.h)\b", re.sub(r"(?s)/\*.*?\*/", "", path.read_text())))


@pytest.mark.parametrize(
    ("family", "target", "flags"),
    [
        ("int8", "cortex-m4", ["-O0"]),
        pytest.param("int8", "cortex-m55", SANITIZED, marks=pytest.mark.frameworks),
        pytest.param("int16", "cortex-m7", SANITIZED, marks=pytest.mark.frameworks),
    ],
)
def test_on_this_machine(tmp_path, family, target, flags):
    graph, steps = cases.build(family)
    mir.save(graph, tmp_path / "net.c", target=target)
    assert not holds_floats(tmp_path / "net.c")
    assert_equal(run_exported_steps(tmp_path, graph, steps, flags), interpreted(graph, steps))


@pytest.mark.frameworks
@needs_qemu
@pytest.mark.parametrize(
    ("family", "core", "compiler"),
    [
        ("int8", "cortex-m4", board.gcc),
        ("int8", "cortex-m55", board.gcc),
        ("int8", "cortex-m0", board.gcc),
        ("int16", "cortex-m7", board.clang),
    ],
)
def test_under_qemu(tmp_path, family, core, compiler):
    if compiler is board.clang and not shutil.which("clang"):
        compiler = board.gcc
    graph, steps = cases.build(family, seed=1)
    mir.save(graph, tmp_path / "net.c", target=core, self_test=True)
    run = board.run(tmp_path, core, graph, steps, [*compiler(core), "-O2", *board.STRICT])
    assert run.status == 0
    assert_equal(run.outputs, interpreted(graph, steps))
    stated = dict(re.findall(r"NET_(FLASH|STACK)_BYTES (\d+)", (tmp_path / "net.h").read_text()))
    assert run.stack <= int(stated["STACK"])
    assert run.flash == pytest.approx(int(stated["FLASH"]), rel=0.25)


def load_case(name, folder):
    model = build_case(name)
    feeds = model.main.feeds
    return mir.load(model.save(folder), shapes={name: x.shape for name, x in feeds.items()}), feeds


_RARER = (
    r"(div|log_softmax|l2_normalization|svdf_steps|squared_difference|comparison-LESS|prelu)-int8"
    r"|resize-int8-half.*Bilinear|joining-uint8|powers_of_two-Sub-True|softmax-.'int8','int16'.-0.7"
    r"|(squashing-TANH|batch_matmul)-int16(-True)?|unary-.'RELU6','int16'."
    r"|sequence_lstm-int8-(plain|coupled.peephole.norm|norm.projection)-False"
)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", [name for name in CASES if re.fullmatch(_RARER, name)])
def test_rarer_ops_give_what_litert_gave(tmp_path, name):
    graph, feeds = load_case(name, tmp_path)
    mir.save(graph, tmp_path / "net.c", target="generic")
    assert not holds_floats(tmp_path / "net.c")
    (outputs,) = run_exported_steps(tmp_path, graph, [feeds], ["-O0"])
    assert list(map(recorded.summary, outputs.values())) == json.loads(recorded.PATH.read_text())[name]


@pytest.mark.frameworks
@needs_qemu
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_an_lstm_carries_its_state_under_qemu(tmp_path, core):
    graph, feeds = load_case("sequence_lstm-int8-plain-False", tmp_path)
    mir.save(graph, tmp_path / "net.c", target=core)
    assert_equal(board.run(tmp_path, core, graph, [feeds] * 3).outputs, interpreted(graph, [feeds] * 3))


@pytest.mark.frameworks
@needs_qemu
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_the_lstms_series_on_every_int16(tmp_path, core):
    """The kernels leave out saturations that no input needs."""
    library, graph = Library(CORES[core], has_vectors=False, has_floats=False), mir.Graph()
    library.add("gates.h", {})
    x = graph.input("x", "int32", (1 << 16,))
    graph.output(graph.add(mir.ops.Broadcast(x, graph.constant([8, 1 << 16]))), "y")
    signature = "int net_run(const int32_t *x, int32_t *y, void *arena)"
    calls = "".join(
        f"copy_bytes(y, x, 4 << 16); series_of_each(y, 1 << 16, {at - 1}); y += 1 << 16;\n" for at in range(8)
    )
    run = f"{signature} {{ (void)arena; {calls} return 0; }}\n"
    library.add("bytes.h", {})
    (tmp_path / "net.h").write_text(f"#define NET_ARENA_BYTES 8\n{signature};\n")
    (tmp_path / "net.c").write_text(library.text_for(run) + run)
    x = np.arange(-(2**15), 2**15)
    (outputs,) = board.run(tmp_path, core, graph, [{"x": x.astype(np.int32)}]).outputs
    expected = [functions.logistic(x, 3, 16), *(functions.tanh(x, bits, 16) for bits in range(7))]
    np.testing.assert_array_equal(outputs["y"], expected)


@pytest.mark.frameworks
def test_uint8_resizing_rounds_each_product_also_where_they_could_fuse(tmp_path):
    name = "resize-uint8-halfPixelCenters-Bilinear"
    graph, feeds = load_case(name, tmp_path)
    mir.save(graph, tmp_path / "net.c", target="generic")
    (outputs,) = run_exported_steps(tmp_path, graph, [feeds], ["-O2", "-march=native", "-ffp-contract=fast"])
    assert list(map(recorded.summary, outputs.values())) == json.loads(recorded.PATH.read_text())[name]


@pytest.mark.frameworks
@needs_qemu
@pytest.mark.parametrize("level", ["-O0", "-O1"])
def test_helium_builds_with_a_register_taken_for_the_frame(tmp_path, level):
    graph = random_net(24, steps=10)
    steps = [random_feeds(graph, 0)]
    mir.save(graph, tmp_path / "net.c", target="cortex-m55")
    run = board.run(
        tmp_path, "cortex-m55", graph, steps, [*board.gcc("cortex-m55"), level, "-fno-omit-frame-pointer"]
    )
    assert_equal(run.outputs, interpreted(graph, steps))
