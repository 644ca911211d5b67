"""From an operator's type, parameters and operands to a call of the function that it stands for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from ...pytorch import ops as functions
from ...pytorch.ops import Lowering, TorchBuilder, parameters
from ..file import Operator
from .functional import PYTHON_API, SUBSCRIPT_KEYS
from .leftovers import call_leftover
from .modules import DESCRIPTIVE, FUNCTION_OF, MODULES
from .node import RULES, OperatorNode
from .results import used_results

_SYNONYMS = {
    "self": ("input",),
    "tensor": ("input",),
    "shape": ("size",),
    "sizes": ("size", "repeats"),
    "split_size_or_sections": ("split_size",),
}
_SIZES = ("size", "shape", "sizes", "output_size")

_SHARED_WITH_ATEN = {
    "F": """avg_pool1d avg_pool2d avg_pool3d batch_norm celu conv1d conv2d conv3d conv_transpose1d
        conv_transpose2d conv_transpose3d elu gelu glu group_norm hardshrink hardsigmoid hardswish hardtanh
        layer_norm leaky_relu linear log_softmax max_pool1d max_pool2d max_pool3d mish pad pairwise_distance
        pixel_shuffle pixel_unshuffle prelu relu relu6 rms_norm rrelu scaled_dot_product_attention selu
        sigmoid silu softmax softplus softshrink tanh threshold""",
    "Tensor": """clone contiguous copy expand expand_as fill index_put masked_fill new_empty new_ones
        new_zeros permute repeat reshape reshape_as select to type_as unflatten view""",
    "torch": """addmm amax amin arange argmax argmin baddbmm bitwise_and bitwise_left_shift bitwise_not
        bitwise_or bitwise_right_shift bitwise_xor bmm cat chunk clamp clone complex cross cumprod cumsum diag
        einsum empty empty_like eq fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn fft.irfft fft.irfft2
        fft.irfftn fft.rfft fft.rfft2 fft.rfftn flatten flip full full_like gather ge gt imag index_select le
        logical_and logical_not logical_or logical_xor logsumexp lt masked_select matmul max mean min mm mv
        narrow ne norm ones ones_like permute positive prod randn randn_like real repeat_interleave roll
        scatter_add slice_scatter split squeeze stack std sum t tensor_split tile topk transpose unbind
        unsqueeze var view_as_complex view_as_real zeros zeros_like""",
}
"""The ones that pnnx is known to write."""


def operator_types() -> list[str]:
    return [
        *(f"{space}.{name}" for space, names in _SHARED_WITH_ATEN.items() for name in names.split()),
        *(f"nn.{name}" for name in (*FUNCTION_OF, *MODULES)),
        *PYTHON_API,
    ]


_ATEN_NAMES = {key.partition(".")[0] for key in (*functions.ATEN, *functions.COMPLEX)}
_LIST_MAKERS = ("split", "chunk", "unbind", "meshgrid", "broadcast_tensors", "aten::where")


@RULES.lowers(
    *operator_types(),
    *(f"{space}.{name.replace('fft_', 'fft.', 1)}" for space in _SHARED_WITH_ATEN for name in _ATEN_NAMES),
    *(f"aten::{name}" for name in _ATEN_NAMES),
)
def call_operator(b: TorchBuilder, node: OperatorNode) -> list[Any]:
    count = len(node.outputs)
    b.result_count = node.packed_count or count
    b.needs_all_results = b.result_count > 1
    if node.op_type.startswith("aten::"):
        results = call_leftover(b, node)
    elif node.op_type.startswith("nn.") and node.packed_count is None:
        return used_results(b, node, functools.partial(_call, b, node))
    else:
        results = _call(b, node)
    is_list = node.op_type.endswith(_LIST_MAKERS)
    if node.packed_count is not None or (is_list and count == 1 < len(results)):
        return [results]
    if len(results) < count or None in results[:count]:
        raise UnsupportedError(f"it has {count} results here, not all of which mir gives")
    return results if is_list else results[:count]


def _call(b: TorchBuilder, node: OperatorNode, **overrides: Any) -> list[Any]:
    op, inputs = node.operator, node.inputs
    op_type, given = op.type, op.parameters | overrides
    if op_type.startswith("nn."):
        given = {key: value for key, value in given.items() if key not in DESCRIPTIVE}
        layer = op_type.removeprefix("nn.")
        op_type = f"F.{FUNCTION_OF[layer]}" if layer in FUNCTION_OF else op_type
    if op_type in ("torch.max", "torch.min") and len(inputs) == 2 and "dim" not in op.keywords:
        op_type += "imum"

    own = MODULES.get(op_type.removeprefix("nn.")) if op_type.startswith("nn.") else PYTHON_API.get(op_type)
    name = op_type.replace(".fft.", ".fft_").partition(".")[2]
    lowering = own or functions.find(name)
    if lowering is None:
        raise UnsupportedError("mir has no lowering for it")
    arguments = _bind(b, lowering, op, given, inputs, node.weights)
    stored = node.declared[0].dtype if node.declared else None
    if "dtype" in parameters(lowering) and arguments.get("dtype") is None and stored is not None:
        arguments["dtype"] = stored  # pnnx leaves out that of softmax, cumsum and others
    if own is None:
        return functions.apply(b, name, "default", arguments)
    if "subscript" not in arguments and any(isinstance(each, functions.Complex) for each in inputs):
        raise UnsupportedError("it is not supported on complex tensors")
    results = functions.call(b, own, arguments)
    if op.type == "Tensor.index":
        _check_index(op, results[0])
    return results


def _bind(
    b: TorchBuilder,
    lowering: Lowering,
    op: Operator,
    given: dict[str, Any],
    inputs: Sequence[Any],
    weights: dict[str, Value],
) -> dict[str, Any]:
    """Keywords first. The operands that none names then take the free places in order."""
    known = parameters(lowering)
    if "weights" in known:
        given["weights"] = weights
    else:
        given |= weights
        if given.get("bias") is True:
            raise MirError("it has bias=True, but no @bias. Convert the model again.")
        if given.get("bias") is False:
            given["bias"] = None

    free = list(zip(op.inputs, inputs))
    for key, operand in op.keywords.items():
        slot = next((slot for slot, (name, _) in enumerate(free) if name == operand), None)
        if slot is None:
            raise MirError(
                f"${key} names '{operand}', which is not one of its inputs. Convert the model again."
            )
        if key in known or "inputs" not in known:
            given[key] = free.pop(slot)[1]
    arguments = {_spelling(key, known): value for key, value in given.items()}
    if "subscript" in known:
        arguments["subscript"] = {key: arguments.pop(key) for key in SUBSCRIPT_KEYS & arguments.keys()}

    operands = [value for _, value in free]
    if op.type.startswith("nn.") and len(operands) > 1:  # a weight that layers share is listed here too
        operands = [x for x in operands if not _repeats_a_weight(x, weights)]
    if gathering := next(
        (key for key in ("tensors", "inputs") if key in known and key not in arguments), None
    ):
        arguments[gathering] = operands[0] if operands and isinstance(operands[0], list) else operands
    else:
        places = [key for key in known if key not in arguments]
        if op.type.startswith("nn."):
            places = [key for key in places if key == "input"]
        if len(operands) > len(places):
            raise UnsupportedError(f"it has {len(inputs)} inputs, which is too many")
        arguments |= zip(places, operands)
    for key in _SIZES:  # traced arithmetic may leave a size as a float
        if isinstance(arguments.get(key), list):
            arguments[key] = [_whole(b, size) for size in arguments[key]]
    return arguments


def _repeats_a_weight(x: Any, weights: dict[str, Value]) -> bool:
    is_constant = isinstance(x, Value) and isinstance(x.producer, ops.Constant)
    return is_constant and any(x.type == weight.type for weight in weights.values())


def _check_index(op: Operator, result: Value) -> None:
    """pnnx writes a constant index of several dims as a flat list, which picks other elements."""
    stored = op.types.get(op.outputs[0])
    if stored is not None and len(stored.dims) != result.rank:
        raise UnsupportedError("pnnx lost the shape of a constant index. Use `torch.export` for this model")


def _spelling(key: str, known: dict[str, Any]) -> str:
    return next((each for each in (key, *_SYNONYMS.get(key, ())) if each in known), key)


def _whole(b: TorchBuilder, size: Any) -> Any:
    if not isinstance(size, Value):
        return int(size) if isinstance(size, float) else size
    whole = b.cast(size, np.int64)
    return known if isinstance(known := b.as_dim(whole), int) else whole
