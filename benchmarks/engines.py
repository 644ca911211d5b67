"""Engines for `harness.measure`. Bind one to a model with `partial(engine, path, feeds, threads)`."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

Feeds = Mapping[str, np.ndarray]
Call = Callable[[], object]


def mir_interpreter(path: Path, feeds: Feeds, threads: int) -> Call:
    return _mir("interpreter", path, feeds, threads)


def mir_cpu(path: Path, feeds: Feeds, threads: int) -> Call:
    return _mir("cpu", path, feeds, threads)


def _mir(backend: str, path: Path, feeds: Feeds, threads: int) -> Call:
    import mir

    compiled = mir.compile(mir.load(path), backend=backend, threads=threads)
    return lambda: compiled(feeds)


def onnx_reference(path: Path, feeds: Feeds, threads: int) -> Call:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(str(path))  # Its only threads are BLAS's, which the harness limits.
    return lambda: evaluator.run(None, dict(feeds))


def onnxruntime(path: Path, feeds: Feeds, threads: int) -> Call:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")  # some weights are subnormal
    session = InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def openvino(path: Path, feeds: Feeds, threads: int) -> Call:
    sys.modules["openvino.tools.ovc"] = None  # Its converter, unused here, sends telemetry when imported.
    from openvino import Core

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda: request.infer(dict(feeds))


def litert(path: Path, feeds: Feeds, threads: int, *, reference_kernels: bool = False) -> Call:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    indices = [detail["index"] for detail in interpreter.get_input_details()]

    def call() -> None:
        for index, array in zip(indices, feeds.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()

    return call


def ncnn(path: Path, blobs: Feeds, threads: int) -> Call:
    """`blobs` have no batch axis."""
    from ncnn import Mat, Net

    net = Net()
    net.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError(f"ncnn cannot load {path}")
    mats = {name: Mat(blob).clone() for name, blob in blobs.items()}

    def call() -> object:
        with net.create_extractor() as extractor:
            for name, mat in mats.items():
                extractor.input(name, mat)
            return [extractor.extract(name)[0] for name in net.output_names()]

    return call
