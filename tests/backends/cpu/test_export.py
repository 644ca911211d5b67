"""Exported C, built strictly and run from a C main."""

import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest

import mir
from mir.backends.cpu import export
from mir.backends.cpu.ir.target import Target
from mir.demo import MODEL
from mir.runtime.samples import random_inputs
from tests.cli.support import refuse, succeed
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

from . import cases, narrow_cases
from .support import Cases

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def run_exported(folder, graph, feeds, flags, compiler="cc", runner=()):
    return run_exported_steps(folder, graph, [feeds], flags, compiler, runner)[0]


def run_exported_steps(folder, graph, steps, flags, compiler="cc", runner=()):
    """Builds folder/net.c with a main that reads each step's inputs from stdin, and prints its outputs."""
    names = [f"input{at}" for at in range(len(graph.inputs))]
    names += [f"output{at}" for at in range(len(graph.outputs))]
    types = re.findall(r"(\w+) \*(?:in|out)put\d+", (folder / "net.h").read_text())
    memory = ["state", "arena"] if graph.states else ["arena"]
    sizes = {name: f"NET_{name.upper()}_ELEMENTS * sizeof({kind})" for kind, name in zip(types, names)}
    sizes |= {name: f"NET_{name.upper()}_BYTES" for name in memory}
    # Each buffer has no byte to spare, and no more alignment than the header asks for.
    offsets = {name: f"sizeof({kind})" for kind, name in zip([*types, "double", "double"], sizes)}
    lines = ['#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include "net.h"']
    lines += [f"void *{name};" for name in sizes]
    lines += ["int main(void) {", "size_t size;"]
    lines += [f"{name} = (char *)malloc({sizes[name]} + {at}) + {at};" for name, at in offsets.items()]
    lines += ["memset(state, 99, NET_STATE_BYTES); net_reset(state);" * bool(graph.states)]
    lines += [f"for (int step = 0; step < {len(steps)}; step++) {{", "memset(arena, 99, NET_ARENA_BYTES);"]
    for name in names[: len(graph.inputs)]:
        lines.append(f"size = {sizes[name]}; if (fread({name}, 1, size, stdin) != size) return 2;")
    lines += [f"if (net_run({', '.join(sizes)})) return 1;"]
    lines += [
        f"size = {sizes[name]}; fwrite({name}, 1, size, stdout);" for name in names[len(graph.inputs) :]
    ]
    lines += ["}", *(f"free((char *){name} - {at});" for name, at in offsets.items())]
    (folder / "main.c").write_text("\n".join([*lines, "return 0;\n}\n"]))
    subprocess.run(
        [compiler, *STRICT, *flags, "main.c", "net.c", "-lm", "-o", "main"], cwd=folder, check=True
    )
    given = b"".join(feeds[value.name].tobytes() for feeds in steps for value in graph.inputs)
    data = subprocess.run([*runner, folder / "main"], input=given, stdout=subprocess.PIPE, check=True).stdout
    results, offset = [{} for _ in steps], 0
    for outputs, value in itertools.product(results, graph.outputs):
        outputs[value.name] = np.ndarray(value.shape, value.dtype, data, offset)
        offset += outputs[value.name].nbytes
    return results


@pytest.mark.parametrize("flags", [["-O2"], ["-O0"]])
@pytest.mark.frameworks
def test_a_float_cnn(tmp_path, flags):
    (declared,) = mir.load(MODEL).inputs
    shape = [size if isinstance(size, int) else 2 if at == 0 else 8 for at, size in enumerate(declared.shape)]
    succeed(
        "convert", MODEL, "-o", tmp_path / "net.c", "--shape", f"{declared.name}={','.join(map(str, shape))}"
    )
    graph = mir.load(MODEL, shapes={declared.name: shape})
    feeds = random_inputs(graph)
    assert_close(run_exported(tmp_path, graph, feeds, flags), run_onnxruntime(MODEL, feeds))


def test_int8_keyword_spotting_in_portable_mode_needs_only_libm(tmp_path):
    graph = mir.load(shared_model("tflite/kws_ref_model.tflite"), shapes={"input_1": (1, 49, 10, 1)})
    mir.save(graph, tmp_path / "net.c")
    feeds = {
        "input_1": np.random.default_rng(0).normal(83, 9, (1, 49, 10, 1)).clip(-128, 127).astype(np.int8)
    }
    expected = mir.run(graph, feeds)
    assert len(np.unique(*expected.values())) > 2
    assert_close(run_exported(tmp_path, graph, feeds, ["-Os", "-DMIR_PORTABLE"]), expected)
    assert "alloc" not in (tmp_path / "net.c").read_text()


@pytest.mark.frameworks
@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs an Arm cross compiler and QEMU",
)
@pytest.mark.parametrize("as_compiled", [False, True])
def test_neon(tmp_path, monkeypatch, as_compiled):
    """`as_compiled` exports the tiles and kernels that mir.compile would choose on Arm."""
    if as_compiled:
        monkeypatch.setattr(export, "_TARGET", Target(4, 32))
    graph, (feeds,) = cases.build(
        *(["convolutions"] if as_compiled else ["products", "pooling", "quantized"])
    )
    mir.save(graph, tmp_path / "net.c")
    results = run_exported(
        tmp_path, graph, feeds, ["-O1", "-static"], "aarch64-linux-gnu-gcc", ["qemu-aarch64"]
    )
    assert_close(results, mir.run(graph, feeds))


def test_names_never_become_code(tmp_path):
    graph = mir.Graph()
    hostile = '*/\n#error "in" ??/\\\n@ é \0 /*'
    graph.output(graph.add(mir.ops.Neg(graph.input(hostile, "float32", (3,)), name=hostile)), hostile[::-1])
    mir.save(graph, tmp_path / "net.c")
    results = run_exported(tmp_path, graph, {hostile: np.float32([1, 2, 3])}, ["-O0"])
    assert results[hostile[::-1]].tolist() == [-1, -2, -3]


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_does_not_build(tmp_path, flag):
    c = Cases()
    c.check(c.Exp(c.input(2)))
    mir.save(c.graph, tmp_path / "net.c")
    result = subprocess.run(["cc", flag, "-c", "net.c"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and "-fno-fast-math" in result.stderr


def test_any_file_name_gives_c_names(tmp_path):
    c = Cases()
    c.check(c.Neg(c.input(2)))
    mir.save(c.graph, tmp_path / "2nd modèle.c")
    assert "int model_2nd_mod_le_run(" in (tmp_path / "2nd modèle.h").read_text()
    subprocess.run(["cc", *STRICT, "-c", "2nd modèle.c"], cwd=tmp_path, check=True)


def test_symbolic_shapes_are_refused_with_the_remedy(tmp_path):
    assert "--shape" in refuse("convert", MODEL, "-o", tmp_path / "net.c")
    assert list(tmp_path.iterdir()) == []


def test_ops_without_kernels_are_listed(tmp_path):
    c = Cases()
    c.check(c.Determinant(c.input(2, 2)), c.NonZero(c.input(3)))
    with pytest.raises(mir.MirError, match="(?s)Determinant.*NonZero"):
        mir.save(c.graph, tmp_path / "net.c")


@pytest.mark.frameworks
@pytest.mark.parametrize("flags", [["-O2", "-march=native"], ["-O0"]])
def test_narrow_weights_stay_packed(tmp_path, flags):
    c = Cases()
    x, table = c.input(3, 64), narrow_cases.blocked(c, 40, 64, "int4", 32)
    c.check(
        c.FullyConnected(x, table, arithmetic="onnx"),
        c.Gather(table, c.data([3], "int64"), arithmetic="onnx"),
    )
    heads = c.Cast(c.input(1, 2, 3, 8), dtype="float16")
    c.check(c.Cast(c.BandedAttention(heads, heads, heads, np.array(0), np.arange(1, 4)), dtype="float32"))
    mir.save(c.graph, tmp_path / "net.c")
    assert "packed_product" in (tmp_path / "net.c").read_text()
    assert_close(
        run_exported(tmp_path, c.graph, feeds := c.feeds(), flags), mir.run(c.graph, feeds), tolerance=1e-3
    )
