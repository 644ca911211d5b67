"""Seeded random graphs in QDQ form keep their results through the passes and through export."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.graph.builder import Builder
from tests.support.checks import run_onnxruntime


class RandomQdq:
    """Scales are powers of two, so that every float sum is exact and no tie is left to chance."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.b = Builder(mir.Graph())
        self.dtype = self.pick([np.int8, np.uint8, np.int8, np.int16])
        values = [self.rounded(self.b.graph.input("x", "float32", (1, 4, 4, 4)))]
        for _ in range(8):
            x = self.pick(values[-2:])
            result = self.pick(self.steps(x, self.pick(values)))()
            values.append(
                self.rounded(result)
                if self.random.random() < 0.6 or result.producer.sums_products
                else result
            )
        for index, value in enumerate(dict.fromkeys([values[-1], self.pick(values)])):
            self.b.graph.output(value, f"y{index}")

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def rounded(self, x):
        b, middle = self.b, 128 * (self.dtype == np.uint8)
        scale = b.constant(self.pick([2**-4, 2**-4, 2**-3]), np.float32)
        zero_point = b.constant(middle + self.pick([0, 0, -128, 9]), self.dtype)
        return b.add(ops.Dequantize(b.add(ops.Quantize(x, scale, zero_point)), scale, zero_point))

    def weight(self, shape, axis):
        b, stored = self.b, self.random.integers(-8, 8, shape, np.int8)
        scales = b.constant(2.0 ** self.random.integers(-6, -4, shape[axis]), np.float32)
        zero_points = b.constant(np.zeros(shape[axis], np.int8))
        return b.add(ops.Dequantize(b.constant(stored), scales, zero_points, axis=axis))

    def steps(self, x, other):
        b, order = self.b, [0, *self.random.permutation([1, 2, 3])]
        bias = self.random.integers(-8, 8, 4).astype(np.float32) / 8
        return [
            lambda: b.add(ops.Conv2D(b.pad(x, [0, 0, 1, 0], [0, 0, 0, 1]), self.weight((4, 4, 2, 2), 0))),
            lambda: b.add(ops.Conv2D(x, self.weight((4, 4, 1, 1), self.pick([0, 1])), b.constant(bias))),
            lambda: b.add(ops.MatMul(x, b.transpose(self.weight((4, 4), self.pick([0, 1])), (1, 0)))),
            lambda: b.add(ops.FullyConnected(x, self.weight((4, 4), 0), b.constant(bias))),
            lambda: b.plus(x, other),
            lambda: b.plus(x, b.constant(bias)),
            lambda: b.binary(ops.Max, x, other),
            lambda: b.select(b.binary(ops.Less, x, other), x, other),
            lambda: b.add(ops.Relu(x)),
            lambda: b.add(ops.Clip(x, min=-0.53125, max=1.09375)),
            lambda: b.transpose(x, order) if order != [0, 1, 2, 3] else b.add(ops.Identity(x)),
            lambda: b.reshape(b.reshape(x, [4, 16]), [1, 4, 4, 4]),
            lambda: b.slice(b.concat([x, other], 1), 1, 2, 6),
            lambda: b.concat(b.add_all(ops.Split(x, b.ints([1, 3]), axis=2))[::-1], 2),
            lambda: b.gather(x, b.constant([3, 0, 0, 1]), 3),
            lambda: b.slice(b.pad(x, [0, 1, 0, 0], [0, 0, 0, 0], self.pick([None, 0.5])), 1, 0, 4),
            lambda: b.add(ops.MaxPool2D(x, window_size=(2, 2), strides=(1, 1), padding_after=(1, 1))),
            lambda: b.minus(x, b.add(ops.ReduceMax(x, axes=[2], keep_dims=True))),
            lambda: b.minus(x, b.add(ops.GlobalAvgPool(x))),
        ]


@pytest.mark.parametrize("seed", range(15))
def test_results_stay_bit_for_bit(seed, tmp_path):
    graph = RandomQdq(seed).b.graph
    feeds = {"x": np.random.default_rng(seed).normal(0, 2, (1, 4, 4, 4)).astype(np.float32)}
    expected = mir.run(graph, feeds)
    optimized = mir.optimize(graph, verify=feeds)
    optimized.verify()
    for each in (optimized, mir.optimize(mir.optimize(optimized, ["to_nhwc"]))):
        np.testing.assert_equal(*({n: a + 0 for n, a in r.items()} for r in (mir.run(each, feeds), expected)))
    mir.save(optimized, tmp_path / "m.onnx")
    np.testing.assert_equal(run_onnxruntime(tmp_path / "m.onnx", feeds), expected)
