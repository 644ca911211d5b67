"""The C of mir.compile, with its thread pool, on machines that this is not."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import mir
from mir.backends.cpu.codegen.emitter import emit, header_text
from mir.backends.cpu.ir.target import Target
from mir.backends.cpu.lowering.planner import make_plan
from mir.backends.cpu.lowering.prepare import prepare
from mir.backends.cpu.runtime import library, toolchain
from mir.passes.empty_inputs import with_input_sizes
from mir.runtime.feeds import bind_inputs
from tests.support.checks import assert_close

from . import cases, narrow_cases
from .support import Cases, assert_agrees

pytestmark = pytest.mark.frameworks
ARM_GCC = "aarch64-linux-gnu-gcc"
ZIG = [sys.executable, "-m", "ziglang", *toolchain.ZIG_WITHOUT_RUNTIME]

# Reads every buffer from stdin, runs the steps on two threads, and writes every buffer to stdout.
MAIN = """
#include <stdio.h>
extern step_fn *const steps_0[];
int main(void) {{
    static const size_t bytes[] = {{{bytes}}}, slots[] = {{{slots}}};
    static const index_t places[][3] = {{{places}}};
    enum {{ BUFFERS = sizeof bytes / sizeof *bytes, SLOTS = sizeof slots / sizeof *slots }};
    enum {{ STEPS = sizeof places / sizeof *places }};
    void *buffers[BUFFERS], *pointers[SLOTS];
    struct step steps[STEPS];
    for (int i = 0; i < BUFFERS; i++)
        if (fread(buffers[i] = malloc(bytes[i] + 1), 1, bytes[i], stdin) != bytes[i]) return 2;
    for (int i = 0; i < SLOTS; i++) pointers[i] = buffers[slots[i]];
    for (int i = 0; i < STEPS; i++)
        steps[i] = (struct step){{steps_0[places[i][0]], places[i][1], .tasks = places[i][2]}};
    struct pool *pool = mir_pool(2);
    struct cursor *cursor = calloc(3, 8);
    float *scratch = malloc(8 * {scratch} + 1);
    enum status status = PAUSED;
    while (status == PAUSED)
        status = mir_run(pool, steps, STEPS, pointers, NULL, scratch, {scratch}, NULL, cursor);
    for (int i = 0; i < BUFFERS; i++) fwrite(buffers[i], 1, bytes[i], stdout);
    return status;
}}
"""


def lowered(graph, target):
    plan = make_plan(prepare(graph), target)
    (compiled,) = plan.items
    return plan, compiled.steps, [emit(step) for step in compiled.steps]


def run_on_arm(folder, graph, feeds, cpu, target):
    plan, steps, codes = lowered(graph, target)
    distinct = {code.text: code for code in codes}
    slots = [buffer for code in codes for buffer in code.buffers]
    arrays = {each: np.zeros(each.size, each.dtype) if each.data is None else each.data for each in slots}
    arrays |= {place.buffer: feeds[value.name] for place, value in zip(plan.inputs, graph.inputs)}
    firsts = np.cumsum([0, *(len(code.buffers) for code in codes)])
    main = MAIN.format(
        bytes=", ".join(str(array.nbytes) for array in arrays.values()),
        slots=", ".join(str(list(arrays).index(buffer)) for buffer in slots),
        places=", ".join(
            f"{{{list(distinct).index(c.text)}, {at}, {c.tasks}}}" for c, at in zip(codes, firsts)
        ),
        scratch=max(step.kernel.scratch for step in steps if step.kernel) * 2,
    )
    (folder / "main.c").write_text(header_text(["runtime.c"]) + main)
    (folder / "steps.c").write_text(library.source_of(0, list(distinct.values())))
    flags = [f"-mcpu={cpu}", "-O1", "-static", "-pthread", *toolchain.ARITHMETIC]
    subprocess.run([ARM_GCC, *flags, "main.c", "steps.c", "-lm", "-o", "main"], cwd=folder, check=True)
    given = b"".join(array.tobytes() for array in arrays.values())
    emulator = ["qemu-aarch64", "-cpu", cpu, folder / "main"]
    data = subprocess.run(emulator, input=given, stdout=subprocess.PIPE, check=True).stdout
    starts = dict(zip(arrays, np.cumsum([0, *(array.nbytes for array in arrays.values())])))
    pairs = zip(plan.outputs, graph.outputs)
    return {y.name: np.ndarray(y.shape, y.dtype, data, starts.get(place.buffer, 0)) for place, y in pairs}


@pytest.mark.skipif(
    not all(map(shutil.which, [ARM_GCC, "qemu-aarch64"])), reason="needs GCC for Arm, and QEMU"
)
@pytest.mark.parametrize(
    ("cpu", "families"),
    [("cortex-a53", ["products", "convolutions", "pooling", "qdq"]), ("cortex-a76", ["quantized"])],
)
def test_neon_with_and_without_dot_products(tmp_path, monkeypatch, cpu, families):
    monkeypatch.setenv("CC", ARM_GCC)
    monkeypatch.setenv("MIR_CFLAGS", f"-mcpu={cpu}")
    target = toolchain.find_toolchain().target
    assert target == Target(4, 32, signed_dot=cpu == "cortex-a76")
    graph, (feeds,) = cases.build(*families)
    assert_close(run_on_arm(tmp_path, graph, feeds, cpu, target), mir.run(graph, feeds))


def small_model():
    c = Cases()
    y = c.Relu(c.Conv2D(c.input(1, 16, 12, 12), c.weights(16, 16, 3, 3)))
    c.check(c.Softmax(c.Conv2D(y, c.weights(16, 1, 3, 3), groups=16), axis=1))
    c.check(cases.integer_layer(c, "Conv2D", c.quantized(1, 8, 5, 5), (20, 8, 2, 2), per_channel=True))
    c.check(c.Tanh(c.quantized(70), quantization=mir.Quantization("int8", 1 / 128, 0)))
    return c


@pytest.mark.parametrize(
    ("system", "cpu", "target", "magic"),
    [
        ("aarch64-macos", "apple_m1", Target(4, 32, signed_dot=True), b"\xcf\xfa\xed\xfe"),
        ("x86_64-macos", "skylake_avx512", Target(16, 32), b"\xcf\xfa\xed\xfe"),
        ("x86_64-windows-gnu", "icelake_server", Target(16, 32, unsigned_dot=True), b"\x64\x86"),
    ],
)
def test_it_builds_for_other_systems(tmp_path, system, cpu, target, magic):
    command = (*ZIG, "-target", system, f"-mcpu={cpu}", *toolchain.FLAGS, *toolchain.ARITHMETIC)
    codes = {code.text: code for code in lowered(small_model().graph, target)[2]}
    sources = [header_text(["runtime.c"]), library.source_of(0, list(codes.values()))]
    if "windows" in system:  # linking would first build a C library, which takes minutes
        whole = "\n".join(sources).encode()
        subprocess.run([*command, "-c", "-xc", "-", "-o", "model.obj"], input=whole, cwd=tmp_path, check=True)
    else:
        toolchain.Toolchain(command, target, "").build(sources, tmp_path / "model.so")
    built = next(tmp_path.glob("model.*")).read_bytes()
    assert built.startswith(magic) and all(name in built for name in (b"mir_run", b"mir_pool", b"steps_0"))


@pytest.mark.skipif(platform.system() != "Linux", reason="hides the system's compilers by PATH")
def test_ziglang_serves_where_there_is_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "zig" in toolchain.find_toolchain().command[0]
    c = small_model()
    assert_agrees(mir.compile(c.graph, threads=2), c.feeds())


@pytest.mark.skipif(
    not all(map(shutil.which, [ARM_GCC, "qemu-aarch64"])), reason="needs GCC for Arm, and QEMU"
)
@pytest.mark.parametrize("family", narrow_cases.FAMILIES)
def test_narrow_weights_and_bands_on_neon(tmp_path, family):
    c = Cases()
    feeds = family(c)[-2 if family is narrow_cases.banded else -1]
    sizes = bind_inputs(c.graph, feeds)[1]
    results = run_on_arm(
        tmp_path, with_input_sizes(c.graph, sizes), feeds, "cortex-a76", Target(4, 32, signed_dot=True)
    )
    narrow_cases.assert_within_a_rounding(results, mir.run(c.graph, feeds))
