"""How many of a model's tensors get every dim as an expression in the input symbols.

python -m benchmarks.shapes
"""

import contextlib
import io
import logging
import re
import time
from collections.abc import Callable

import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import mir
from mir.symbolic.dim import symbols_in
from tests.support.models import SHARED_MODELS, named_model

from .harness import hardware, table

_MODELS = {
    "minilm": lambda: named_model("minilm"),
    "PP-OCR detector": lambda: SHARED_MODELS / "onnx/PP-OCRv6_det_small.onnx",
    "PP-OCR classifier": lambda: SHARED_MODELS / "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx",
    "piper": lambda: named_model("piper"),
}
_FUNCTIONS = {"floor", "ceiling", "Min", "Max", "Mod"}


def prepared(path: object) -> onnx.ModelProto:
    """The model with a name on each dynamic input dim, and without stored shapes."""
    model = onnx.load(str(path))
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for number, value in enumerate(model.graph.input):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value < 1 and not dim.dim_param.isidentifier():
                dim.dim_param = f"input{number}_{axis}"
    return model


def computed_tensors(model: onnx.ModelProto) -> set[str]:
    return {name for node in model.graph.node if node.op_type != "Constant" for name in node.output if name}


def known_in_onnx(model: onnx.ModelProto) -> set[str]:
    allowed = _FUNCTIONS | {d.dim_param for v in model.graph.input for d in v.type.tensor_type.shape.dim}

    def is_known(dim: onnx.TensorShapeProto.Dimension) -> bool:
        if dim.HasField("dim_value"):
            return dim.dim_value >= 0
        return bool(dim.dim_param) and set(re.findall(r"[A-Za-z_]\w*", dim.dim_param)) <= allowed

    types = {value.name: value.type.tensor_type for value in [*model.graph.value_info, *model.graph.output]}
    return {name for name, t in types.items() if t.HasField("shape") and all(map(is_known, t.shape.dim))}


def by_onnx(model: onnx.ModelProto) -> tuple[set[str], set[str]]:
    return known_in_onnx(onnx.shape_inference.infer_shapes(model, data_prop=True)), set()


def by_onnxruntime(model: onnx.ModelProto) -> tuple[set[str], set[str]]:
    inference = SymbolicShapeInference(2**31 - 1, auto_merge=True, guess_output_rank=False, verbose=0)
    inference._preprocess(model)  # Its public entry drops the partial result of an incomplete run.
    while inference.run_:
        inference._infer_impl()
    inference._update_output_from_vi()
    return known_in_onnx(inference.out_mp_), set()


def by_mir(model: onnx.ModelProto) -> tuple[set[str], set[str]]:
    """The tensors known in the input symbols, and those that also need a size that depends on data."""
    graph = mir.load(model)
    known, with_data = set(), set()
    for name in computed_tensors(model):
        if (shape := graph.value(name).shape) is not None:
            depends = any(symbol in graph.symbol_sources for dim in shape for symbol in symbols_in(dim))
            (with_data if depends else known).add(name)
    return known, with_data


def cell(infer: Callable[[onnx.ModelProto], tuple[set[str], set[str]]], model: onnx.ModelProto) -> str:
    start = time.process_time()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            known, with_data = infer(model)
    except Exception as error:
        if infer is by_mir:
            raise
        return f"stops ({type(error).__name__})"
    rest = f" + {len(with_data):,}" if with_data else ""
    return f"{len(known & computed_tensors(model)):,}{rest} in {time.process_time() - start:.1f} s"


def main() -> None:
    logging.disable(logging.WARNING)
    mir.load(prepared(_MODELS["PP-OCR classifier"]()))  # The peers' imports are not timed either.
    rows = []
    for name, locate in _MODELS.items():
        model = prepared(locate())
        cells = [cell(infer, model) for infer in (by_onnx, by_onnxruntime, by_mir)]
        rows.append([name, f"{len(computed_tensors(model)):,}", *cells])
    print(table(["model", "tensors", "onnx.shape_inference", "ONNX Runtime's script", "mir"], rows))
    print("\nAfter a +: tensors whose dims also hold a size that depends on data. Times are CPU time.")
    print(hardware())


if __name__ == "__main__":
    main()
