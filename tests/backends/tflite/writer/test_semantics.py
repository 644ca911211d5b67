"""Windows, sizes, ranks and control flow, in LiteRT against PyTorch and numpy."""

import itertools

import numpy as np
import pytest

import mir
from mir import ops
from mir.graph.builder import Builder
from tests.support.checks import run_onnxruntime

from ..oracle import litert, step
from .support import ALL_KERNELS, KERNELS, Written, graph_of, normal

pytestmark = pytest.mark.frameworks


def torch_functional(name, *arrays, **options):
    torch = pytest.importorskip("torch")
    return getattr(torch.nn.functional, name)(*map(torch.from_numpy, arrays), **options).numpy()


def assert_like_torch(build, name, folder, *weights, channels=4, **options):
    """With fixed sizes, and with free ones at two sizes."""
    for shape, sizes in (((1, channels, 9, 10), [(9, 10)]), (("N", channels, "H", "W"), [(8, 11), (13, 9)])):
        written = Written(graph_of(build, x=shape), folder)
        for size in sizes:
            x = normal(1, channels, *size) - 3  # so that a zero in the padding would win a maximum
            written.assert_gives({"x": x}, [torch_functional(name, x, *weights, **options)])


@pytest.mark.parametrize(
    ("stride", "pad", "ceil", "variant"), list(itertools.product([1, 2], [0, 1], [False, True], range(4)))
)
def test_pools(stride, pad, ceil, variant, tmp_path):
    op_class, name, ours, theirs = [
        (ops.MaxPool2D, "max_pool2d", {}, {}),
        (ops.MaxPool2D, "max_pool2d", {"dilations": (2, 2)}, {"dilation": 2}),
        (ops.AvgPool2D, "avg_pool2d", {"include_pad": True}, {}),
        (ops.AvgPool2D, "avg_pool2d", {}, {"count_include_pad": False}),
    ][variant]
    window = {
        "window_size": (3, 2),
        "strides": (stride,) * 2,
        "padding_before": (pad,) * 2,
        "padding_after": (pad,) * 2,
    }

    def build(b, x):
        return b.add(op_class(x, rounding="ceil" if ceil else "floor", **window, **ours))

    assert_like_torch(
        build, name, tmp_path, kernel_size=(3, 2), stride=stride, padding=pad, ceil_mode=ceil, **theirs
    )


@pytest.mark.parametrize(
    ("pad", "extra", "groups", "dilation"), [(0, 0, 1, 1), (1, 1, 1, 1), (1, 0, 4, 1), (2, 1, 2, 2)]
)
def test_transposed_convolutions(pad, extra, groups, dilation, tmp_path):
    weight = normal(4, 2, 3, 4)
    pairs = {
        "strides": 2,
        "padding_before": pad,
        "padding_after": pad,
        "output_padding": extra,
        "dilations": dilation,
    }

    def build(b, x):
        return b.add(
            ops.DeConv2D(x, b.constant(weight), groups=groups, **{k: (n, n) for k, n in pairs.items()})
        )

    options = {"stride": 2, "padding": pad, "output_padding": extra, "groups": groups, "dilation": dilation}
    assert_like_torch(build, "conv_transpose2d", tmp_path, weight, **options)


@pytest.mark.parametrize("scale", [2.0, 3.0, 1.5, 0.5])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"coordinates": "asymmetric", "nearest": "floor"}, {"mode": "nearest"}),
        ({"mode": "linear"}, {"mode": "bilinear"}),
        ({"mode": "linear", "coordinates": "align_corners"}, {"mode": "bilinear", "align_corners": True}),
        ({"mode": "cubic"}, {"mode": "bicubic"}),
    ],
)
def test_resizing(scale, ours, theirs, tmp_path):
    def build(b, x):
        return b.add(ops.Resize(x, b.constant([scale] * 2, "float32"), axes=(2, 3), **ours))

    assert_like_torch(build, "interpolate", tmp_path, scale_factor=scale, **theirs)


def test_a_transposed_convolution_of_sizes_that_a_constraint_simplifies(tmp_path):
    weight, x = normal(4, 2, 2, 2), normal(1, 1, 4, 6)

    def build(b, x):
        halved = b.add(ops.PixelUnshuffle(x, factor=2))
        return b.add(ops.DeConv2D(halved, b.constant(weight), strides=(2, 2)))

    halved = torch_functional("pixel_unshuffle", x, downscale_factor=2)
    expected = torch_functional("conv_transpose2d", halved, weight, stride=2)
    Written(graph_of(build, x=(1, 1, "H", "W")), tmp_path).assert_gives({"x": x}, [expected])


def test_pixel_shuffle(tmp_path):
    assert_like_torch(
        lambda b, x: b.add(ops.PixelShuffle(x, factor=2)),
        "pixel_shuffle",
        tmp_path,
        channels=8,
        upscale_factor=2,
    )


def test_high_ranks_come_down_to_four(tmp_path):
    order, bias = (4, 0, 5, 3, 1, 2), normal(3, 1, 4, 1, 2, 1)

    def build(b, x):
        y = b.plus(b.transpose(b.reshape(x, [-1, 2, 3, 2, 3, 4]), order), b.constant(bias))
        return b.reshape(b.add(ops.ReduceMax(b.slice(y, 2, 1), axes=(3,))), [3, -1])

    written, x = Written(graph_of(build, x=("N", 144)), tmp_path), normal(2, 144)
    y = x.reshape(-1, 2, 3, 2, 3, 4).transpose(order) + bias
    written.assert_gives({"x": x}, [y[:, :, 1:].max(3).reshape(3, -1)])
    assert written.rank == 4


def test_sizes_are_int32_until_they_might_not_fit(tmp_path):
    def halved(b, x):
        return b.slice(x, 0, 0, b.calculate(ops.FloorDiv, b.calculate(ops.Add, b.size(x, 0), 1), 2))

    written = Written(graph_of(halved, x=("N",)), tmp_path)
    assert {tensor.type for tensor in written.main.tensors} == {0, 2}
    written.assert_gives({"x": normal(5)}, [normal(5)[:3]])

    def resampled(b, x):
        return b.binary(ops.FloorDiv, b.times(b.size(x, 0), 22051), 16000)

    Written(graph_of(resampled, x=("N",)), tmp_path).assert_gives(
        {"x": normal(160001)}, [160001 * 22051 // 16000], 0
    )


def test_int64_division_is_exact(tmp_path):
    a, b = np.int64([2**63 - 1, -(2**63) + 9, 10**18 + 7, -7]), np.int64([3, 10**9 + 7, -(2**40), 2])
    graph = graph_of(
        lambda builder, a, b: builder.binary(ops.FloorDiv, a, b), a=("int64", (4,)), b=("int64", (4,))
    )
    np.testing.assert_array_equal(Written(graph, tmp_path).run({"a": a, "b": b})["y"], a // b)


def test_an_infinity_that_the_model_tests_for_survives_arithmetic(tmp_path):
    graph = graph_of(lambda b, x: b.binary(ops.Equal, b.times(b.plus(x, 1), 2), -np.inf), x=(2,))
    Written(graph, tmp_path).assert_gives({"x": np.float32([-np.inf, -1e38])}, [[True, False]])


@pytest.mark.parametrize(("most", "flag", "trips"), [(9, True, 4), (2, True, 2), (9, False, 0)])
def test_a_loop_ends_by_its_count_or_its_condition(most, flag, trips, tmp_path):
    b = Builder(mir.Graph())
    x, count, first = (
        b.graph.input(*each)
        for each in (("x", "float32", ("N",)), ("most", "int64", ()), ("flag", "bool", ()))
    )
    body = Builder(b.graph.subgraph())
    *_, v = (body.graph.typed_input(None, each.type) for each in (count, first, x))
    twice = body.plus(v, v)
    for result in (body.binary(ops.Less, body.add(ops.ReduceMax(twice, reduce_all=True)), 20), twice, twice):
        body.graph.output(result)
    for name, result in zip(
        ("last", "all"), b.add_all(ops.Loop(count, first, x, body=body.graph, carried_count=1))
    ):
        b.graph.output(result, name)
    start = np.float32([1, 2, -1])
    rows = start * 2 ** np.arange(1, trips + 1, dtype=np.float32)[:, None]
    feeds = {"x": start, "most": np.array(most), "flag": np.array(flag)}
    Written(b.graph, tmp_path).assert_gives(feeds, [start * 2**trips, rows])


@pytest.mark.parametrize("dtype", ["float32", "uint8", "uint16"])
def test_a_counted_loop_may_take_no_trips(dtype, tmp_path):
    def repeated(b, x, count):
        body = Builder(b.graph.subgraph())
        *_, v = (body.graph.typed_input(None, each.type) for each in (count, b.constant(True), x))
        body.graph.output(body.constant(True))
        body.graph.output(v)
        return b.add(ops.Loop(count, b.constant(True), x, body=body.graph, carried_count=0))

    written, x = (
        Written(graph_of(repeated, x=(dtype, (2,)), count=("int64", ())), tmp_path),
        np.array([3, 200], dtype),
    )
    for count in (0, 3):
        written.assert_gives({"x": x, "count": np.array(count)}, [np.tile(x, (count, 1))], 0)


def test_a_tensor_is_not_overwritten_through_a_reshape_of_it(tmp_path):
    """LiteRT's planner would let the product work in the memory of the sum."""

    def two_readers(b, x):
        total = b.plus(b.add(ops.Abs(x)), 1)
        product = b.times(b.reshape(total, [3, 4]), b.constant([1, 2, 3, 4], "float32"))
        return b.add(ops.MatMul(total, product))

    x = normal(4, 3)
    total = np.abs(x) + 1
    expected = total @ (total.reshape(3, 4) * np.float32([1, 2, 3, 4]))
    Written(graph_of(two_readers, x=(4, 3)), tmp_path).assert_gives({"x": x}, [expected], 1e-4, ALL_KERNELS)


def test_booleans_are_compared(tmp_path):
    a, b = np.array([False, False, True, True]), np.array([False, True, False, True])
    graph = graph_of(lambda builder, a, b: builder.binary(ops.Less, a, b), a=("bool", (4,)), b=("bool", (4,)))
    Written(graph, tmp_path).assert_gives({"a": a, "b": b}, [a < b], 0)


def test_a_slice_that_stops_at_zero_is_empty(tmp_path):
    x = normal(3, 4)
    Written(graph_of(lambda b, x: b.slice(x, 1, 0, 0), x=("N", 4)), tmp_path).assert_gives(
        {"x": x}, [x[:, :0]]
    )


def test_a_slice_may_compute_its_step(tmp_path):
    graph = graph_of(lambda b, x, step: b.slice(x, 0, 4, 0, step), x=(6,), step=("int64", ()))
    written, feeds = Written(graph, tmp_path), {"x": normal(6), "step": np.array(-2)}
    written.assert_gives(feeds, [normal(6)[4:0:-2]])
    np.testing.assert_array_equal(mir.run(mir.load(written.path), feeds)["y"], normal(6)[4:0:-2])


def test_an_image_of_bytes_is_resized_to_the_nearest(tmp_path):
    def doubled(b, x):
        return b.add(ops.Resize(x, b.ints([1, 4]), axes=(1, 2), mode="linear"))

    written = Written(graph_of(doubled, x=("uint8", (1, 1, 2, 1))), tmp_path)
    rounded = np.uint8([0, 1, 2, 3])  # of 0, 0.75, 2.25 and 3
    written.assert_gives({"x": np.uint8([0, 3]).reshape(1, 1, 2, 1)}, [rounded.reshape(1, 1, 4, 1)], 0)


def test_a_recurrent_layer_starts_afresh_in_each_run(tmp_path):
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.LSTM(3, 4, bidirectional=True).requires_grad_(False), normal(5, 2, 3)
    written = Written(mir.load(torch.export.export(layer, (torch.from_numpy(x),))), tmp_path)
    history, states = layer(torch.from_numpy(x))
    for kernels in KERNELS:
        interpreter = litert(written.path.read_bytes(), kernels)
        for _ in range(2):
            for actual, expected in zip(
                step(interpreter, {"input": x}).values(), (history, *states), strict=True
            ):
                np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_state_is_a_variable(kernels, tmp_path):
    def running_sum(b, x):
        before = b.add(ops.ReadState(b.constant([10, 20], "float32"), state="total"))
        b.add(ops.WriteState(b.plus(before, x), state="total"))
        return before

    interpreter = litert(Written(graph_of(running_sum, x=(2,)), tmp_path).path.read_bytes(), kernels)
    assert [step(interpreter, {"x": np.float32([1, 2])})["y"].tolist() for _ in range(3)] == [
        [10, 20],
        [11, 22],
        [12, 24],
    ]


@pytest.mark.parametrize("threshold", [0.0, 0.3, 1.0])
def test_suppression_with_flat_boxes_and_equal_scores(threshold, tmp_path):
    from onnx import parser

    model = parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13]>
        g (float[2, N, 4] boxes, float[2, 3, N] scores) => (int64[M, 3] y)
        <int64[1] most = {{25}}, float[1] overlap = {{{threshold}}}, float[1] least = {{0.2}}> {{
            y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }}""")
    rng = np.random.default_rng(0)
    feeds = {"boxes": rng.integers(0, 5, (2, 40, 4)).astype(np.float32)}
    feeds["scores"] = rng.integers(0, 6, (2, 3, 40)).astype(np.float32) / 5
    Written(mir.load(model), tmp_path).assert_gives(feeds, run_onnxruntime(model, feeds).values(), 0)


def test_free_dims_that_are_equal_stay_so_when_read_back(tmp_path):
    g = mir.parse("graph g(%a: float32[B, T], %b: float32[B, T]) { %y = Add(%a, %b); return %y }")
    mir.save(g, tmp_path / "m.tflite")
    read_back = mir.load(tmp_path / "m.tflite")
    assert [str(each.shape) for each in read_back.inputs + read_back.outputs] == ["(B, T)"] * 3
    assert not read_back.metadata
