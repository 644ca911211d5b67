"""The int8 LSTM."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.integer.fixed_point import Scaling, scaling_of
from mir.integer.lstm import LstmScaling, least_variance, row_scales
from mir.integer.rescaling import Rescaling
from mir.integer.sigmoid import sigmoid_knots

from ..ir.views import INT8, INT16, INT32, Array, TensorView
from ..lowering.builder import NoKernelError
from .builder import RoutineBuilder
from .matrices import Matrix, Result, scaling_fields
from .routine import Fields, Parameters, shape_of, strides_of

_SATURATED = Result(INT32, 0, -(2**15), 2**15 - 1)
_UNSATURATED = Result(INT32, 0, -(2**17), 2**17)
"""Wide enough that its sum with an int16 saturates as that of any larger number does."""
_BY_GENERALITY = ["clamp", "twice", "wide"]


def lstm(b: RoutineBuilder, op: ops.IntegerLSTM) -> list[TensorView]:
    scaling, x = LstmScaling(op), b.dense_rows(b.views[op.x])
    extras: dict[str, Array] = {role: b.constant(value) for role, value in scaling.extras.items()}
    bias = b.constant(op.bias).astype(np.int64)
    if x.dtype != INT8 or 0 in x.shape or int(scaling.to_hidden.shift) > 0 or not scaling.to_hidden.mantissa:
        raise NoKernelError("its C kernel takes int8 sequences, and a hidden state of about unit size")

    first_bias = 0 * bias if "norm" in extras else bias
    from_input = _gates(b.constant(op.weight), first_bias, scaling_of(op.x), scaling.from_input, _UNSATURATED)
    from_hidden = _gates(
        b.constant(op.recurrence), 0 * bias, scaling.hidden, scaling.from_hidden, _UNSATURATED
    )
    projection = [_projection(scaling, extras)] if "projection" in extras else []
    _share_a_kernel([*from_input, *from_hidden, *projection])

    hidden, cell = b.dense(b.views[op.initial_hidden]), b.materialize(b.views[op.initial_cell])
    history, time = TensorView.new(INT8, op.outputs[0].dims), int(not op.time_major)
    multipliers = scaling.kept, scaling.update, scaling.to_hidden
    fields: Fields = {
        "from_input": [matrix.dense(b.core) for matrix in from_input],
        "from_hidden": [matrix.dense(b.core) for matrix in from_hidden],
        **({"projection": projection[0].dense(b.core)} if projection else {}),
        "batches": x.shape[1 - time],
        "steps": x.shape[time],
        "cells": len(bias) // 4,
        "outputs": hidden.shape[1],
        "x_batch": strides_of(x)[1 - time],
        "x_step": strides_of(x)[time],
        "y_batch": strides_of(history)[1 - time],
        "y_step": strides_of(history)[time],
        "cell_limit": scaling.cell_limit if scaling.cell_limit > 0 else 2**15,
        "multipliers": [int(each.mantissa) for each in multipliers],
        "shifts": [int(each.shift) for each in multipliers],
        "hidden_zero_point": scaling.hidden_zero_point,
        **_extra_fields(scaling, extras, bias),
    }
    options: Parameters = {role: role in extras for role in ("peephole", "norm", "projection")}
    options |= {"coupled": op.couple_gates, "knots": scaling.is_micro, "cell_bits": scaling.cell_bits}
    parameters = from_input[0].parameters(b.core) | options
    function = f"lstm_{zlib.crc32(repr(parameters).encode()):08x}"
    scratch = TensorView.new(INT32, (len(bias) + shape_of(hidden)[1] * bool(projection),))
    b.routine("lstm.h", function, "lstm", fields, (x, hidden, cell, scratch, history), None, parameters)
    last = history.sliced(time, shape_of(history)[time] - 1, 1)
    return [history, b.reshape(last, hidden.shape), cell]


def _gates(weight: Array, bias: Array, x: Scaling, factors: Array, result: Result) -> list[Matrix]:
    parts = (np.split(each, 4) for each in (weight.astype(np.int32), bias, factors.astype(np.float64)))
    return [
        Matrix(rows, offsets, x, Rescaling("twice", scales), result) for rows, offsets, scales in zip(*parts)
    ]


def _projection(scaling: LstmScaling, extras: dict[str, Array]) -> Matrix:
    limit = scaling.output_limit
    result = Result(INT32, scaling.hidden.zero_point, *((-limit, limit) if limit > 0 else (-128, 127)))
    return Matrix(
        extras["projection"].astype(np.int32),
        extras.get("projection_bias", np.zeros(1)).astype(np.int64),
        scaling.hidden._replace(zero_point=scaling.hidden_zero_point),
        Rescaling("twice", scaling.from_projection.astype(np.float64)),
        result,
    )


def _share_a_kernel(matrices: Sequence[Matrix]) -> None:
    if not all(matrix.has_plain_bytes for matrix in matrices):
        raise NoKernelError("its sums could overflow 32 bits")
    rescale = max((matrix.rescale for matrix in matrices), key=_BY_GENERALITY.index)
    if rescale == "clamp" and all(matrix.result is _UNSATURATED for matrix in matrices):
        rescale = "plain"
    per_channel = any(matrix.per_channel for matrix in matrices)
    for matrix in matrices:
        matrix.generalize(rescale, per_channel)


def _extra_fields(scaling: LstmScaling, extras: dict[str, Array], bias: Array) -> Fields:
    fields: Fields = (
        {"knots": TensorView.constant(sigmoid_knots().astype(np.uint16))} if scaling.is_micro else {}
    )
    if "peephole" in extras:
        fields["peephole"] = TensorView.constant(extras["peephole"].astype(INT16))
        fields["from_cell"] = scaling_fields("wide", scaling.from_cell, _UNSATURATED)
    if "norm" in extras:
        scales = row_scales(scaling.extras["norm"])
        fields["gains"] = TensorView.constant(extras["norm"].astype(INT16))
        fields["norm_bias"] = TensorView.constant(bias.astype(INT32))
        fields["from_norm"] = scaling_fields("wide", scales * 2**12, _SATURATED)
        fields["least_variances"] = [least_variance(part[0]) for part in np.split(scales, 4)]
    return fields
