"""An ExportedProgram in memory, put in the archive's form by PyTorch's own serialiser."""

from __future__ import annotations

import functools
import json
from typing import Any

from mir.base.errors import MirError
from mir.core.types import as_dtype
from mir.core.weights import MissingArray

from .archive import without_data
from .program import SCHEMA_MAJOR, Program, Weight


def describe(exported: Any) -> Program:
    import torch  # loaded already, since the caller holds one of its objects
    from torch._export.serde import serialize

    try:
        serializer = serialize.GraphModuleSerializer(exported.graph_signature, exported.module_call_graph)
        # How inputs and outputs nest is of no use here, and fails for classes without a serialised name.
        serializer.serialize_module_call_graph = lambda _: []
        serializer.serialize_sym_op_inputs = functools.partial(_operands, serializer)
        module = serializer.serialize(exported.graph_module)
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()
        raise MirError(f"PyTorch cannot serialise this program: {cause[-1] if cause else error!r}") from error
    ranges = serialize.serialize_range_constraints(exported.range_constraints)
    model = {
        "graph_module": serialize._dataclass_to_dict(module),
        "range_constraints": serialize._dataclass_to_dict(ranges),
        "guards_code": list(getattr(exported, "_guards_code", ())),
        "verifiers": [exported.dialect],
        "schema_version": {"major": SCHEMA_MAJOR},
    }
    tensors = {**exported.state_dict, **exported.constants}
    model = json.loads(json.dumps(model))  # its keys and enums are classes of PyTorch's until now
    weights = {key: _weight(key, x) for key, x in tensors.items() if isinstance(x, torch.Tensor)}
    graphs = [each.graph for each in exported.graph_module.modules() if hasattr(each, "graph")]
    written = {
        str(node.target): frozenset(each.name for each in node.target._schema.arguments if each.is_write)
        for graph in graphs
        for node in graph.nodes
        if hasattr(node.target, "_schema")
    }
    return Program(model, weights, written)


def _operands(serializer: Any, function: Any, arguments: Any) -> list[Any]:
    """Those of an operation on numbers. PyTorch's own method refuses some, such as `math.floor`."""
    from torch._export.serde.schema import NamedArgument

    is_aten = hasattr(function, "_schema")
    names = [each.name for each in function._schema.arguments] if is_aten else [""] * len(arguments)
    return [NamedArgument(name, serializer.serialize_input(each)) for name, each in zip(names, arguments)]


def _weight(key: str, tensor: Any) -> Weight:
    """A view of the tensor's own memory."""
    import torch

    dtype = as_dtype(str(tensor.dtype).removeprefix("torch."))
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        return Weight(MissingArray(dtype, tuple(tensor.shape), without_data(key)), key)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return Weight(
            MissingArray(dtype, tuple(tensor.shape), f"'{key}' is no plain tensor. Export plain ones."), key
        )
    plain = tensor.detach().cpu().resolve_conj()
    if dtype.isbuiltin == 2:  # one of ml_dtypes, which PyTorch cannot hand to numpy by itself
        plain = plain.view(torch.int16 if dtype.itemsize == 2 else torch.uint8)
    view = (dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.is_conj())
    return Weight(plain.numpy().view(dtype), tensor.untyped_storage().data_ptr() or key, view)
