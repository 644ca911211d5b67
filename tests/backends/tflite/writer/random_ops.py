"""Seeded graphs around one op, with random attributes, ranks, dtypes, scales and free dims."""

import math
import random

import numpy as np

import mir
from mir import ops
from mir.graph.builder import END, Builder
from mir.symbolic.dim import evaluate

PLAIN = (*["float32"] * 6, "float16", "bool", "int8", "uint8", "int16", "int32", "int32", "int64", "int64")
QUANTIZED = (*["int8"] * 4, "uint8", "uint8", "int16", "int16", "uint16")
_UNARY = """Abs Neg Sign Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Log2 Log10 Erf Erfc Floor Ceil Round Not
    IsNaN Relu LeakyRelu Elu Sigmoid Tanh HardSigmoid HardSwish Silu Gelu Softplus Requantize Identity"""
_BINARY = "Add Add Sub Mul Mul Div FloorDiv Mod Pow Atan2 Max Min And Or Xor PRelu"
_COMPARISONS = "Equal Less LessEqual Greater GreaterEqual"
_REDUCTIONS = "ReduceSum ReduceMean ReduceMean ReduceProd ReduceMax ReduceMin ReduceLogSumExp FrobeniusNorm"
_ON_REALS = (ops.AvgPool, ops.AdaptiveAvgPool, ops.GroupNorm, ops.TrailingNorm, ops.FrobeniusNorm, ops.DeConv)


def random_op(seed, *, quantized=False, family=None):
    """A graph, and feeds for it: at up to three sizes where it has free dims."""
    rng = random.Random(f"{seed} {quantized}")
    family = family or rng.choice([name[5:] for name in dir(_Draw) if name.startswith("make_")])
    for _ in range(30):
        draw = _Draw(rng, quantized)
        try:
            draw.finish(getattr(draw, f"make_{family}")())
        except mir.MirError:
            continue
        if feeds := [each for each in map(draw.feeds, range(3)) if _runs(draw.b.graph, each)]:
            return draw.b.graph, feeds
    return random_op(seed + 10**9, quantized=quantized)


def _runs(graph, feeds):
    try:
        mir.run(graph, feeds)
    except mir.MirError:
        return False
    return True


class _Draw:
    def __init__(self, rng, quantized):
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.b = Builder(mir.Graph())
        self.is_quantized, self.has_free_dims = quantized, rng.random() < 0.5
        self.dtype = rng.choice(QUANTIZED if quantized else PLAIN)
        self.arithmetic = rng.choice(["litert", "onnx"]) if self.dtype != "uint16" else "onnx"
        self.bounds = {}

    def pick(self, *choices):
        return self.rng.choice(choices)

    def flag(self):
        return self.rng.random() < 0.5

    def op_class(self, names):
        return getattr(ops, self.rng.choice(names.split()))

    def dim(self, least=1, most=5):
        return self.pick(*"ABC") if self.has_free_dims and self.flag() else self.rng.randint(least, most)

    def shape(self, least_rank=1):
        rank = max(self.pick(0, 1, 2, 2, 3, 3, 4, 4, 5, 6), least_rank)
        return [self.dim(most=5 if rank < 5 else 3) for _ in range(rank)]

    def broadcasting_to(self, shape):
        return [dim if self.flag() else 1 for dim in shape[self.rng.randint(0, len(shape)) :]]

    def scheme(self):
        """LiteRT's own arithmetic mixes no dtypes, and gives int16 no zero point."""
        is_free = self.arithmetic == "onnx"
        dtype = self.pick(*QUANTIZED) if is_free and self.rng.random() < 0.1 else self.dtype
        limits = np.iinfo(dtype)
        count = limits.max - limits.min + 1
        middle = limits.min + count // 2
        zero_point = self.pick(middle, limits.min, self.rng.randint(middle - count // 4, middle + count // 4))
        zero_point = 0 if dtype == "int16" and not (is_free and self.rng.random() < 0.3) else zero_point
        spread = self.pick(1, 1, 1, 1, 1, 1, 1, 1, 30, 1 / 30) * self.rng.uniform(4, 12)
        return mir.Quantization(dtype, np.float32(spread / count), zero_point)

    def array(self, dtype, shape, is_quantized=False, bounds=None):
        dtype = np.dtype(dtype)
        if dtype.kind == "f" and bounds is None:
            return np.asarray(self.numbers.standard_normal(shape) * 2).astype(dtype)
        if bounds is None and is_quantized:
            bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
        low, high = bounds or {"b": (0, 1), "u": (0, 200), "i": (-100, 100)}[dtype.kind]
        return np.asarray(self.numbers.integers(low, high, shape, endpoint=True)).astype(dtype)

    def plain(self, dtype, shape, bounds=None, scheme=None, *, may_be_constant=True):
        """An input, or at times a constant."""
        if may_be_constant and all(isinstance(dim, int) for dim in shape) and self.flag():
            return self.b.constant(self.array(dtype, shape, bool(scheme), bounds), quantization=scheme)
        x = self.b.graph.input(f"x{len(self.b.graph.inputs)}", dtype, shape, quantization=scheme)
        self.bounds[x.name] = bounds
        return x

    def tensor(self, shape, like=None):
        scheme = self.scheme() if self.is_quantized else None
        scheme = like.quantization if like is not None and self.flag() else scheme
        dtype = scheme.dtype if scheme else self.dtype
        return self.plain(dtype, shape, None, scheme, may_be_constant=bool(self.b.graph.inputs))

    def ints(self, numbers):
        """A constant vector, or at times one that only a run gives."""
        if self.rng.random() < 0.8:
            return self.b.ints(numbers)
        return self.b.plus(self.plain("int64", [], (0, 0), may_be_constant=False), self.b.ints(numbers))

    def weights(self, shape, axis=0):
        fan_in = math.prod(shape) / shape[axis]
        if not self.is_quantized:
            data = self.array(self.dtype, shape)
            return self.b.constant(data / fan_in**0.5 if data.dtype.kind == "f" else data, self.dtype)
        dtype, count = self.pick("int8", "int8", "int8", "uint8", "int4"), self.pick(1, shape[axis])
        reach = 7 if dtype == "int4" else 127
        scales = np.float32(self.numbers.uniform(0.5, 1.5, count) / reach / fan_in**0.5)
        middle = 128 * (dtype == "uint8")
        zero_points = [middle + self.pick(0, 0, 0, 3)] * count
        scheme = mir.Quantization(dtype, scales, zero_points, axis if count > 1 else None)
        stored = self.numbers.integers(-reach, reach, shape, endpoint=True) + middle
        return self.b.constant(stored, dtype, quantization=scheme)

    def layer(self, op_class, shape, weight_shape, outputs, axis=0, **attributes):
        is_hybrid = self.is_quantized and self.rng.random() < 0.25
        x = self.plain("float32", shape, may_be_constant=False) if is_hybrid else self.tensor(shape)
        operands = [x, self.weights(weight_shape, axis)]
        if outputs and self.flag():
            dtype = "float32" if is_hybrid or self.arithmetic == "onnx" else self.dtype
            if x.quantization and self.arithmetic == "litert":
                dtype = self.pick("int32", "int64") if x.dtype == np.int16 else "int32"
            operands.append(self.b.constant(self.array(dtype, [outputs])))
        return self.add(op_class, *operands, typed=not is_hybrid, **attributes)

    def add(self, op_class, *operands, typed=True, **attributes):
        is_real = op_class.is_transcendental or issubclass(op_class, _ON_REALS)
        if is_real and not self.is_quantized and operands[0].dtype.kind != "f":
            raise mir.MirError("no model does this to plain integers")
        if self.is_quantized and self.arithmetic == "litert" and op_class in (ops.Div, ops.ReduceProd):
            raise mir.MirError("LiteRT's kernels overflow where mir saturates")
        if self.is_quantized:
            attributes["arithmetic"] = self.arithmetic
            if typed:
                attributes["quantization"] = self.pick(operands[0].quantization, self.scheme())
        return self.b.add_all(op_class(*operands, **attributes))

    def finish(self, results):
        for index, y in enumerate(results):
            if self.rng.random() < 0.2 and y.dtype != np.bool_:
                low, high = self.pick((0, None), (0, 6), (-1, 1))
                y = self.b.add(ops.Clip(y, min=low, max=high, quantization=y.quantization))
            self.b.graph.output(y, f"y{index}")

    def feeds(self, _):
        sizes = {name: self.rng.randint(1, 7) for name in "ABC"}
        return {
            x.name: self.array(
                x.dtype, [evaluate(dim, sizes) for dim in x.shape], bool(x.quantization), self.bounds[x.name]
            )
            for x in self.b.graph.inputs
        }

    def axis(self, x):
        return self.rng.randrange(x.rank)

    def axes(self, x):
        return tuple(sorted(self.rng.sample(range(x.rank), self.rng.randint(1, x.rank))))

    def image(self, channels, rank):
        """The shape, and its data format."""
        batch, sizes = self.dim(most=2), [self.dim(most=9 if rank < 3 else 5) for _ in range(rank)]
        return ([batch, channels, *sizes], "NCHW") if self.flag() else ([batch, *sizes, channels], "NHWC")

    def window(self, rank):
        def each(*choices):
            return tuple(self.pick(*choices) for _ in range(rank))

        size, geometry = each(1, 2, 3, 3, 4), {"strides": each(1, 1, 2, 2, 3)}
        if self.rng.random() < 0.3:
            geometry["dilations"] = each(1, 2)
        if self.rng.random() < 0.3:
            geometry["padding"] = self.pick("same_upper", "same_lower")
        elif self.rng.random() < 0.7:
            for side in ("padding_before", "padding_after"):
                geometry[side] = tuple(map(self.rng.randrange, size))
        return size, geometry

    # Arithmetic

    def make_unary(self):
        op_class, x = self.op_class(_UNARY), self.tensor(self.shape(0))
        if x.quantization and op_class.__name__ in ("Sqrt", "Rsqrt", "Log", "Log1p", "Log2", "Log10"):
            self.bounds[x.name] = x.quantization.zero_point[0] + 1, np.iinfo(x.dtype).max  # no NaN
        attributes = {
            ops.LeakyRelu: {"alpha": self.pick(0.1, -0.5, 2.0, 0.0)},
            ops.Elu: {"alpha": self.pick(1.0, 0.5)},
            ops.Gelu: {"approximate": self.flag()},
            ops.HardSigmoid: {"alpha": self.pick(0.2, 1 / 6, 3.0), "beta": self.pick(0.5, 0.0, -0.3)},
        }
        return self.add(op_class, x, **attributes.get(op_class, {}))

    def make_clip(self):
        low, high = self.pick((0, 6), (-1, 1), (0, 1), (None, 2), (1, None), (0, -1), (3, 2), (-300, 300))
        return self.add(ops.Clip, self.tensor(self.shape(0)), min=low, max=high)

    def make_cast(self):
        x = self.tensor(self.shape(0))
        if x.quantization:
            reals = self.b.add(ops.Dequantize(x))
            return [
                self.pick(
                    reals, self.b.add(ops.Quantize(self.b.plus(reals, 0.3), quantization=self.scheme()))
                )
            ]
        size = self.b.add(ops.Abs(x)) if x.dtype.kind == "f" else x  # A negative float has no unsigned value.
        return [self.b.cast(size, self.pick(*PLAIN))]

    def make_binary(self):
        shape = self.shape(0)
        a = self.tensor(self.pick(shape, self.broadcasting_to(shape)))
        b = self.tensor(self.pick(shape, self.broadcasting_to(shape)), a)
        if self.rng.random() < 0.2:
            return self.add(self.op_class(_COMPARISONS), a, b, typed=False)
        op_class = self.op_class(_BINARY)
        attributes = {"sign": self.pick("divisor", "dividend")} if op_class is ops.Mod else {}
        if op_class in (ops.Div, ops.FloorDiv, ops.Mod) and not self.is_quantized:
            b = self.b.select(self.b.binary(ops.Equal, b, 0), 1, b)
        if op_class is ops.Pow and not self.is_quantized:
            b = self.plain(self.dtype, b.shape, (0, 2))
        return self.add(op_class, *self.pick((a, b), (a, b), (a, a)), **attributes)

    def make_select(self):
        shape = self.shape(0)
        a = self.tensor(self.pick(shape, self.broadcasting_to(shape)))
        b = self.tensor(self.broadcasting_to(shape), a)
        return self.add(ops.Select, self.plain("bool", self.broadcasting_to(shape)), a, b)

    def make_reduce(self):
        x = self.tensor(self.shape())
        return self.add(self.op_class(_REDUCTIONS), x, axes=self.axes(x), keep_dims=self.flag())

    def make_rank(self):
        x = self.tensor(self.shape())
        if self.flag():
            op_class, flags = self.op_class("ArgMax ArgMin"), {"keep_dims": self.flag(), "last": self.flag()}
            return self.add(op_class, x, typed=False, axis=self.axis(x), **flags)
        k = self.ints([self.rng.randint(1, 2)])
        return self.add(ops.TopK, x, k, typed=False, axis=self.axis(x), largest=self.flag())

    def make_along_axis(self):
        x = self.tensor(self.shape())
        if self.flag():
            return self.add(self.op_class("Softmax LogSoftmax"), x, axis=self.axis(x))
        flags = {"exclusive": self.flag(), "reverse": self.flag()}
        return self.add(ops.Cumulative, x, axis=self.axis(x), function=self.pick("sum", "prod"), **flags)

    # Layers

    def make_conv(self):
        rank, groups = self.pick(1, 2, 2, 2, 3), self.pick(1, 1, 2, 3)
        inputs, outputs = self.pick(1, 2, 4), self.pick(1, 2, 3)
        (shape, layout), (size, geometry) = self.image(groups * inputs, rank), self.window(rank)
        weight, op_class = [groups * outputs, inputs, *size], getattr(ops, f"Conv{rank}D")
        return self.layer(op_class, shape, weight, weight[0], groups=groups, data_format=layout, **geometry)

    def make_deconv(self):
        rank, groups = self.pick(1, 2, 2, 2, 3), self.pick(1, 1, 1, 2)
        inputs, outputs = groups * self.pick(1, 2, 4), self.pick(1, 2, 3)
        (shape, layout), (size, geometry) = self.image(inputs, rank), self.window(rank)
        if self.flag():
            geometry["output_padding"] = tuple(map(self.rng.randrange, geometry["strides"]))
        op_class, weight = getattr(ops, f"DeConv{rank}D"), [inputs, outputs, *size]
        return self.layer(
            op_class, shape, weight, groups * outputs, 1, groups=groups, data_format=layout, **geometry
        )

    def make_dense(self):
        shape, inputs, outputs = self.shape()[1:], self.pick(1, 3, 8), self.pick(1, 2, 5)
        if self.flag():
            return self.layer(ops.MatMul, [*shape, inputs], [inputs, outputs], None, 1)
        return self.layer(ops.FullyConnected, [*shape, inputs], [outputs, inputs], outputs)

    def make_matmul(self):
        batch, (rows, depth, columns) = self.shape(2)[2:], (self.dim() for _ in range(3))
        a = self.tensor(
            self.pick([*batch, rows, depth], [*self.broadcasting_to(batch), rows, depth], [depth])
        )
        b = self.tensor([*self.pick(batch, self.broadcasting_to(batch)), columns, depth])
        return self.add(ops.MatMul, a, self.b.move_axis(b, -1, -2))

    def make_pool(self):
        rank, kind = self.pick(1, 2, 2, 2, 3), self.pick("Avg", "Max")
        (shape, layout), (size, geometry) = self.image(self.dim(), rank), self.window(rank)
        if "padding" not in geometry:
            geometry["rounding"] = self.pick("floor", "floor", "ceil", "truncate")
        if kind == "Avg":
            geometry |= {"include_pad": self.flag(), "divisor": self.pick(None, None, None, 3)}
        op_class = getattr(ops, f"{kind}Pool{rank}D")
        return self.add(op_class, self.tensor(shape), window_size=size, data_format=layout, **geometry)

    def make_whole_pool(self):
        rank = self.pick(1, 2, 2, 3)
        shape, layout = self.image(self.dim(), rank)
        op_class = self.op_class("GlobalAvgPool GlobalMaxPool AdaptiveAvgPool AdaptiveMaxPool")
        sizes = {"output_size": tuple(self.rng.randint(1, 3) for _ in range(rank))}
        sizes = sizes if issubclass(op_class, ops.AdaptivePool) else {}
        return self.add(op_class, self.tensor(shape), data_format=layout, **sizes)

    def make_norm(self):
        channels = self.pick(2, 4, 6)
        shape, layout = self.image(channels, self.pick(1, 2, 3))
        x = self.tensor(shape)
        match self.rng.randrange(3):
            case 0:
                scale, bias = self.weights([channels]), self.weights([channels])
                groups = self.pick(None, 1, 2)
                return self.add(ops.GroupNorm, x, scale, bias, groups=groups, data_format=layout, epsilon=0.1)
            case 1:
                return self.add(ops.LocalResponseNorm, x, size=self.pick(2, 3), alpha=0.5, data_format=layout)
        op_class = self.op_class("LayerNorm RMSNorm")
        return self.add(op_class, x, self.tensor(shape[-1:]), axis=self.axis(x), epsilon=0.1)

    def make_attention(self):
        batch, queries, keys, heads = self.dim(), self.dim(), self.dim(), self.pick(1, 2)
        operands = [
            self.tensor([batch, 2, queries, 4]),
            *(self.tensor([batch, heads, keys, 4]) for _ in "kv"),
        ]
        if self.flag():
            shape = self.broadcasting_to([batch, 2, queries, keys])
            operands.append(self.plain(self.pick("bool", "float32"), shape))
        return self.add(ops.Attention, *operands, causal=self.flag(), zero_masked_rows=True)

    def make_resize(self):
        x = self.tensor(self.pick(self.shape(), self.image(self.dim(), 2)[0]))
        axes = self.pick(self.axes(x)[:3], (1, 2), (2, 3))
        if self.flag():
            target = self.b.constant([self.pick(0.5, 1, 1.5, 2, 2, 3, 0.75) for _ in axes], "float32")
        else:
            target = self.ints([self.rng.randint(1, 9) for _ in axes])
        modes = {
            "mode": self.pick("nearest", "nearest", "linear", "linear", "cubic"),
            "coordinates": self.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
            "nearest": self.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        }
        if not self.is_quantized and x.dtype.kind != "f":  # Engines break ties between integers differently.
            modes["mode"] = "nearest"
        return self.add(ops.Resize, x, target, axes=axes, **modes)

    # Moves

    def make_transpose(self):
        x = self.tensor(self.shape())
        return self.add(ops.Transpose, x, permutation=tuple(self.rng.sample(range(x.rank), x.rank)))

    def make_reshape(self):
        x = self.tensor(self.shape())
        sizes = self.b.sizes(x)
        self.rng.shuffle(sizes)
        sizes[self.axis(x)] = self.pick(-1, -1, 0)
        return self.add(ops.Reshape, x, self.ints(sizes), zero_copies=True)

    def make_repeat(self):
        shape = self.shape()
        if self.flag():
            return self.add(
                ops.Tile, self.tensor(shape), self.ints([self.pick(1, 1, 1, 2, 9) for _ in shape[:4]])
            )
        x = self.tensor(self.broadcasting_to(shape))
        return self.add(ops.Broadcast, x, self.ints(self.b.sizes(self.tensor(self.broadcasting_to(shape)))))

    def make_concat(self):
        x = self.tensor(shape := self.shape())
        axis = self.axis(x)
        others = [
            self.tensor([*shape[:axis], self.dim(0), *shape[axis + 1 :]], x)
            for _ in range(self.pick(1, 2, 6))
        ]
        return self.add(ops.Concat, x, *others, axis=axis)

    def make_split(self):
        x = self.tensor(self.shape())
        size = self.b.size(x, axis := self.axis(x))
        first = self.pick(1, self.b.calculate(ops.FloorDiv, size, 2))
        sizes = self.ints([first, self.b.calculate(ops.Sub, size, first)])
        return self.add(ops.Split, x, sizes, typed=False, axis=axis)

    def make_slice(self):
        x = self.tensor(self.shape())
        axes = self.axes(x)[: self.pick(1, 2)]
        choices = [(0, 0, 1, -1, -3, 2, 9, -9, END), (END, END, -END, -1, 0, 2, 4, -2), (1, 1, 1, 2, -1, -2)]
        return self.add(
            ops.Slice, x, *(self.ints([self.pick(*each) for _ in axes]) for each in choices), axes=axes
        )

    def make_pad(self):
        x = self.tensor(self.shape())
        mode = self.pick("constant", "constant", "constant", "reflect", "symmetric", "edge", "wrap")
        sides = [self.ints([self.pick(0, 0, 0, 0, 1, 1, 2, -1) for _ in x.shape]) for _ in range(2)]
        fill = [self.tensor([], x)] if mode == "constant" and self.flag() else []
        return self.add(ops.Pad, x, *sides, *fill, mode=mode)

    def make_shuffle(self):
        shape, layout = self.image(self.pick(4, 8, self.dim()), 2)
        op_class, order = (
            self.op_class("PixelShuffle PixelUnshuffle"),
            self.pick("channel_major", "block_major"),
        )
        return self.add(op_class, self.tensor(shape), factor=2, order=order, data_format=layout)

    def indices(self, shape):
        return self.plain(self.pick("int32", "int64"), shape, self.pick((0, 1), (-2, 1)))

    def make_gather(self):
        x = self.tensor(shape := self.shape())
        axis = self.axis(x)
        match self.rng.randrange(3):
            case 0:
                batch = self.pick(0, 0, self.rng.randint(0, axis))
                indices = self.indices([*shape[:batch], *self.shape(0)[:2]])
                return self.add(ops.Gather, x, indices, axis=axis, batch_dims=batch)
            case 1:
                indices = self.indices([self.pick(dim, dim, 1) for dim in shape])
                return self.add(ops.GatherElements, x, indices, axis=axis)
        indices = self.indices([*shape[:axis], *self.shape(0)[:2], self.rng.randint(1, x.rank - axis)])
        return self.add(ops.GatherND, x, indices, batch_dims=axis)

    def make_scatter(self):
        x = self.tensor(shape := self.shape())
        combine, axis = self.pick("replace", "replace", "add", "mul", "max", "min"), self.axis(x)
        if self.flag():
            some = [self.pick(dim, 1) for dim in shape]
            operands = self.indices(some), self.tensor(some, x)
            return self.add(ops.ScatterElements, x, *operands, axis=axis, combine=combine)
        rows = self.shape(0)[:2]
        operands = self.indices([*rows, axis + 1]), self.tensor([*rows, *shape[axis + 1 :]], x)
        return self.add(ops.ScatterND, x, *operands, combine=combine)

    def make_positions(self):
        if self.flag():
            return self.add(ops.NonZero, self.tensor(self.shape()), typed=False)
        start = self.plain(self.dtype, [], (-3, 3), may_be_constant=False)
        step = self.b.constant(self.pick(1, 2, 3), self.dtype)
        return [self.b.add(ops.Range(start, self.plain(self.dtype, [], (0, 9)), step))]

    def make_views_and_sums(self):
        """A web of the operators that LiteRT runs in place."""
        values = [self.tensor([self.dim(), 2, 3])]
        for _ in range(8):
            x, other = self.rng.choice(values[-3:]), self.rng.choice(values)
            if self.flag():
                values.append(self.b.reshape(x, [-1, *self.pick([6], [2, 3], [3, 2], [1, 6])]))
            else:
                other = other if other.dims == x.dims else self.tensor(x.dims[-1:])
                values += self.add(self.op_class("Add Sub"), x, other)
        return [x for x in values if x.producer and not x.use_count]

    def make_suppression(self):
        count, classes = self.dim(most=9), self.pick(1, 2)
        boxes = self.plain("float32", [1, count, 4], may_be_constant=False)
        operands = self.plain("float32", [1, classes, count]), self.plain("int64", [], (0, 5))
        thresholds = [self.b.constant(self.pick(0.1, 0.5), "float32") for _ in range(self.pick(1, 2))]
        kept = self.b.add(ops.NonMaxSuppression(boxes, *operands, *thresholds, centered=self.flag()))
        chosen = self.b.gather(boxes, self.b.gather(kept, 2, 1), 1)
        return [kept, self.b.reshape(chosen, [self.b.size(kept, 0), 2, 2]), self.b.shape(kept)]

    # Control flow

    def make_recurrent(self):
        op_class, direction = self.op_class("RNN GRU LSTM"), self.pick("forward", "reverse", "bidirectional")
        gates, sides = {ops.RNN: 1, ops.GRU: 3, ops.LSTM: 4}[op_class], 1 + (direction == "bidirectional")
        x = self.plain("float32", [self.dim(), batch := self.dim(), 3], may_be_constant=False)
        shapes = [[sides, 2 * gates, 3], [sides, 2 * gates, 2], [sides, 4 * gates]]
        operands = [self.b.constant(self.array("float32", shape) / 4) for shape in shapes]
        operands += [self.plain("float32", [sides, batch, 2]) for _ in range(1 + (op_class is ops.LSTM))]
        operands += [self.plain("int32", [batch], (0, 2))] * self.flag()
        return self.b.add_all(op_class(x, *operands, direction=direction))

    def make_if(self):
        x, branches = self.tensor(self.shape()), {}
        for name in ("then_branch", "else_branch"):
            inner = Builder(self.b.graph.subgraph())
            v = inner.graph.typed_input(None, x.type)
            for _ in range(2):
                inner.graph.output(self.pick(v, inner.reverse(v, 0), inner.concat([v, v], 0)))
            branches[name] = inner.graph
        return self.b.add_all(ops.If(self.plain("bool", [], may_be_constant=False), x, **branches))

    def make_loop(self):
        x, inner = self.tensor(self.shape()[:4]), Builder(self.b.graph.subgraph())
        count, flag = (
            self.plain("int64", [], (0, 4)),
            self.pick(self.b.constant(True), self.plain("bool", [])),
        )
        step, going, v, same = (inner.graph.typed_input(None, each.type) for each in (count, flag, x, x))
        inner.graph.output(self.pick(going, inner.constant(True), inner.binary(ops.Less, step, 2)))
        following = self.pick(v, same, inner.reverse(v, 0), inner.concat([v, same], 0))
        inner.graph.output(following)
        for _ in range(self.pick(0, 1, 2)):
            inner.graph.output(self.pick(same, step, inner.slice(following, 0, -1)))
        return self.b.add_all(ops.Loop(count, flag, x, x, body=inner.graph, carried_count=1))
