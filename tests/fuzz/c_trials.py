"""Exported C must build strictly, run cleanly under sanitizers or in QEMU, and give the right numbers."""

import functools
import re
import resource
import shutil

import mir
from benchmarks.cortex_m import board
from mir.backends.cpu.embedded.cores import CORES
from mir.passes.rounding import rounded_as
from mir.runtime.samples import random_inputs
from tests.backends.cpu.embedded.random_nets import random_net
from tests.backends.cpu.standalone.random_programs import random_program
from tests.backends.cpu.test_export import run_exported_steps
from tests.backends.tflite import oracle
from tests.cli.support import invoke
from tests.support.checks import assert_close
from tests.support.random_graphs import random_graph

from .formats import FORMATS

_SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_OPTIMIZATIONS = [["-O0"]] * 3 + [["-O2", "-march=native"]]
_DTYPES = ["int8", "int8", "int8", "uint8", "int16"]


def _exported(graph, folder, **options):
    """Whether it was written."""
    (folder / "options.txt").write_text(repr(options))
    try:
        mir.save(graph, folder / "net.c", **options)
    except mir.MirError as error:
        (folder / "refusal.txt").write_text(str(error))
        return False
    return True


def _uncap_address_space():
    """For the rest of a trial. AddressSanitizer and QEMU reserve far more than they use."""
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (hard, hard))


def _run_here(folder, graph, steps, rng):
    _uncap_address_space()
    return run_exported_steps(folder, graph, steps, [*_SANITIZED, *rng.choice(_OPTIMIZATIONS)])


def _run_on_arm(folder, graph, steps, core, rng):
    compiler = rng.choice([board.gcc, board.gcc, board.clang if shutil.which("clang") else board.gcc])
    level = rng.choice(["-O2", "-O2", "-Os", "-O0", "-Og", "-O3"])
    (folder / "build.txt").write_text(f"{compiler.__name__} {level}")
    _uncap_address_space()
    run = board.run(folder, core, graph, steps, [*compiler(core), level, *board.STRICT])
    assert run.status == 0, "a step or the self-test failed"
    stated = int(re.search(r"NET_STACK_BYTES (\d+)", (folder / "net.h").read_text())[1])
    assert level != "-O2" or run.stack <= stated, f"the stack took {run.stack} bytes, not {stated}"
    return run.outputs


def _check(graph, reference, folder, rng, target, on_arm):
    """`reference` is the graph that the interpreter runs."""
    mir.save(graph, folder / "model.mir")
    if not _exported(graph, folder, target=target, self_test=rng.random() < 0.3):
        return False
    steps = [oracle.random_feeds(graph, seed) for seed in range(3)]
    actual = (
        _run_on_arm(folder, graph, steps, target, rng) if on_arm else _run_here(folder, graph, steps, rng)
    )
    for outputs, expected in zip(
        actual, map(mir.compile(reference, "interpreter").stream(), steps), strict=True
    ):
        assert_close(outputs, expected)
    return True


def _target(rng, on_arm):
    return rng.choice(list(board.BOARDS) if on_arm else [None, *CORES])


def _integer_trial(on_arm, folder, rng):
    arithmetic, target = rng.choice(["litert", "litert", "tflite_micro", "onnx"]), _target(rng, on_arm)
    graph = random_net(rng.randrange(2**32), 16, rng.choice(_DTYPES), arithmetic)
    return _check(graph, rounded_as(graph.copy(), None) if target else graph, folder, rng, target, on_arm)


def _float_trial(on_arm, folder, rng):
    graph = random_graph(rng.randrange(2**32), symbolic=False, empty=rng.random() < 0.2)
    return _check(graph, graph, folder, rng, _target(rng, on_arm), on_arm)


def _control_trial(folder, rng):
    graph = random_program(rng)
    return _check(graph, graph, folder, rng, _target(rng, on_arm=False), on_arm=False)


def _quantized_trial(folder, rng):
    """The manual's way, through a .mir file or QDQ ONNX. `convert` checks the C against the source."""
    graph = random_graph(rng.randrange(2**32), symbolic=False)
    samples = [random_inputs(graph, seed=seed) for seed in range(8)]
    path = folder / rng.choice(["model.mir", "model.onnx"])
    mir.save(mir.quantize(graph, samples, strict=rng.random() < 0.5, io=rng.choice(["int8", "float"])), path)
    options = rng.choice([[], *(["--target", core] for core in CORES)]) + ["--self-test"] * rng.randrange(2)
    (folder / "options.txt").write_text(" ".join(options))
    result = invoke("convert", path, "-o", folder / "net.c", *options)
    assert result.exit_code == 0 or "cannot be exported" in result.output, result.output
    if result.exit_code:
        (folder / "refusal.txt").write_text(result.output)
    return result.exit_code == 0


def _litert_trial(folder, rng):
    """The same .tflite file, in LiteRT's reference kernels and as C."""
    path = folder / "model.tflite"
    try:
        mir.save(random_net(rng.randrange(2**32), 8, rng.choice(_DTYPES)), path)
        graph = mir.load(path)
        if any(op.outputs[0].dtype.kind == "f" for op in graph.operations):
            return False  # A float may round either way, and a NaN has no integer.
        feeds = oracle.random_feeds(graph, 0)
        expected = oracle.step(oracle.litert(path.read_bytes()), feeds)
    except (mir.MirError, RuntimeError):
        return False
    if not _exported(graph, folder, target=_target(rng, on_arm=False)):
        return False
    assert_close(_run_here(folder, graph, [feeds], rng)[0], expected)
    return True


def _damaged_trial(folder, rng):
    path = FORMATS[rng.choice(["tflite", "tflite", "onnx", "mir", "text", "caffe"])].write_damaged(
        folder, rng
    )
    try:
        graph = mir.load(path)
        if len(graph.operations) > 50 or not _exported(graph, folder, target=_target(rng, on_arm=False)):
            return False
        feeds = random_inputs(graph)
        expected = mir.compile(graph, "interpreter").stream()(feeds)
    except mir.MirError:
        return False
    assert_close(_run_here(folder, graph, [feeds], rng)[0], expected, 1e-2)
    return True


TARGETS = {
    "c-integers": functools.partial(_integer_trial, False),
    "c-floats": functools.partial(_float_trial, False),
    "c-integers-arm": functools.partial(_integer_trial, True),
    "c-floats-arm": functools.partial(_float_trial, True),
    "c-control": _control_trial,
    "c-quantized": _quantized_trial,
    "c-litert": _litert_trial,
    "c-damaged": _damaged_trial,
}
