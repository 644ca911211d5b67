"""An IntegerLSTM as TFLite's operator, which has a tensor for each gate."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.types import TensorType
from mir.core.value import Value

from ..ops.recurrent import GATE_INPUTS, NORM_INPUTS
from ..source import Operand, StateOperand
from ..tensors import Stored
from ..verbatim import Verbatim

_INPUT_COUNT, _FIRST_STATE, _TANH = 24, 18, 4


def integer_lstm_operator(op: ops.IntegerLSTM) -> tuple[Verbatim, list[Operand]] | None:
    """None unless each gate's weights are constant, and have one scale."""
    tensors = {"weight": op.weight, "recurrence": op.recurrence, "bias": op.bias}
    tensors.update(zip(op.extra_roles, op.extras, strict=True))
    inputs: dict[int, Operand] = {0: op.x}
    for role, value in tensors.items():
        positions = NORM_INPUTS if role == "norm" else GATE_INPUTS[role]
        if (gates := _gates(value, len(positions))) is None:
            return None
        inputs.update(list(zip(positions, gates, strict=True))[op.couple_gates and len(positions) > 1 :])
    for offset, (before, after) in enumerate(
        zip((op.initial_hidden, op.initial_cell), op.outputs[1:], strict=True)
    ):
        inputs[_FIRST_STATE + offset] = StateOperand(before.type, before, after)
    gates_in_order = [op.gate_scales[gate] for gate in (0, 2, 3, 1)]
    schemes = [Quantization(np.int16, scale, 0) for scale in gates_in_order]
    schemes.append(Quantization(np.int8, op.hidden_scale, op.hidden_zero_point))
    options = {
        "fused_activation_function": _TANH,
        "cell_clip": op.cell_clip or 0.0,
        "proj_clip": op.projection_clip or 0.0,
        "time_major": op.time_major,
    }
    omitted = tuple(position for position in range(_INPUT_COUNT) if position not in inputs)
    operator = Verbatim("UNIDIRECTIONAL_SEQUENCE_LSTM", options, 1, omitted, len(schemes))
    intermediates = [TensorType(scheme.dtype, (0,), scheme) for scheme in schemes]
    return operator, [*(inputs[position] for position in sorted(inputs)), *intermediates]


def _gates(value: Value, count: int) -> list[Stored] | None:
    array, scheme = value.constant, value.quantization
    if array is None or (scheme is not None and scheme.axis not in (None, 0)):
        return None
    if scheme is None:
        return [Stored(part) for part in np.split(array, count)]
    scales = np.broadcast_to(scheme.scales, len(array)).reshape(count, -1)
    if scheme.common_zero_point != 0 or (scales != scales[:, :1]).any():
        return None
    parts = zip(np.split(array, count), scales[:, 0], strict=True)
    return [Stored(part, Quantization(scheme.dtype, scale, 0)) for part, scale in parts]
