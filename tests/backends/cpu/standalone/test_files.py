"""What a firmware engineer sees: the text of the files, their memory, control flow and the self-test."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import mir
from mir import ops
from tests.cli.support import refuse, succeed
from tests.support.checks import assert_close

from ..embedded import cases
from ..support import Cases
from ..test_export import STRICT, run_exported_steps


def chain(n):
    x = n.input("int8", 1, 16, 16, 8)
    for _ in range(3):
        x = n.relu(n.conv(n.conv(x, 8, (3, 3), groups=8, padding="same_upper"), 8, (1, 1)))
    n.output(n.add(ops.MaxPool2D(x, window_size=(16, 16), data_format="NHWC")))


def macro(path, name):
    return int(re.search(rf"_{name}_BYTES (\d+)", path.read_text())[1])


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        (None, "depthwise", "smlad|vmladava|AVX|softmax|lstm|math.h"),
        ("cortex-m0", "depthwise", "smlad|vmladava|AVX"),
        ("cortex-m4", "smlad", "vmladava|AVX"),
        ("cortex-m55", "vmladava", "smlad|AVX"),
    ],
)
def test_the_file_holds_only_what_the_model_and_the_target_use(tmp_path, target, present, absent):
    mir.save(cases.build(chain)[0], tmp_path / "net.c", target=target)
    text = (tmp_path / "net.c").read_text()
    assert present in text
    assert not re.search(absent, text)
    assert re.search(r"/\* Step 1: Conv2D .*int8\[1,16,16,8\].*: its weights \*/\nstatic const int8_t", text)


def test_layers_work_in_place(tmp_path):
    mir.save(cases.build(chain)[0], tmp_path / "net.c", target="cortex-m4")
    assert macro(tmp_path / "net.h", "ARENA") < 1.3 * 16 * 16 * 8


def test_branches_run_in_the_order_that_needs_least_memory(tmp_path):
    def branches(n):
        x = n.input("int8", 1, 8)
        wide = [n.dense(x, 1000) for _ in range(4)]
        n.output(*(n.dense(each, 2) for each in wide))

    mir.save(cases.build(branches)[0], tmp_path / "net.c")
    assert macro(tmp_path / "net.h", "ARENA") < 1100


def test_convert_states_the_memory(tmp_path):
    mir.save(cases.build(chain)[0], tmp_path / "chain.mir")
    printed = succeed("convert", tmp_path / "chain.mir", "-o", tmp_path / "net.c", "--target", "cortex-m7")
    assert "the outputs are equal" in printed
    for name in ("FLASH", "ARENA", "STACK"):
        assert re.search(rf"{name.lower()} [a-z ]*{macro(tmp_path / 'net.h', name):,}", printed)
    assert "for a .c output" in refuse(
        "convert", tmp_path / "chain.mir", "-o", tmp_path / "x.onnx", "--self-test"
    )


def test_an_unknown_target_is_refused(tmp_path):
    with pytest.raises(mir.MirError, match="cortex-m4.*'m4'"):
        mir.save(cases.build(chain)[0], tmp_path / "net.c", target="m4")


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_self_test_notices_a_wrong_weight(tmp_path, dtype):
    graph = cases.build(lambda n: n.output(n.dense(n.input("int8", 1, 6), 5)))[0]
    graph = graph if dtype == "int8" else mir.optimize(graph, ["dequantize"])
    mir.save(graph, tmp_path / "net.c", target="cortex-m4", self_test=True)
    main = "static double arena[NET_ARENA_BYTES / 8];\nint main() { return net_self_test(arena); }\n"
    (tmp_path / "main.c").write_text(f'#include "net.h"\n{main}')

    def status():
        subprocess.run(["cc", "main.c", "net.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "main"]).returncode

    assert status() == 0
    source = tmp_path / "net.c"
    source.write_text(
        re.sub(r"(step\d+_(?:weights|constants)\[\].*\n)[^,]+,[^,]+", r"\g<1>127,-127", source.read_text())
    )
    assert status() == 1


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_works_from_cpp(tmp_path):
    mir.save(cases.build(chain)[0], tmp_path / "net.c", target="cortex-m4", self_test=True)
    main = "alignas(8) char arena[NET_ARENA_BYTES];\nint main() { return net_self_test(arena); }\n"
    (tmp_path / "main.cpp").write_text(f'#include "net.h"\n{main}')
    for command in (["cc", *STRICT, "-c", "net.c"], ["c++", *STRICT[1:], "main.cpp", "net.o"], ["./a.out"]):
        subprocess.run(command, cwd=tmp_path, check=True)


def test_branches_and_loops(tmp_path):
    """Collatz steps in a loop with a branch, which must keep what it captures, and running sums in a scan."""
    c = Cases()
    graph, start, rows = c.graph, c.input(dtype="int32"), c.input(4, 3, dtype="int32")
    three = c.Add(c.ReduceMin(c.Abs(c.Sign(rows)), axes=(0, 1)), np.int32(2))

    def subgraph(outer, types, build):
        inner = Cases()
        inner.graph = outer.subgraph()
        for result in build(inner, *(inner.input(*shape, dtype=dtype) for dtype, shape in types)):
            inner.graph.output(result)
        return inner.graph

    number = ("int32", ())

    def step(b, _, going, n, count, factor):
        halved = subgraph(b.graph, [number] * 2, lambda i, n, _: [i.Div(n, np.int32(2))])
        raised = subgraph(b.graph, [number] * 2, lambda i, n, k: [i.Add(i.Mul(n, k), np.int32(1))])
        is_even = b.Equal(b.Mod(n, np.int32(2)), np.int32(0))
        after = b.If(is_even, n, factor, then_branch=halved, else_branch=raised)
        return b.Greater(after, np.int32(1)), after, b.Add(count, np.int32(1))

    body = subgraph(graph, [("int64", ()), ("bool", ()), *[number] * 3], step)
    going = c.Greater(start, np.int32(1))
    _, count = c.Loop(np.int64(1000), going, start, np.int32(0), three, body=body, carried_count=2)
    adder = subgraph(graph, [("int32", (3,))] * 2, lambda b, total, row: [b.Add(total, row), b.Neg(total)])
    c.check(count, *c.Scan(np.zeros(3, np.int32), rows, body=adder, carried_count=1, scanned_count=1))

    mir.save(graph, tmp_path / "net.c", target="cortex-m0")
    table = np.arange(1, 13, dtype=np.int32).reshape(4, 3)
    steps = [{"x0": np.array(n, np.int32), "x1": table} for n in (27, 1, 6)]
    for outputs, expected in zip(
        run_exported_steps(tmp_path, graph, steps, ["-O1"]), (111, 0, 8), strict=True
    ):
        assert_close(
            list(outputs.values()),
            [np.array(expected, np.int32), table.sum(0, np.int32), table - table.cumsum(0, np.int32)],
        )


def test_integer_and_float_kernels_share_a_file(tmp_path):
    """Both have a `struct span`."""

    def both(n):
        x = n.conv(n.input("int8", 1, 6, 6, 4), 4, (3, 3), groups=4)
        weight = n.graph.constant(n.random.standard_normal((3, 4, 2, 2), np.float32))
        n.output(n.add(ops.Conv2D(n.add(ops.Dequantize(x)), weight, data_format="NHWC")))

    graph, steps = cases.build(both)
    mir.save(graph, tmp_path / "net.c", target="cortex-m4")
    assert "AVX" not in (tmp_path / "net.c").read_text()
    assert_close(run_exported_steps(tmp_path, graph, steps[:1], ["-O0"])[0], mir.run(graph, steps[0]))
