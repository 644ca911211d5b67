"""Activations."""

from __future__ import annotations

import math

from mir import ops

from ..file.codes import MAX_BLOB_RANK
from ..file.param import FLOAT_MAX
from .emitter import Emitter, Written, plain
from .frames import NoLayerError


class ActivationRules(Emitter):
    def visit_Relu(self, op: ops.Relu) -> Written:
        return self.apply("ReLU", self.blob(op.x))

    def visit_LeakyRelu(self, op: ops.LeakyRelu) -> Written:
        return self.apply("ReLU", self.blob(op.x), {0: float(op.alpha)})

    def visit_Clip(self, op: ops.Clip) -> Written:
        low, high = -math.inf if op.min is None else op.min, math.inf if op.max is None else op.max
        if (low, high) == (0, math.inf):
            return self.apply("ReLU", self.blob(op.x))
        bounds = (float(min(max(each, -FLOAT_MAX), FLOAT_MAX)) for each in (min(low, high), high))
        return self.apply("Clip", self.blob(op.x), dict(enumerate(bounds)))

    def visit_Elu(self, op: ops.Elu) -> Written:
        return self.apply("ELU", self.blob(op.x), {0: float(op.alpha)})

    def visit_Sigmoid(self, op: ops.Sigmoid) -> Written:
        return self.apply("Sigmoid", self.blob(op.x))

    def visit_Tanh(self, op: ops.Tanh) -> Written:
        return self.apply("TanH", self.blob(op.x))

    def visit_Silu(self, op: ops.Silu) -> Written:
        return self.apply("Swish", self.blob(op.x))

    def visit_Erf(self, op: ops.Erf) -> Written:
        return self.apply("Erf", self.blob(op.x))

    def visit_Gelu(self, op: ops.Gelu) -> Written:
        return self.apply("GELU", self.blob(op.x), {0: int(op.approximate)})

    def visit_Softplus(self, op: ops.Softplus) -> Written:
        return self.apply("BNLL", self.blob(op.x))  # ncnn's Softplus overflows from 89 on

    def visit_HardSwish(self, op: ops.HardSwish) -> Written:
        return self.apply("HardSwish", self.blob(op.x), {0: 1 / 6, 1: 0.5})

    def visit_HardSigmoid(self, op: ops.HardSigmoid) -> Written:
        if op.alpha <= 0:
            raise NoLayerError("its slope must be positive")
        return self.apply("HardSigmoid", self.blob(op.x), {0: float(op.alpha), 1: float(op.beta)})

    def visit_PRelu(self, op: ops.PRelu) -> Written:
        slopes, b = self.arrays.get(op.b), self.b
        if slopes is not None and op.a.dims == op.output.dims:
            varying = [axis + op.a.rank - slopes.ndim for axis, size in enumerate(slopes.shape) if size > 1]
            if not varying:
                return self.apply("ReLU", self.blob(op.a), {0: float(slopes.item())})
            outer, inner = op.a.dims[: varying[0]], op.a.dims[varying[0] :]
            if len(varying) == 1 and set(outer) <= {1} and len(inner) <= MAX_BLOB_RANK:
                return self.apply("PReLU", self.blob(op.a, inner), {0: slopes.size}, [plain(slopes)])
        return b.plus(b.add(ops.Relu(op.a)), b.times(b.binary(ops.Min, op.a, 0), op.b))
