"""What the lowerings of integer ops share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.integer.fixed_point import Scaling, scaling_of
from mir.integer.stored import clip_bounds
from mir.ops.activation import bounds_of
from mir.symbolic.dim import Size

from ..ir import functions as f
from ..ir.formula import Function, apply
from ..ir.target import Target
from ..ir.views import INT8, INT16, INT32, UINT8, Buffer, DType, TensorView
from ..lowering.builder import NoKernelError
from ..lowering.elementwise import cast
from ..lowering.visitor import Lowering
from .cores import Core
from .matrices import Result
from .routine import Fields, Parameters, Routine, c_type, short_name

ACTIVATIONS = (INT8, UINT8, INT16)


class RoutineBuilder(Lowering):
    """Kernels take signed integers. A uint8 tensor is moved down by 128 for them, and back."""

    def __init__(self, core: Core, target: Target, bound: set[str]) -> None:
        super().__init__(target, bound)
        self.core = core
        self.clamped: dict[Buffer, tuple[int, int]] = {}
        """The bounds that a layer has already kept its stored result to."""
        self._signed: dict[Buffer, Buffer] = {}

    def routine(
        self,
        header: str,
        function: str,
        struct: str,
        fields: Fields,
        operands: Sequence[TensorView | None],
        target: TensorView | None,
        parameters: Parameters,
        lead: int | None = None,
    ) -> None:
        parameters = {**parameters, "function": function}
        self.call(
            Routine(header, function, struct, fields, tuple(operands), parameters=parameters, lead=lead),
            target,
        )

    def check_indices(self, indices: TensorView, size: Size) -> None:
        self._check("outside", "x[i] < -check->limit || x[i] >= check->limit", indices, size)

    def refuse_where(self, comparison: Function, x: TensorView, number: int) -> None:
        name = {f.LESS: "below", f.EQUAL: "equal"}[comparison]
        self._check(name, comparison.scalar.format("(int64_t)x[i]", "check->limit"), x, number)

    def _check(self, name: str, fails: str, x: TensorView, limit: Size) -> None:
        function, fields = f"any_{name}_{short_name(x.dtype)}", {"count": x.size, "limit": limit}
        self.routine(
            "check.h",
            function,
            "check",
            fields,
            (self.dense(x),),
            None,
            {"x": c_type(x.dtype), "fails": fails},
        )

    def scaling(self, value: Value) -> Scaling:
        if value.quantization is None or value.dtype not in ACTIVATIONS or 0 in value.dims:
            raise NoKernelError("its C kernel takes activations of 8 or 16 bits")
        return scaling_of(value)

    def signed(self, value: Value) -> tuple[TensorView, Scaling]:
        return self.as_signed(self.views[value]), signed_scaling(self.scaling(value))

    def as_signed(self, view: TensorView) -> TensorView:
        if view.dtype != UINT8:
            return view
        twin = self._signed.get(view.buffer)
        return self._moved(view, INT8, -128) if twin is None else replace(view, buffer=twin)

    def as_stored(self, view: TensorView, dtype: DType) -> TensorView:
        """Undoes `as_signed`. Its step is dropped later, if every reader takes the signed tensor."""
        if dtype != UINT8:
            return view
        stored = self._moved(view, UINT8, 128)
        if view.transposed(view.memory_order()).is_whole:
            self._signed[stored.buffer] = view.buffer
        return stored

    def result_of(self, op: Operation) -> Result:
        """The op's result as a kernel stores it, clamped for a Relu or Clip that is its only reader."""
        value = op.output
        scaling, user = self.scaling(value), next(iter(value.uses)).operation if value.uses else None
        low, high = scaling.lowest, scaling.highest
        if isinstance(user, ops.Relu | ops.Clip) and value.use_count == 1 and not value.is_output:
            low, high = stored_bounds(user) or (low, high)
        offset = 128 if scaling.dtype == UINT8 else 0
        return Result(
            INT8 if offset else scaling.dtype, scaling.zero_point - offset, low - offset, high - offset
        )

    def delivered(self, op: Operation, view: TensorView, result: Result) -> TensorView:
        """A kernel's signed result in the op's own dtype."""
        offset, stored = 128 * (op.output.dtype == UINT8), self.as_stored(view, op.output.known_dtype)
        self.clamped[stored.buffer] = result.low + offset, result.high + offset
        return stored

    def _moved(self, view: TensorView, dtype: DType, offset: int) -> TensorView:
        if (array := view.array()) is not None:
            return TensorView.constant((array.astype(np.int16) + offset).astype(dtype))
        return self.compute(
            lambda x: apply(f.SAME_NUMBER, apply(f.WRAPPING_ADD, cast(x, INT32), offset), dtype=dtype), view
        )


def signed_scaling(scaling: Scaling) -> Scaling:
    return (
        scaling._replace(dtype=INT8, zero_point=scaling.zero_point - 128)
        if scaling.dtype == UINT8
        else scaling
    )


def stored_bounds(op: ops.Relu | ops.Clip) -> tuple[int, int] | None:
    """The bounds to which the op clamps the stored integers, or None if it also rescales them."""
    scheme = op.x.quantization
    if scheme is None or not scheme.is_per_tensor or scheme != op.output.quantization:
        return None
    low, high = clip_bounds(scheme, *bounds_of(op), op.arithmetic)
    return min(low, high), high
