import numpy as np
import pytest

import mir
from tests.backends.caffe.nets import layer, write_net
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model


def result(tmp_path, x, layers, blobs=None, **options):
    x = np.asarray(x, np.float32)
    return mir.run(mir.load(write_net(tmp_path, x.shape, layers, blobs, **options)), {"x": x})["y"]


@pytest.mark.parametrize(
    ("size", "fields", "expected"),
    [
        (10, "kernel_size: 3 stride: 2", 5),
        (64, "kernel_size: 3 stride: 2 pad: 1", 33),
        (4, "kernel_size: 1 stride: 2", 3),
        (10, "kernel_size: 3 stride: 2 round_mode: FLOOR", 4),
    ],
)
def test_pooling_rounds_as_caffe_does(tmp_path, size, fields, expected):
    graph = mir.load(
        write_net(tmp_path, (1, 1, size, size), layer("Pooling", f"pooling_param {{ {fields} }}"))
    )
    assert graph.outputs[0].shape == (1, 1, expected, expected)


def test_the_average_counts_padding_but_not_the_overhang(tmp_path):
    def pooled(pad):
        fields = f"pooling_param {{ pool: AVE kernel_size: 3 stride: 2 pad: {pad} }}"
        return result(tmp_path, np.ones((1, 1, 4, 4)), layer("Pooling", fields))[0, 0]

    assert pooled(0)[-1, -1] == 1
    assert pooled(1)[0, 0] == pytest.approx(4 / 9)
    assert pooled(1)[-1, -1] == pytest.approx(1 / 4)


X = [[[[1, -2]], [[3, 3]]]]
# By the formulas in Caffe's layer documentation, for the layers that OpenCV lacks or computes otherwise.
BY_FORMULA = [
    ("Threshold", "threshold_param { threshold: 1 }", [], [[[[0, 0]], [[1, 1]]]]),
    ("Log", "log_param { base: 2 shift: 3 }", [], [[[[2, 0]], [[np.log2(6)] * 2]]]),
    ("Clip", "clip_param { min: 0 max: 2 }", [], [[[[1, 0]], [[2, 2]]]]),
    ("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }", [], [[6, 12]]),
    ("Reduction", "reduction_param { operation: SUMSQ }", [], 23),
    ("ArgMax", "argmax_param { axis: 3 }", [], [[[[0]], [[1]]]]),
    ("ArgMax", "argmax_param { top_k: 2 out_max_val: true }", [], [[[[3], [2]], [[3], [3]]]]),
    ("Tile", "tile_param { axis: 2 tiles: 2 }", [], [[[[1, -2]] * 2, [[3, 3]] * 2]]),
    ("Bias", "bias_param { axis: 3 }", [[10, 20]], [[[[11, 18]], [[13, 23]]]]),
    ("Dropout", "dropout_param { dropout_ratio: 0.75 scale_train: false }", [], np.divide(X, 4)),
    (
        "InnerProduct",
        "inner_product_param { num_output: 1 axis: 3 transpose: true }",
        [[[2], [1]], [5]],
        [[[[5]], [[14]]]],
    ),
    ("BatchNorm", "batch_norm_param { eps: 0 }", [[2, 4], [8, 2], [2]], [[[[0, -1.5]], [[1, 1]]]]),
    ("MVN", "mvn_param { eps: 0.5 }", [], [[[[0.75, -0.75]], [[0, 0]]]]),
    ("Upsample", "upsample_param { scale: 2 }", [], [[[[1, 1, -2, -2]] * 2, [[3] * 4] * 2]]),
    ("Interp", "interp_param { zoom_factor: 3 }", [], [[[[1, 0, -1, -2]], [[3] * 4]]]),
    ("Interp", "interp_param { shrink_factor: 2 }", [], [[[[1]], [[3]]]]),
    ("Interp", "interp_param { height: 0 width: 0 shrink_factor: 2 zoom_factor: 1 }", [], [[[[1]], [[3]]]]),
    (
        "Pooling",
        "pooling_param { kernel_h: 1 kernel_w: 2 pad: 0 pad_h: 0 round_mode: FLOOR ceil_mode: false }",
        [],
        [[[[1]], [[3]]]],
    ),
    (
        "ConvolutionDepthwise",
        "convolution_param { num_output: 2 kernel_size: 1 bias_term: false axis: -3 }",
        [[[[[2]]], [[[3]]]]],
        [[[[2, -4]], [[9, 9]]]],
    ),
    ("Swish", "swish_param { beta: 0 }", [], np.divide(X, 2)),
    ("Reshape", "reshape_param { axis: 1 num_axes: 2 shape { dim: -1 } }", [], [[[1, -2], [3, 3]]]),
]


@pytest.mark.parametrize(("kind", "parameters", "blobs", "expected"), BY_FORMULA)
def test_layer_by_its_formula(tmp_path, kind, parameters, blobs, expected):
    assert_close(result(tmp_path, X, layer(kind, parameters), {"y": blobs}), np.array(expected, np.float32))


def test_axpy_scales_each_channel(tmp_path):
    text = layer("Reduction", "reduction_param { axis: 2 }", tops="a", name="a") + layer(
        "Axpy", bottoms="axx"
    )
    assert result(tmp_path, X, text).tolist() == [[[[0, 0]], [[21, 21]]]]


def test_a_stream_carries_an_lstm_over_as_one_long_call_would(tmp_path):
    rng = np.random.default_rng(0)
    blobs = {"y": [rng.normal(size=shape) for shape in ((8, 3), (8,), (8, 2))]}
    text = layer("LSTM", "recurrent_param { num_output: 2 }", bottoms="xc")
    path = write_net(tmp_path, {"x": (4, 1, 3), "c": (4, 1)}, text, blobs)
    graph = mir.load(path, shapes={"x": ("T", "N", 3), "c": ("T", "N")})
    x, goes_on = rng.normal(size=(4, 2, 3)).astype(np.float32), np.ones((4, 2), np.float32)
    stream = mir.compile(graph).stream()
    halves = [stream({"x": x[part], "c": goes_on[part]})["y"] for part in (slice(2), slice(2, 4))]
    assert_close(np.concatenate(halves), mir.run(graph, {"x": x, "c": goes_on})["y"])


def test_embed(tmp_path):
    text = layer("Embed", "embed_param { input_dim: 3 num_output: 1 }")
    assert result(tmp_path, [2, 0], text, {"y": [[[5], [6], [7]], [1]]}).tolist() == [[8], [6]]


def test_v1_layers_with_four_dimensional_blobs(tmp_path):
    text = """layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1 weight_decay: 0
                       inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
              layers { name: "relu" type: RELU bottom: "y" top: "y" }"""
    blobs = {"fc": [[[1, 1, 0, 0], [0, 0, 1, 1]], [0, 1]]}
    assert result(tmp_path, X, text, blobs, legacy=True).tolist() == [[0, 7]]


def test_an_in_place_blob_has_its_last_contents_and_the_earlier_have_names(tmp_path):
    text = layer("Power", "power_param { scale: 2 }", name="double") + layer(
        "ReLU", bottoms=["y"], name="relu"
    )
    graph = mir.load(write_net(tmp_path, (2,), text))
    results = mir.run(graph, {"x": np.float32([1, -1])}, ["y@double", "y"])
    assert [array.tolist() for array in results.values()] == [[2, -2], [2, 0]]


def test_only_the_test_phase_is_read(tmp_path):
    text = (
        layer("AbsVal", "include { phase: TRAIN }")
        + layer("TanH", "exclude { phase: TEST }")
        + layer("Sigmoid", 'include { stage: "other" }')
        + layer("ReLU", "include { phase: TEST }")
    )
    assert [op.type_name for op in mir.load(write_net(tmp_path, (2,), text)).operations] == ["Relu"]


def test_a_field_of_a_fork_affects_only_its_layer(tmp_path):
    text = layer("ReLU", tops=["a"], name="a") + layer("ReLU", "relu_param { threshold: 6 }", bottoms=["a"])
    graph = mir.load(write_net(tmp_path, (2,), text))
    assert [type(op).__name__ for op in graph.operations] == ["Relu", "Foreign"]
    with pytest.raises(mir.MirError, match="threshold"):
        mir.run(graph, {"x": np.float32([1, 9])})


def test_weights_of_another_network_are_refused(tmp_path):
    text = layer("InnerProduct", "inner_product_param { num_output: 2 bias_term: false }")
    with pytest.raises(mir.MirError, match=r"InnerProduct 'y'.*\(4, 2\).*belong together"):
        result(tmp_path, X, text, {"y": [np.ones((4, 2))]})


@pytest.mark.parametrize(
    ("blobs", "message"),
    [([np.ones((2, 2, 2, 1))], r"\(2, 2, 1, 2\)"), ([np.ones((2, 2, 1, 2)), [1, 1]], "holds 2 blobs")],
)
def test_a_turned_window_and_a_spare_bias_are_refused_as_in_caffe(tmp_path, blobs, message):
    fields = "convolution_param { num_output: 2 kernel_h: 1 kernel_w: 2 bias_term: false }"
    with pytest.raises(mir.MirError, match=message):
        result(tmp_path, X, layer("Convolution", fields), {"y": blobs})


def test_layers_of_one_name_take_their_weights_in_turn(tmp_path):
    text = layer("AbsVal") + layer("Scale", bottoms="y") + layer("Bias", bottoms="y")
    assert result(tmp_path, [[-3]], text, [("y", [[2]]), ("y", [[10]])]) == 16


def test_dropout_that_is_held_in_training_is_not_passed_over(tmp_path):
    with pytest.raises(mir.MirError, match="drops at random"):
        result(tmp_path, X, layer("Dropout", "phase: TRAIN"))


def test_eltwise_does_not_guess_how_ranks_align(tmp_path):
    with pytest.raises(mir.MirError, match="differ in rank"):
        mir.load(write_net(tmp_path, {"x": (2, 2, 2, 2), "z": (2, 2)}, layer("Eltwise", bottoms="xz")))


@pytest.mark.parametrize(
    ("kind", "fields", "shapes"),
    [
        (
            "MemoryData",
            "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 5 }",
            [(2, 3, 4, 5), (2,)],
        ),
        (
            "DummyData",
            "dummy_data_param { num: 2 channels: [3, 1] height: 1 width: 5 }",
            [(2, 3, 1, 5), (2, 1, 1, 5)],
        ),
        ("DummyData", "dummy_data_param { shape { dim: 7 } data_filler { value: 1 } }", [(7,), (7,)]),
    ],
)
def test_data_layers_that_declare_their_shapes(tmp_path, kind, fields, shapes):
    graph = mir.load(write_net(tmp_path, {}, layer(kind, fields, bottoms=(), tops="xz") + layer("ReLU")))
    assert [value.shape for value in graph.inputs] == shapes


def test_interp_crops_and_takes_the_size_of_a_second_bottom(tmp_path):
    text = layer("Interp", "interp_param { pad_beg: -1 pad_end: -1 }", bottoms="xx")
    y = result(tmp_path, np.arange(16).reshape(1, 1, 4, 4), text)
    assert_close(y[0, 0, 0], np.linspace(5, 6, 4, dtype=np.float32))


def test_prior_sizes_are_cut_to_whole_pixels(tmp_path):
    """As prior_box_layer.cpp does, which trained the weights. OpenCV keeps the fraction."""
    text = layer("PriorBox", "prior_box_param { min_size: 4.9 img_size: 8 }", bottoms="xx")
    assert_close(result(tmp_path, [[[[0]]]], text), np.float32([[[0.25, 0.25, 0.75, 0.75], [0.1] * 4]]))


@pytest.mark.parametrize(
    ("scores", "is_encoded", "expected"),
    [
        ([0.25, 0.5], False, [[0, -1, -1, -1, -1, -1, -1], [1, -1, -1, -1, -1, -1, -1]]),
        ([0.25, 0.75], False, [[1, 1, 0.75, 1, 2, 7, 6]]),
        ([1, 0.25], True, [[0, 1, 1, 2, 4, 12, 8]]),
    ],
)
def test_detections_and_their_absence(tmp_path, scores, is_encoded, expected):
    """By detection_output_layer.cpp. OpenCV has no CORNER_SIZE, and gives zeros where nothing is found."""
    fields = "num_classes: 2 confidence_threshold: 0.5 code_type: CORNER_SIZE"
    fields = f"detection_output_param {{ {fields} variance_encoded_in_target: {is_encoded} }}"
    feeds = {
        "o": np.float32([[1, 1, 5, 1]] * 2),
        "s": np.float32([[1, score] for score in scores]),
        "p": np.float32([[[0, 0, 2, 4], [0.5] * 4]]),
    }
    shapes = {name: array.shape for name, array in feeds.items()}
    graph = mir.load(write_net(tmp_path, shapes, layer("DetectionOutput", fields, bottoms="osp")))
    assert mir.run(graph, feeds)["y"].tolist() == [[expected]]


RELU = 'name: "y" type: "ReLU" bottom: "x" top: "y"'


@pytest.mark.parametrize(
    "text",
    [
        f"# by José, 作者\nlayer {{ {RELU} }}".encode("gbk"),
        f"layer {{ {RELU} }} # last\n;",
        f'layer {{ name: "a" type: "Split" bottom: "x" top: "x" }}, layer: < {RELU} >',
        f"layer: [{{ {RELU} }}]",
        f"layer {{ {RELU} loss_param {{ ignore_label: 255 }}, transform_param {{ a {{ b: '}}' }} }} }}",
        f'engine: "MKL" layer {{ {RELU} relu_param {{ engine: DEPTHWISE; negative_slope: 0 }} }}',
        f"layer {{ {RELU.replace('ReLU', 'ReLU6')} relu_param {{ negative_slope: 0 }} }}",
        'layers { name: "y" type: 18 bottom: "x" top: "y" }',
    ],
)
def test_spellings_that_protobuf_and_caffe_allow(tmp_path, text):
    path = write_net(tmp_path, (2,), "")
    path.write_bytes(path.read_bytes() + (text if isinstance(text, bytes) else text.encode()))
    assert mir.run(mir.load(path), {"x": np.float32([1, -1])})["y"].tolist() == [1, 0]


def test_utf16_text_is_refused_with_the_remedy(tmp_path):
    path = write_net(tmp_path, (2,), layer("ReLU"))
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(mir.MirError, match="saved as UTF-8"):
        mir.load(path)


def test_a_syntax_error_has_its_line(tmp_path):
    with pytest.raises(mir.MirError, match="line 5"):
        mir.load(write_net(tmp_path, (2,), layer("ReLU") + "layer {\n name: }"))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("bvlc_alexnet", (10, 1000)), ("bvlc_googlenet", (10, 1000)), ("mobilenet_v2_deploy", (1, 1000, 1, 1))],
)
def test_a_prototxt_alone_has_shapes_and_a_picture_but_does_not_run(tmp_path, name, shape):
    graph = mir.load(shared_model(f"caffe/prototxt_only/{name}.prototxt"))
    assert graph.outputs[0].shape == shape
    mir.save(graph, tmp_path / "net.dot")
    with pytest.raises(mir.MirError, match="caffemodel is absent"):
        mir.run(graph, {"data": np.zeros(graph.inputs[0].shape, np.float32)})


def test_a_windows_copy_in_another_script_is_the_same(tmp_path):
    source = shared_model("caffe/mtcnn_det1.prototxt")
    (tmp_path / "网 络.PROTOTXT").write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "网 络.CaffeModel").write_bytes(source.with_suffix(".caffemodel").read_bytes())
    feeds = {"data": np.ones((1, 3, 12, 12), np.float32)}
    assert_close(mir.run(mir.load(tmp_path / "网 络.PROTOTXT"), feeds), mir.run(mir.load(source), feeds))


def test_ultraface_agrees_with_its_onnx_form():
    graph = mir.load(shared_model("caffe/ultraface_RFB-320.prototxt"))
    image = np.random.default_rng(0).uniform(-1, 1, (1, 3, 240, 320)).astype(np.float32)
    expected = run_onnxruntime(shared_model("onnx/ultraface_RFB-320.onnx"), {"input": image})["scores"]
    assert_close(mir.run(graph, {graph.inputs[0].name: image})["scores"], expected)
