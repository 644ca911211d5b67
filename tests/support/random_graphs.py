"""Seeded random graphs that are valid at many input sizes, for fuzzing.

    graph = random_graph(seed)            # float32, symbolic N, H, W; `symbolic=False` fixes them
    feeds = random_feeds(graph, seed)     # at sizes that meet the graph's constraints

Values stay near unit scale and no op is discontinuous in its data, so that two correct engines
agree within a tight tolerance. Only ops that ONNX can express are used.
"""

import random

import numpy as np

import mir
from mir import ops
from mir.graph.builder import END, Builder
from mir.symbolic.dim import evaluate, product, symbols_in

_MOST_ELEMENTS = 20_000
_LARGEST_SIZE = 14


def random_graph(seed, steps=12, *, symbolic=True, dtype="float32", empty=False):
    """With `empty`, some slices, windows and inputs have no elements."""
    return Generator(seed, symbolic, dtype, empty).build(steps)


def random_sizes(graph, seed):
    """A value for each input symbol that meets the constraints."""
    rng = random.Random(seed)
    names = sorted({name for value in graph.inputs for dim in value.shape for name in symbols_in(dim)})
    for _ in range(200):
        sizes = {name: rng.randint(1, 3 if name == "N" else _LARGEST_SIZE) for name in names}
        if accepts(graph, sizes):
            return sizes
    return {
        name: int(size) for name, size in (item.split("=") for item in graph.name.split()) if name in names
    }


def accepts(graph, sizes):
    return all(constraint.condition.holds(sizes) for constraint in graph.constraints)


def random_feeds(graph, seed, sizes=None):
    sizes = random_sizes(graph, seed) if sizes is None else sizes
    rng = np.random.default_rng(seed)

    def array(value):
        shape = [evaluate(dim, sizes) for dim in value.shape]
        numbers = rng.integers(0, 256, shape) if value.quantization else rng.standard_normal(shape)
        return numbers.astype(value.dtype)

    return {value.name: array(value) for value in graph.inputs}


class Generator:
    """Adds random steps, and takes back each one that the witness sizes would not survive."""

    def __init__(self, seed, symbolic, dtype="float32", empty=False):
        self.dtype, self.empty = dtype, empty
        self.rng = rng = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.witness = {"N": rng.randint(1, 3), "H": rng.choice([6, 8, 9, 12]), "W": rng.choice([7, 8, 12])}
        # The name keeps one valid choice of sizes, for graphs that accept few.
        self.graph = mir.Graph(" ".join(f"{name}={size}" for name, size in self.witness.items()))
        self.builder = Builder(self.graph)
        n, h, w = self.witness if symbolic else self.witness.values()
        self.values = [self.input("x", (n, rng.choice([1, 3, 4, 8]), h, w))]
        if rng.random() < 0.4:
            shape = rng.choice([(n, 4, h, w), (n, h, 8), (w,), (h, w)])
            self.values.append(self.input("y", shape))
        if empty:
            self.values.append(
                self.input("z", rng.choice([(0, 4, h, w), (n, 0, h, w), (n, 4, h, 0), (n, 3, 1, 2)]))
            )

    def input(self, name, shape):
        return self.graph.input(name, self.dtype, shape)

    def build(self, steps):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_conv, self.make_binary, self.make_unary] * 2
        while steps:
            constraints = self.graph.constraint_set.copy()
            try:
                with self.builder.attempt():
                    result = self.rng.choice(makers)(self.pick())
                    self.check(result)
            except mir.MirError:
                self.graph.constraint_set = constraints
            else:
                self.values.append(result)
                steps -= 1
        unused = [value for value in self.values if value.producer and not value.use_count]
        for index, value in enumerate(dict.fromkeys(unused)):
            self.graph.output(value, f"out{index}")
        return self.graph

    def check(self, result):
        is_static = not any(op.fresh_symbols for op in self.graph.operations)
        if not is_static or not 1 <= result.rank <= 5 or not accepts(self.graph, self.witness):
            raise mir.MirError("not valid")
        if not (not self.empty) <= evaluate(product(result.shape), self.witness) <= _MOST_ELEMENTS:
            raise mir.MirError("not a handy size")

    def pick(self):
        return self.values[-1] if self.rng.random() < 0.55 else self.rng.choice(self.values)

    def add(self, op):
        return self.builder.add(op)

    def weights(self, *shape, fan_in=1):
        if not all(isinstance(dim, int) for dim in shape) or product(shape) > _MOST_ELEMENTS:
            raise mir.MirError("weights have small, fixed sizes")
        return self.builder.constant(self.numbers.standard_normal(shape) / max(fan_in, 1) ** 0.5, self.dtype)

    def axis(self, x):
        return self.rng.randrange(x.rank)

    def image(self, x):
        """The channels of a value that can serve as an NCHW image."""
        if x.rank != 4 or not isinstance(x.shape[1], int):
            raise mir.MirError("not an image")
        return x.shape[1]

    def window(self):
        size = tuple(self.rng.randint(1, 3) for _ in "HW")
        geometry = {"strides": tuple(self.rng.randint(1, 2) for _ in "HW")}
        if self.rng.random() < 0.2:
            return size, geometry | {"padding": self.rng.choice(["same_upper", "same_lower"])}
        for side in ("padding_before", "padding_after"):
            geometry[side] = tuple(self.rng.randrange(extent) for extent in size)
        return size, geometry

    def make_unary(self, x):
        classes = [ops.Relu, ops.Tanh, ops.Sigmoid, ops.Neg, ops.Abs, ops.Gelu, ops.HardSwish, ops.Silu]
        classes += [ops.LeakyRelu, ops.Elu, ops.Erf, ops.HardSigmoid, ops.Softplus, ops.Identity]
        if self.rng.random() < 0.1:
            return self.add(ops.Clip(x, min=0.0, max=self.rng.choice([1.0, 6.0])))
        return self.add(self.rng.choice(classes)(x))

    def make_binary(self, x):
        other = self.rng.choice(self.values)
        if self.rng.random() < 0.4:
            dims = x.shape[self.rng.randint(0, x.rank) :]
            other = self.weights(*(d if isinstance(d, int) and self.rng.random() < 0.7 else 1 for d in dims))
        op_class = self.rng.choice([ops.Add, ops.Add, ops.Sub, ops.Mul, ops.Max, ops.Min, ops.Div])
        if op_class is ops.Div:
            other = self.builder.plus(self.add(ops.Abs(other)), 1.0)
        elif op_class is ops.Mul and other.constant is None:
            other = self.add(ops.Sigmoid(other))
        return self.add(op_class(x, other))

    def make_select(self, x):
        other = self.rng.choice(self.values)
        return self.add(ops.Select(self.add(ops.Greater(x, other)), x, other))

    def make_conv(self, x):
        channels, (size, geometry) = self.image(x), self.window()
        groups = self.rng.choice([1, 1, channels or 1, 2 - channels % 2])
        outputs = groups * self.rng.choice([1, 2] if groups > 2 else [2, 3, 8])
        if "padding" not in geometry:
            geometry["dilations"] = (self.rng.choice([1, 1, 2]), 1)
        weight = self.weights(outputs, channels // groups, *size, fan_in=channels // groups * product(size))
        bias = [self.weights(outputs)] if self.rng.random() < 0.7 else []
        return self.add(ops.Conv2D(x, weight, *bias, groups=groups, **geometry))

    def make_deconv(self, x):
        channels, size = self.image(x), self.rng.randint(2, 3)
        weight = self.weights(channels, self.rng.randint(1, 4), size, size, fan_in=channels * size)
        return self.add(ops.DeConv2D(x, weight, strides=(2, 2), padding_before=(size - 2, 0)))

    def make_pool(self, x):
        size, geometry = self.window()
        if "padding" not in geometry:
            geometry["rounding"] = self.rng.choice(["floor", "ceil"])
        elif min(size) < 2:
            geometry["strides"] = (1, 1)
        if self.rng.random() < 0.5:
            return self.add(ops.MaxPool2D(x, window_size=size, **geometry))
        return self.add(ops.AvgPool2D(x, window_size=size, include_pad=self.rng.random() < 0.5, **geometry))

    def make_global_pool(self, x):
        self.image(x)
        return self.add(self.rng.choice([ops.GlobalAvgPool, ops.GlobalMaxPool])(x))

    def make_batch_norm(self, x):
        channels = self.image(x)
        variance = self.builder.constant(self.numbers.uniform(0.5, 2, channels), self.dtype)
        return self.add(ops.BatchNorm(x, *(self.weights(channels) for _ in range(3)), variance))

    def make_layer_norm(self, x):
        return self.add(ops.LayerNorm(x, self.weights(x.shape[-1]), self.weights(x.shape[-1]), epsilon=0.1))

    def make_softmax(self, x):
        return self.add(self.rng.choice([ops.Softmax, ops.LogSoftmax])(x, axis=self.axis(x)))

    def make_reduce(self, x):
        op_class = self.rng.choice([ops.ReduceMean, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin])
        axes = tuple(sorted({self.axis(x), self.axis(x)}))
        return self.add(op_class(x, axes=axes, keep_dims=self.rng.random() < 0.7))

    def make_linear(self, x):
        inputs, outputs = x.shape[-1], self.rng.choice([2, 5, 16])
        if self.rng.random() < 0.5:
            return self.add(ops.MatMul(x, self.weights(inputs, outputs, fan_in=inputs)))
        return self.add(
            ops.FullyConnected(x, self.weights(outputs, inputs, fan_in=inputs), self.weights(outputs))
        )

    def make_matmul(self, x):
        return self.add(ops.MatMul(self.add(ops.Softmax(x)), self.rng.choice(self.values)))

    def make_transpose(self, x):
        return self.add(ops.Transpose(x, permutation=tuple(self.rng.sample(range(x.rank), x.rank))))

    def make_reshape(self, x):
        sizes, axis = self.builder.sizes(x), self.axis(x)
        new = self.rng.choice([[-1], [2, -1], [-1, 3], [1, -1]])
        target = [*sizes[:axis], *new, *sizes[axis + self.rng.randint(1, 2) :]]
        return self.add(ops.Reshape(x, self.builder.ints(target)))

    def make_flatten(self, x):
        first, last = sorted([self.axis(x), self.axis(x)])
        return self.add(ops.Flatten(x, first=first, last=last))

    def make_squeeze(self, x):
        axis = self.axis(x)
        return self.add((ops.Squeeze if x.shape[axis] == 1 else ops.Unsqueeze)(x, axes=(axis,)))

    def make_concat(self, x):
        return self.add(ops.Concat(x, self.rng.choice([x, *self.values]), axis=self.axis(x)))

    def make_split(self, x):
        axis = self.axis(x)
        size = self.builder.scalar(self.builder.size(x, axis))
        half = self.builder.divide(size, 2)
        sizes = self.builder.ints([half, self.builder.minus(size, half)])
        return self.nonempty(self.rng.choice(self.builder.add_all(ops.Split(x, sizes, axis=axis))), axis)

    def make_slice(self, x):
        limits = self.rng.choice(
            [(1, END, 1), (0, -1, 1), (0, END, 2), (1, 4, 1), (-3, END, 1), (-1, -END, -1)]
        )
        if self.empty and self.rng.random() < 0.5:
            limits = self.rng.choice([(2, 2, 1), (6, END, 1), (0, -7, 1)])
        axis = self.axis(x)
        return self.nonempty(
            self.add(ops.Slice(x, *(self.builder.ints([n]) for n in limits), axes=(axis,))), axis
        )

    def nonempty(self, x, axis):
        """Engines differ on empty tensors. Reading the first slice keeps such sizes out."""
        if self.empty:
            return x
        first = self.add(ops.Gather(x, self.builder.ints([0]), axis=axis))
        return self.add(ops.Add(x, first))

    def make_gather(self, x):
        indices = self.builder.ints([self.rng.randint(-2, 2) for _ in range(self.rng.randint(1, 3))])
        return self.add(ops.Gather(x, indices, axis=self.axis(x)))

    def make_pad(self, x):
        before, after = ([self.rng.choice([0, 0, 1, 2]) for _ in range(x.rank)] for _ in range(2))
        mode = self.rng.choice(["constant", "constant", "edge"])
        return self.add(ops.Pad(x, self.builder.ints(before), self.builder.ints(after), mode=mode))

    def make_tile(self, x):
        return self.add(ops.Tile(x, self.builder.ints([self.rng.choice([1, 1, 2]) for _ in range(x.rank)])))

    def make_broadcast(self, x):
        return self.add(ops.Broadcast(x, self.builder.shape(self.rng.choice(self.values))))

    def make_resize(self, x):
        self.image(x)
        scales = self.builder.constant([2, self.rng.choice([1, 2])], np.float32)
        if self.rng.random() < 0.5:
            return self.add(ops.Resize(x, scales, axes=(2, 3), mode="linear"))
        return self.add(ops.Resize(x, scales, axes=(2, 3), coordinates="asymmetric", nearest="floor"))

    def make_shuffle(self, x):
        op_class = self.rng.choice([ops.PixelShuffle, ops.PixelUnshuffle])
        return self.add(op_class(x, factor=2, order=self.rng.choice(["channel_major", "block_major"])))
