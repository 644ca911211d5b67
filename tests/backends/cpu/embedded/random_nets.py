"""Seeded random integer networks, with odder shapes, windows, scales and zero points than real ones have."""

import math

import numpy as np

import mir
from mir import ops
from tests.support.random_int8_graphs import QuantizedGenerator

Q = mir.Quantization
_CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 20, 33]


def random_net(seed, steps=12, dtype="int8", arithmetic="litert"):
    """Its sizes are fixed. The ops that only move elements are those of `Generator`."""
    return _NetGenerator(seed, dtype, arithmetic).build(steps)


class _NetGenerator(QuantizedGenerator):
    def __init__(self, seed, dtype, arithmetic):
        self.arithmetic = arithmetic
        super().__init__(seed, False, dtype)

    def input(self, name, _):
        rng = self.rng
        sizes = [rng.choice([1, 2, 3, 5, 8, 11]) for _ in range(rng.choice([1, 2, 2, 2]))]
        shape = (rng.choice([1, 1, 2]), *sizes, rng.choice(_CHANNELS))
        return self.graph.input(name, self.dtype, shape, quantization=self.scheme(0.05))

    def nonempty(self, x, axis):
        return x

    def spread(self):
        """Mostly near 1, so that results neither vanish nor saturate. A power of two makes ties."""
        return 2.0 ** self.rng.choice([0, 1, -1, self.rng.uniform(-9, 9), *self.numbers.uniform(-1, 1, 12)])

    def scheme(self, step):
        """For a tensor whose scale would be about `step` in 8 bits."""
        step = np.clip(step * self.spread(), 1e-4, 4)
        step = 2.0 ** round(math.log2(step)) if self.rng.random() < 0.2 else step
        if self.dtype == "int16":
            return Q("int16", np.float32(step / 256), 0)
        zero_point = self.rng.choice([0, 128, 255, *self.numbers.integers(64, 192, 5).tolist()])
        return Q(self.dtype, np.float32(step), zero_point + int(np.iinfo(self.dtype).min))

    def step(self, x):
        return x.quantization.scale[0] * (256 if self.dtype == "int16" else 1)

    def computed(self, op_class, x, *others, gain=1, **attributes):
        attributes.setdefault("quantization", self.scheme(self.step(x) * gain))
        return self.add(op_class(x, *others, arithmetic=self.arithmetic, **attributes))

    def like(self, x, shape):
        limits = np.iinfo(self.dtype)
        data = self.numbers.integers(limits.min, limits.max + 1, shape).astype(self.dtype)
        return self.add(ops.Constant(data=data, quantization=self.scheme(self.step(x))))

    def layer(self, op_class, x, shape, axis=0, has_bias=True, **attributes):
        rng, outputs = self.rng, shape[axis]
        if math.prod(shape) > 6000:
            raise mir.MirError("too many weights")
        dtype = "uint8" if self.dtype == "uint8" else "int8"
        count = outputs if dtype == "int8" and rng.random() < 0.6 else 1
        scales = np.float32([self.spread() for _ in range(count)]) / (
            64 * (math.prod(shape) / outputs) ** 0.5
        )
        zero_point = rng.choice([0, 255, 128, rng.randrange(100, 156)]) if dtype == "uint8" else 0
        data = self.numbers.integers(-127, 128, shape) + 128 * (dtype == "uint8")
        scheme = Q(dtype, scales, [zero_point] * count, axis if count > 1 else None)
        operands = [self.add(ops.Constant(data=data.astype(dtype), quantization=scheme))]
        if has_bias and rng.random() < 0.8:
            wide = "int64" if self.dtype == "int16" and rng.random() < 0.7 else "int32"
            limit = rng.choice([3000] * 8 + [2**20, 2**30])
            sums = Q(wide, scheme.scales * x.quantization.scales, [0] * count, 0 if count > 1 else None)
            bias = self.numbers.integers(-limit, limit, outputs).astype(wide)
            operands.append(self.add(ops.Constant(data=bias, quantization=sums)))
        result = self.computed(op_class, x, *operands, **attributes)
        return self.make_clip(result) if rng.random() < 0.3 else result

    def geometry(self, x, dilates=True):
        """The channels, the window's sizes, and the attributes."""
        if x.rank not in (3, 4):
            raise mir.MirError("not an image")
        rng, axes = self.rng, range(x.rank - 2)
        size = [rng.choice([1, 1, 2, 3, 3, 4, 5]) for _ in axes] if rng.random() < 0.8 else [1] * len(axes)
        attributes = {"data_format": rng.choice(["NHWC"] * 5 + ["NCHW"])}
        for name in ["strides", "dilations"][: 1 + dilates]:
            attributes[name] = tuple(rng.choice([1, 1, 1, 1, 2, 3]) for _ in axes)
        if (kind := rng.random()) < 0.4:
            attributes["padding"] = rng.choice(["same_upper", "same_upper", "same_lower"])
        elif kind < 0.7:
            for side in ("padding_before", "padding_after"):
                attributes[side] = tuple(rng.randrange(extent + 2) for extent in size)
        return x.shape[-1 if attributes["data_format"] == "NHWC" else 1], tuple(size), attributes

    def make_conv(self, x):
        channels, size, attributes = self.geometry(x)
        groups = self.rng.choice([1, 1, 1, channels, channels, 2 - channels % 2])
        outputs = groups * self.rng.choice([1, 1, 1, 2, 3] if groups > 2 else _CHANNELS)
        op_class = ops.Conv2D if x.rank == 4 else ops.Conv1D
        return self.layer(op_class, x, (outputs, channels // groups, *size), groups=groups, **attributes)

    def make_deconv(self, x):
        channels, size, attributes = self.geometry(x)
        op_class = ops.DeConv2D if x.rank == 4 else ops.DeConv1D
        return self.layer(op_class, x, (channels, self.rng.choice(_CHANNELS), *size), 1, **attributes)

    def make_linear(self, x):
        outputs = self.rng.choice(_CHANNELS)
        if self.rng.random() < 0.2:
            return self.layer(ops.MatMul, x, (x.shape[-1], outputs), 1, has_bias=False)
        x = (
            self.add(ops.Flatten(x, first=1, last=x.rank - 1))
            if x.rank > 2 and self.rng.random() < 0.5
            else x
        )
        return self.layer(ops.FullyConnected, x, (outputs, x.shape[-1]))

    def make_matmul(self, x):
        other = self.rng.choice([x, self.pick()])
        if other.rank > 1 and self.rng.random() < 0.7:
            swapped = (*range(other.rank - 2), other.rank - 1, other.rank - 2)
            other = self.add(ops.Transpose(other, permutation=swapped))
        return self.computed(ops.MatMul, x, other, gain=64 * self.step(other) * x.shape[-1] ** 0.5)

    def make_pool(self, x):
        is_max = self.rng.random() < 0.5
        _, size, attributes = self.geometry(x, dilates=is_max)
        if "padding" not in attributes:
            attributes["rounding"] = self.rng.choice(["floor", "ceil"])
        classes = (ops.MaxPool1D, ops.MaxPool2D) if is_max else (ops.AvgPool1D, ops.AvgPool2D)
        return self.computed(
            classes[x.rank - 3], x, window_size=size, quantization=x.quantization, **attributes
        )

    def make_reduce(self, x):
        attributes = {"axes": tuple({self.axis(x), self.axis(x)}), "keep_dims": self.rng.random() < 0.7}
        op_class = self.rng.choice(
            [ops.ReduceMean, ops.ReduceMean, ops.ReduceSum, ops.ReduceMax, ops.ReduceMin]
        )
        if op_class in (ops.ReduceMax, ops.ReduceMin):
            attributes["quantization"] = x.quantization
        return self.computed(op_class, x, gain=4 if op_class is ops.ReduceSum else 1, **attributes)

    def make_clip(self, x):
        scheme = x.quantization if self.rng.random() < 0.8 else self.scheme(self.step(x))
        if self.rng.random() < 0.6:
            return self.computed(ops.Relu, x, quantization=scheme)
        low, high = self.rng.choice([(0.0, 6.0), (-1.0, 1.0)])
        return self.computed(ops.Clip, x, min=low, max=high, quantization=scheme)

    def make_unary(self, x):
        op_class = self.rng.choice(
            [ops.Tanh, ops.Sigmoid, ops.HardSwish, ops.LeakyRelu, ops.Requantize, ops.Abs, ops.Gelu]
        )
        if op_class not in (ops.Tanh, ops.Sigmoid):
            return self.computed(op_class, x)
        return self.computed(op_class, x, quantization=self.unit(is_signed=op_class is ops.Tanh))

    def unit(self, is_signed=False):
        """The fixed range that TFLite gives to a result up to 1."""
        if self.dtype == "int16":
            return Q("int16", 2**-15, 0)
        return Q(self.dtype, 2.0 ** (is_signed - 8), int(np.iinfo(self.dtype).min) + 128 * is_signed)

    def make_binary(self, x):
        alike = [value for value in self.values if value.shape == x.shape]
        other = self.rng.choice(self.rng.choice([alike, alike, self.values]))
        if self.rng.random() < 0.3:
            dims = x.shape[self.rng.randint(0, x.rank) :]
            other = self.like(x, [size if self.rng.random() < 0.7 else 1 for size in dims])
        op_class = self.rng.choice([ops.Add, ops.Add, ops.Sub, ops.Mul, ops.Mul, ops.PRelu])
        gain = 64 * self.step(other) if op_class is ops.Mul else 2
        return self.computed(op_class, *self.rng.sample([x, other], 2), gain=gain)

    def make_softmax(self, x):
        return self.computed(ops.Softmax, x, axis=self.axis(x), quantization=self.unit())

    def make_concat(self, x):
        return self.computed(ops.Concat, x, self.pick(), axis=self.axis(x), quantization=x.quantization)

    def make_resize(self, x):
        if x.rank != 4:
            raise mir.MirError("not an image")
        scales = self.builder.constant([self.rng.choice([1, 2, 3]), self.rng.choice([0.5, 1, 2])], np.float32)
        coordinates = self.rng.choice(["half_pixel", "asymmetric", "align_corners"])
        mode, axes = self.rng.choice(["linear", "nearest"]), self.rng.choice([(1, 2), (2, 3)])
        return self.computed(
            ops.Resize, x, scales, axes=axes, mode=mode, coordinates=coordinates, quantization=x.quantization
        )

    make_batch_norm = make_layer_norm = make_global_pool = make_conv
    make_select = make_pool
