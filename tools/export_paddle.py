"""Export the cases of tests/backends/paddle/cases.py with Paddle, along with Paddle's results.

    python tools/export_paddle.py pir|legacy [FOLDER CASE...]

Run it with Paddle 3 for `pir`, and Paddle 2 for `legacy`. With no folder it writes the committed fixtures.

Each case becomes FOLDER/NAME.FORM/, with the model and expected.npz, or error.txt if Paddle fails.
"""

import runpy
import sys
import traceback
import zlib
from pathlib import Path

import numpy as np
import paddle

TESTS = Path(__file__).parents[1] / "tests/backends/paddle"
FIXTURES = (
    "text_model",
    "recognizer",
    "segmenter",
    "looping",
    "multiclass_nms",
    "pool2d_avg_inclusive_four_ceil_NHWC",
    "if",
    "while",
)


def seeded(shape, name, random):
    """Weights that keep activations near unit scale, where the defaults of 0 and 1 would hide a mix-up."""
    if len(shape) > 1:
        fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        return (random.standard_normal(shape, np.float32) / np.sqrt(fan_in)).astype(np.float32)
    is_positive = "norm" in name and name.endswith(("w_0", "w_2"))  # a scale or a variance
    return (random.uniform(0.6, 1.4, shape) if is_positive else random.normal(0, 0.2, shape)).astype(
        np.float32
    )


def declared(spec):
    return [-1 if axis in spec.dynamic else size for axis, size in enumerate(spec.shape)]


def export_layer(case, feeds, prefix, random):
    """As users export, with the results of the eager model."""
    paddle.disable_static()
    layer = case.function(paddle)
    layer.eval()
    for parameter in layer.parameters():
        parameter.set_value(seeded(parameter.shape, parameter.name, random))
    results = paddle.utils.flatten(layer(*map(paddle.to_tensor, feeds.values())))
    specs = [
        paddle.static.InputSpec(declared(spec), spec.dtype, name) for name, spec in zip(feeds, case.inputs)
    ]
    paddle.jit.save(layer, prefix, specs)
    return [result.numpy() for result in results]


def export_function(case, feeds, prefix, random):
    paddle.enable_static()
    with paddle.static.scope_guard(paddle.static.Scope()):
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            inputs = [
                paddle.static.data(name, declared(spec), spec.dtype) for name, spec in zip(feeds, case.inputs)
            ]
            outputs = paddle.utils.flatten(case.function(paddle, *inputs))
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        for parameter in main.global_block().all_parameters():
            tensor = paddle.static.global_scope().find_var(parameter.name).get_tensor()
            tensor.set(seeded(parameter.shape, parameter.name, random), paddle.CPUPlace())
        results = executor.run(main, feeds, outputs)
        paddle.static.save_inference_model(prefix, inputs, outputs, executor, program=main)
    return results


def export(name, case, form, folder):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    feeds = {f"x{index}": spec.sample(random) for index, spec in enumerate(case.inputs)}
    try:
        with paddle.utils.unique_name.guard():
            exporter = export_layer if case.is_layer else export_function
            results = exporter(case, feeds, str(folder / "model"), random)
    except Exception:
        (folder / "error.txt").write_text(traceback.format_exc(), encoding="utf-8")
        return
    np.savez_compressed(
        folder / "expected.npz", **feeds, **{f"y{index}": y for index, y in enumerate(results)}
    )
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    if form == "legacy":
        strip_call_stacks(folder / "model.pdmodel")


def strip_call_stacks(path):
    """They are most of the file, and name the exporter's folders."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for block in program.blocks:
        for op in block.ops:
            for attribute in op.attrs:
                if attribute.name == "op_callstack":
                    attribute.ClearField("strings")
    path.write_bytes(program.SerializeToString())


def main(form, folder=TESTS / "fixtures", *names):
    cases = runpy.run_path(str(TESTS / "cases.py"))["CASES"]
    for name in names or FIXTURES:
        if form in cases[name].forms:
            export(name, cases[name], form, Path(folder) / f"{name}.{form}")


if __name__ == "__main__":
    main(*sys.argv[1:])
