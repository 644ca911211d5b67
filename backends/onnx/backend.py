"""The standard `onnx.backend` interface. This module can stand wherever a backend is expected."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import mir
from mir.base.errors import MirError

from .file.graphs import domain_of

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """A model that is ready for many runs."""

    def __init__(self, graph: mir.Graph, backend: str) -> None:
        self.graph = graph
        self._executor = mir.compile(graph, backend)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in order or by name. The outputs can be indexed by position or by name."""
        if not isinstance(inputs, Mapping):
            inputs = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            names = [value.name for value in self.graph.inputs]
            if len(inputs) != len(names):
                raise MirError(f"{len(inputs)} inputs were given, but the model takes {len(names)}: {names}.")
            inputs = dict(zip(names, inputs))
        results = self._executor(inputs)
        names = [value.name for value in self.graph.outputs]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", names)(*(results[name] for name in names))
        return outputs


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(
    model: onnx.ModelProto, device: str = "CPU", backend: str = "interpreter", **kwargs: Any
) -> PreparedModel:
    """`backend` names one of mir's executors. Options meant for other ONNX backends are ignored."""
    if not supports_device(device):
        raise MirError(f"mir runs on the CPU, not on {device!r}.")
    return PreparedModel(mir.load(model), backend)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    try:
        operations = list(mir.load(model).walk())
    except MirError:
        return False
    return supports_device(device) and all(
        op.lowering for op in operations if isinstance(op, mir.ops.Foreign)
    )


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node, in the opset `opset_version` or else the newest."""
    feeds = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs))
    arrays = {name: np.asarray(array) for name, array in feeds.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = {domain_of(node): 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
    )
    return run_model(model, arrays, device, **kwargs)
