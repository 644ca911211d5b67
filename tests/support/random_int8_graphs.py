"""Seeded random graphs of 8-bit quantized tensors. `random_feeds` makes their inputs."""

import numpy as np

import mir
from mir import ops
from mir.symbolic.dim import product

from .random_graphs import Generator, random_feeds


def random_int8_graph(seed, steps=10, *, symbolic=True, empty=False, **keywords):
    """Every third graph is uint8. The keywords go to each op that computes."""
    return _Int8Generator(seed, symbolic, "int8" if seed % 3 else "uint8", empty, keywords).build(steps)


class QuantizedGenerator(Generator):
    """It inherits the ops that move or select elements, and keeps the steps that the interpreter can run."""

    def check(self, result):
        super().check(result)
        if result.quantization is None:
            raise mir.MirError("not quantized")
        probe = self.graph.copy()
        probe.output(probe.operations[-1].outputs[0], "probe")
        mir.run(probe, random_feeds(probe, 0, self.witness))


class _Int8Generator(QuantizedGenerator):
    def __init__(self, seed, symbolic, dtype, empty, keywords):
        self.keywords = keywords
        super().__init__(seed, symbolic, dtype, empty)

    def input(self, name, shape):
        return self.graph.input(name, self.dtype, shape, quantization=self.scheme())

    def scheme(self):
        lowest = np.iinfo(self.dtype).min
        zero_point = lowest + self.rng.choice([0, 128, self.rng.randrange(64, 192)])
        return mir.Quantization(self.dtype, np.float32(self.rng.uniform(0.02, 0.08)), int(zero_point))

    def computed(self, op_class, *operands, **attributes):
        return self.add(op_class(*operands, **{"quantization": self.scheme(), **self.keywords, **attributes}))

    def stored(self, *shape, fan_in=1, axis=None):
        stored = self.numbers.integers(-127, 128, self.weights(*shape).shape)
        count = 1 if axis is None or self.dtype == "uint8" or not shape[axis] else shape[axis]
        scales = (self.numbers.uniform(0.005, 0.015, count) / max(fan_in, 1) ** 0.5).astype(np.float32)
        zero_point = 0 if self.dtype == "int8" else self.rng.randrange(120, 136)
        scheme = mir.Quantization(self.dtype, scales, [zero_point] * count, axis if count > 1 else None)
        data = (stored + 128 * (self.dtype == "uint8")).astype(self.dtype)
        return self.add(ops.Constant(data=data, quantization=scheme))

    def layer(self, op_class, x, *shape, **attributes):
        weight = self.stored(*shape, fan_in=product(shape[1:]), axis=self.rng.choice([None, 0]))
        scales = np.float32(weight.quantization.scale) * np.float32(x.quantization.scale[0])
        scheme = mir.Quantization("int32", scales, [0] * len(scales), weight.quantization.axis)
        bias = ops.Constant(data=self.numbers.integers(-3000, 3000, shape[0], np.int32), quantization=scheme)
        return self.computed(op_class, x, weight, *[self.add(bias)][: self.rng.random() < 0.7], **attributes)

    def make_unary(self, x):
        op_class = self.rng.choice(
            [ops.Relu, ops.Tanh, ops.Sigmoid, ops.HardSwish, ops.LeakyRelu, ops.Requantize]
        )
        return self.computed(op_class, x, quantization=self.rng.choice([x.quantization, self.scheme()]))

    def make_binary(self, x):
        other = self.stored(x.shape[-1]) if self.rng.random() < 0.3 else self.rng.choice(self.values)
        return self.computed(self.rng.choice([ops.Add, ops.Sub, ops.Mul, ops.PRelu, ops.Max]), x, other)

    def make_conv(self, x):
        channels, (size, geometry) = self.image(x), self.window()
        groups = self.rng.choice([1, 1, channels or 1, 2 - channels % 2])
        outputs = groups * self.rng.choice([1, 2] if groups > 2 else [1, 3, 8])
        return self.layer(ops.Conv2D, x, outputs, channels // groups, *size, groups=groups, **geometry)

    def make_deconv(self, x):
        weight = self.stored(self.image(x), self.rng.randint(1, 4), 3, 2, fan_in=2 * self.image(x))
        return self.computed(ops.DeConv2D, x, weight, strides=(2, 2), padding_before=(1, 0))

    def make_linear(self, x):
        return self.layer(ops.FullyConnected, x, self.rng.choice([1, 1, 5, 16]), x.shape[-1])

    def make_matmul(self, x):
        return self.computed(ops.MatMul, x, self.stored(x.shape[-1], self.rng.choice([1, 7]), fan_in=8))

    def make_pool(self, x):
        size, geometry = self.window()
        op_class = self.rng.choice([ops.MaxPool2D, ops.AvgPool2D])
        return self.computed(op_class, x, window_size=size, quantization=x.quantization, **geometry)

    def make_global_pool(self, x):
        self.image(x)
        return self.computed(ops.GlobalAvgPool, x)

    def make_reduce(self, x):
        return self.computed(ops.ReduceMean, x, axes=(self.axis(x),), keep_dims=self.rng.random() < 0.7)

    def make_softmax(self, x):
        unit = mir.Quantization(self.dtype, 1 / 256, int(np.iinfo(self.dtype).min))
        return self.computed(ops.Softmax, x, axis=self.axis(x), quantization=unit)

    def nonempty(self, x, axis):
        return x

    make_batch_norm = make_layer_norm = make_select = make_linear
