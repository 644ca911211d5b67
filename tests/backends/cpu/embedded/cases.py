"""Graphs that reach every variant of the integer kernels. Each has many outputs, so that one build serves."""

import numpy as np

import mir
from mir import ops

Q = mir.Quantization


class Net:
    def __init__(self, seed=0):
        self.graph, self.random = mir.Graph(), np.random.default_rng(seed)

    def scheme(self, dtype, scale=0.05):
        if dtype == "int16":
            return Q(dtype, scale / 256, 0)
        return Q(dtype, scale, int(self.random.integers(-60, 60)) + 128 * (dtype == "uint8"))

    def input(self, dtype, *shape):
        return self.graph.input(f"x{len(self.graph.inputs)}", dtype, shape, quantization=self.scheme(dtype))

    def add(self, op):
        return self.graph.add(op)

    def relu(self, x):
        return self.add(ops.Relu(x, quantization=x.quantization))

    def output(self, *values):
        for value in values:
            self.graph.output(value)

    def parameters(self, x, shape, axis=0, per_channel=True, dtype="int8", gain=1.0):
        """A weight and a bias that keep results within the range of `scheme`."""
        outputs, depth = shape[axis], np.prod(shape) // shape[axis]
        scales = self.random.uniform(0.5, 1.5, outputs if per_channel else ()) * gain / (127 * depth**0.5)
        zero_point = 120 if dtype == "uint8" else 0
        scheme = Q(dtype, scales.astype("f"), zero_point, axis if per_channel else None)
        data = self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)
        wide = "int64" if x.dtype == "int16" else "int32"
        sums = Q(wide, scheme.scales * x.quantization.scales, 0, 0 if per_channel else None)
        bias = self.random.integers(-3000, 3000, outputs).astype(wide)
        return [self.add(ops.Constant(data=d, quantization=q)) for d, q in ((data, scheme), (bias, sums))]

    def conv(self, x, outputs, window, groups=1, weights=(), **attributes):
        shape = (outputs, x.shape[-1] // groups, *window)
        operands = self.parameters(x, shape, **dict(weights))
        op = ops.Conv2D if len(window) == 2 else ops.Conv1D
        scheme = self.scheme(x.dtype.name)
        return self.add(
            op(x, *operands, groups=groups, data_format="NHWC", quantization=scheme, **attributes)
        )

    def dense(self, x, outputs, **weights):
        operands = self.parameters(x, (outputs, x.shape[-1]), **weights)
        return self.add(ops.FullyConnected(x, *operands, quantization=self.scheme(x.dtype.name)))


def convolutions(n, dtype="int8"):
    same = {"padding": "same_upper"}
    for channels in (3, 8, 18):
        x = n.conv(n.input(dtype, 2, 7, 5, channels), channels, (1, 1))
        chain = n.relu(n.conv(x, 5, (3, 3), **same))
        chain = n.conv(n.conv(chain, 16, (1, 1)), 16, (3, 3), groups=16, **same)
        n.output(n.conv(n.conv(chain, 16, (1, 1)), 2, (2, 2), strides=(2, 1)))
        n.output(n.conv(x, 7, (2, 3), dilations=(3, 2), padding_before=(4, 1), padding_after=(0, 3)))
        n.output(n.conv(x, channels, (3, 3), groups=channels, strides=(2, 2), **same))
        n.output(n.conv(x, 2 * channels, (5, 2), groups=channels, dilations=(1, 2), **same))
    n.output(n.conv(x, 6, (7, 5)), n.conv(x, 12, (3, 1), groups=3), n.conv(x, 18, (1, 1), 18, {"gain": 300}))
    n.output(n.conv(n.input(dtype, 1, 9, 1, 12), 12, (9, 1), groups=12))
    n.output(n.conv(n.input(dtype, 1, 11, 4), 6, (4,), strides=(2,), weights={"per_channel": False}))
    planes = n.add(ops.Transpose(n.conv(x, 3, (2, 2)), permutation=(0, 3, 1, 2)))
    n.output(n.dense(n.add(ops.Reshape(planes, n.graph.constant([2, -1]))), 5))
    for attributes in ({"strides": (2, 3), **same}, {"strides": (2, 2), "dilations": (2, 1)}):
        operands, scheme = n.parameters(x, (18, 5, 3, 2), axis=1), n.scheme(dtype)
        n.output(n.add(ops.DeConv2D(x, *operands, data_format="NHWC", quantization=scheme, **attributes)))


def products(n, dtype="int8"):
    for rows, depth, outputs in ((1, 1, 16), (1, 37, 7), (1, 44, 1), (1, 700, 9), (5, 24, 6), (3, 10, 3)):
        x = n.input(dtype, rows, depth)
        n.output(n.dense(x, outputs), n.dense(x, outputs, per_channel=False))
    a, b = n.input(dtype, 2, 3, 19), n.input(dtype, 19, 5)
    n.output(n.add(ops.MatMul(a, b, quantization=n.scheme(dtype, 1.0))))


def others(n, dtype="int8", channel_counts=(2, 7, 20, 19)):
    for channels in channel_counts:
        x, pool = n.input(dtype, 1, 6, 5, channels), {"data_format": "NHWC", "padding": "same_upper"}
        n.output(n.add(ops.MaxPool2D(x, window_size=(3, 2), strides=(2, 2), **pool)))
        n.output(n.add(ops.AvgPool2D(x, window_size=(3, 3), quantization=x.quantization, **pool)))
        mean = n.add(ops.ReduceMean(x, axes=(1, 2), keep_dims=True, quantization=n.scheme(dtype, 0.02)))
        gated = n.add(ops.Mul(x, mean, quantization=n.scheme(dtype)))
        n.output(n.relu(n.add(ops.Add(gated, x, quantization=n.scheme(dtype, 0.08)))))
    wide, lowest = dtype == "int16", np.iinfo(dtype).min
    unit = Q(dtype, 2**-15, 0) if wide else Q(dtype, 2**-8, lowest)
    n.output(n.add(ops.Softmax(x, axis=3, quantization=unit)), n.add(ops.Sigmoid(x, quantization=unit)))
    n.output(n.add(ops.ArgMax(x, axis=2)), n.add(ops.ReduceMin(x, axes=(3,))))
    n.output(n.add(ops.Gelu(x, quantization=n.scheme(dtype))))
    n.output(n.add(ops.LeakyRelu(x, alpha=0.2, quantization=n.scheme(dtype, 0.04))))
    n.output(n.add(ops.Requantize(x, quantization=n.scheme("int8" if wide else "int16"))))


def unsigned(n):
    x = n.conv(n.input("uint8", 1, 5, 4, 6), 9, (3, 3), weights={"dtype": "uint8", "per_channel": False})
    x = n.conv(n.relu(x), 9, (2, 1), groups=9, weights={"dtype": "uint8", "per_channel": False})
    n.output(n.dense(x, 5), n.add(ops.Add(x, x, quantization=n.scheme("uint8"))))
    others(n, "uint8", channel_counts=[8])


def extremes(n):
    """Saturated biases beside dead and live weights, and factors whose products are ties."""
    x, result = n.input("int8", 1, 4, 4, 8), Q("int8", 0.0235, -100)
    for scales in ([0.01, 1e-10, 1e-20], [0.01, 2.7e-8, 3e-8]):
        weight = ops.Constant(data=np.full((3, 8, 1, 1), 127, "int8"), quantization=Q("int8", scales, 0, 0))
        sums = Q("int32", np.multiply(scales, 0.05), 0, 0)
        bias = ops.Constant(data=np.int32([100, -(2**31), 2**31 - 1]), quantization=sums)
        n.output(n.add(ops.Conv2D(x, n.add(weight), n.add(bias), data_format="NHWC", quantization=result)))
    x = n.graph.input("counts", "int8", (256, 1), quantization=Q("int8", 0.5, 0))
    for scale in (0.75, 1.25, 1.75, 2.75, 0.25):
        weight = ops.Constant(data=np.int8([[1], [3], [7], [-11]]), quantization=Q("int8", 0.25, 0))
        n.output(n.add(ops.FullyConnected(x, n.add(weight), quantization=Q("int8", scale, 0))))


FAMILIES = {
    "int8": lambda n: [family(n) for family in (convolutions, products, others, unsigned, extremes)],
    "int16": lambda n: [family(n, "int16") for family in (convolutions, products, others)],
}


def build(family, seed=0):
    """The graph, and inputs for two runs."""
    n = Net(seed)
    (FAMILIES.get(family) or family)(n)
    limits = {x: np.iinfo(x.dtype) for x in n.graph.inputs}
    return n.graph, [
        {x.name: n.random.integers(of.min, of.max + 1, x.shape).astype(x.dtype) for x, of in limits.items()}
        for _ in range(2)
    ]
