"""Which ops compute in integers, and which tensors share a range."""

from __future__ import annotations

from collections.abc import Iterator, Set
from enum import Enum, auto

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.quantizer.job import KEPT, Job
from mir.quantizer.layers import is_embedding, weighted_layer
from mir.quantizer.masks import masked_tensors
from mir.quantizer.sensitivity import activations
from mir.quantizer.tensors import is_real

_KERNELS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Abs, ops.Exp, ops.Sigmoid, ops.Tanh, ops.LeakyRelu, ops.HardSwish),
    *(ops.Gelu, ops.Elu, ops.PRelu, ops.Softmax, ops.ReduceMean, ops.ReduceSum),
)
"""Beside layers, what TFLite's specification computes in integers well enough."""
_INT8_ONLY = (ops.Elu, ops.PRelu)


class Role(Enum):
    COMPUTES = auto()
    """It rounds its result to a range of its own."""
    PASSES = auto()
    """Its results have the quantization of its one real operand, as in Reshape, MaxPool and Relu."""
    JOINS = auto()
    """Its operands must all take the quantization of its result, as in Concat."""


def real_operands(op: Operation) -> list[Value]:
    """Those that are quantized as tensors, which weights and sizes are not."""
    if is_embedding(op):
        return []
    if weighted_layer(op) or isinstance(op, ops.Resize):
        return [op.inputs[0]]
    return [value for value in op.inputs if is_real(value)]


def is_layer(op: Operation) -> bool:
    return op.sums_products or is_embedding(op)


def can_widen(op: Operation) -> bool:
    return not isinstance(op, _INT8_ONLY)


def has_fixed_range(op: Operation | None) -> bool:
    return op is not None and (isinstance(op, ops.Sigmoid | ops.Tanh | ops.Softmax) or is_embedding(op))


class Plan:
    def __init__(self, job: Job, bits: int, unlike_joins: Set[Operation] = frozenset()) -> None:
        self.graph = job.graph
        self.roles: dict[Operation, Role] = {}
        self._signal = activations(job.graph)
        self._masked = masked_tensors(job.graph, job.samples)
        job.left_float.clear()
        for op in job.graph.operations:
            if self._signal.isdisjoint(op.inputs + op.outputs):
                continue
            found = KEPT if op in job.kept else self._role_of(op, bits)
            if op in unlike_joins:
                found = "it joins parts of unlike magnitude, each of which has a range of its own"
            if isinstance(found, Role):
                self.roles[op] = found
            else:
                job.left_float[op] = found
        for op in self._pointless_ops(job.io != "float"):
            del self.roles[op]
            if not isinstance(op, ops.Shape) and not op.moves_elements:
                job.left_float[op] = "it lies between float ops"

    def owner(self, value: Value) -> Value:
        """The later tensor whose range this one takes, so that it is rounded only once; or itself."""
        while not value.is_output:
            users = {use.operation for use in value.uses if not isinstance(use.operation, ops.Shape)}
            if len(users) != 1 or self.roles.get(user := users.pop(), Role.COMPUTES) is Role.COMPUTES:
                break
            if user.averages or len(user.outputs) > 1 or not is_real(user.output):
                break
            value = user.output
        return value

    def source(self, value: Value) -> Value:
        """The earlier tensor whose quantization was passed on to this one; or itself."""
        while value.producer is not None and self.roles.get(value.producer) is Role.PASSES:
            value = real_operands(value.producer)[0]
        return value

    def readers(self, value: Value) -> Iterator[Operation]:
        """The integer ops that compute on the value, also after it has been moved or joined."""
        pending, seen = [value], set()
        while pending:
            for user, _ in pending.pop().uses:
                if user in self.roles and user not in seen:
                    seen.add(user)
                    if self.roles[user] is Role.COMPUTES:
                        yield user
                    else:
                        pending += filter(is_real, user.outputs)

    def writers(self, value: Value) -> Iterator[Operation]:
        """The integer ops that computed the value's elements."""
        pending, seen = [value], set()
        while pending:
            op = pending.pop().producer
            if op is not None and op in self.roles and op not in seen:
                seen.add(op)
                if self.roles[op] is Role.COMPUTES:
                    yield op
                else:
                    pending += real_operands(op)

    def _role_of(self, op: Operation, bits: int) -> Role | str:
        """Or the reason for which it stays in floats."""
        reals = [value for value in op.inputs + op.outputs if is_real(value)]
        if any(value.dtype != np.float32 or value.shape is None for value in reals):
            return "it is not on float32 tensors of known rank"
        if op.subgraphs:
            return "branches and loops are not quantized"
        if not op.is_builtin or any(value.type.containers for value in op.inputs + op.outputs):
            return "it has no integer form"
        role = self._integer_role(op, bits)
        if isinstance(role, Role) and not self._masked.isdisjoint(op.inputs):
            return "it reads a mask"
        if isinstance(role, Role) and not all(map(self._has_range, real_operands(op))):
            return "it reads infinities, or numbers made from sizes or integers"
        return role

    def _integer_role(self, op: Operation, bits: int) -> Role | str:
        if is_embedding(op) or weighted_layer(op):
            return Role.COMPUTES
        if isinstance(op, ops.MatMul) and min(op.a.rank, op.b.rank) > 1:
            return Role.COMPUTES
        if isinstance(op, _KERNELS):
            return Role.COMPUTES if bits == 8 or can_widen(op) else "it has no int16 form"
        if (op.keeps_scale and not isinstance(op, ops.Select | ops.TopK)) or _passes_its_scale_on(op):
            return Role.PASSES if len(real_operands(op)) == 1 else Role.JOINS
        return "it has no integer form"

    def _has_range(self, value: Value) -> bool:
        """Samples tell nothing of how far positions, counts and the like go."""
        array = value.constant
        return value in self._signal if array is None else bool(np.isfinite(array).all())

    def _pointless_ops(self, has_integer_interface: bool) -> list[Operation]:
        """Those of each connected group that holds no layer: rounding around it would only cost.

        A model without any layer has nothing else to quantize, and keeps them.
        """
        pointless: list[Operation] = []
        seen: set[Operation] = set()
        for first in self.roles:
            group = [] if first in seen else [first]
            seen.add(first)
            for op in group:
                values = [*real_operands(op), *filter(is_real, op.outputs)]
                for other in (
                    each for v in values for each in (v.producer, *(use.operation for use in v.uses))
                ):
                    if other is not None and other in self.roles and other not in seen:
                        seen.add(other)
                        group.append(other)
            edges = (value for op in group for value in op.inputs + op.outputs if is_real(value))
            is_at_the_interface = any(value.producer is None or value.is_output for value in edges)
            if not any(map(is_layer, group)) and not (has_integer_interface and is_at_the_interface):
                pointless += group
        return pointless if any(map(is_layer, self.graph.walk())) else []


def _passes_its_scale_on(op: Operation) -> bool:
    if isinstance(op, ops.AvgPool):
        return not op.include_pad and op.divisor is None
    if isinstance(op, ops.Resize) and op.region is None:
        is_plain = op.mode == "linear" and not op.antialias and op.aspect_ratio == "stretch"
        is_known = op.coordinates in ("asymmetric", "half_pixel", "align_corners")
        return op.mode == "nearest" or (
            is_plain and is_known and len(op.axes) == 2 and not is_real(op.target)
        )
    return isinstance(op, ops.Relu | ops.Clip | ops.Shape)
