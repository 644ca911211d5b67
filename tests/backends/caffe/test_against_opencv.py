"""OpenCV 4 is the last maintained engine that reads Caffe."""

import numpy as np
import pytest

import mir
from tests.backends.caffe.nets import layer, write_net
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

pytestmark = pytest.mark.frameworks


def check(path, shape, tmp_path, **options):
    import cv2

    graph = mir.load(path, **options)
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
    net.setInput(x)
    # OpenCV names a result after its layer, and pads shapes with ones.
    expected = {y.name: net.forward(y.producer.origin.name).squeeze().copy() for y in graph.outputs}
    feeds = {graph.inputs[0].name: x}
    mir.save(mir.optimize(graph), tmp_path / "net.onnx")
    for results in (mir.run(graph, feeds), run_onnxruntime(tmp_path / "net.onnx", feeds)):
        assert_close({name: array.squeeze() for name, array in results.items()}, expected)


OTHER = layer("TanH", tops=["t"], name="t")
BOTH = ("x", "t")
# The layers, and the shapes of the last one's blobs.
CASES = [
    (
        layer(
            "Convolution",
            "convolution_param { num_output: 6 kernel_h: 3 kernel_w: 2 stride: 2 "
            "pad_h: 1 pad_w: 0 group: 2 }",
        ),
        [(6, 2, 3, 2), (6,)],
    ),
    (
        layer(
            "Convolution", "convolution_param { num_output: 3 kernel_size: 3 dilation: 2 bias_term: false }"
        ),
        [(3, 4, 3, 3)],
    ),
    (
        layer(
            "Deconvolution", "convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }"
        ),
        [(4, 3, 4, 4), (6,)],
    ),
    (layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 }"), []),
    (layer("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 3 pad: 1 }"), []),
    (layer("Pooling", "pooling_param { pool: AVE kernel_h: 2 kernel_w: 3 stride: 2 }"), []),
    (layer("Pooling", "pooling_param { pool: AVE global_pooling: true }"), []),
    (layer("InnerProduct", "inner_product_param { num_output: 5 }"), [(5, 288), (5,)]),
    (layer("BatchNorm"), [(4,), (4,), (1,)]),
    (layer("Scale", "scale_param { bias_term: true }"), [(4,), (4,)]),
    (layer("Scale", "scale_param { axis: 2 num_axes: 2 }"), [(9, 8)]),
    (layer("PReLU"), [(4,)]),
    (layer("Normalize", "norm_param { across_spatial: false channel_shared: false }"), [(4,)]),
    (layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 }"), []),
    (layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"), []),
    (layer("MVN", "mvn_param { across_channels: true }"), []),
    (layer("ReLU", "relu_param { negative_slope: 0.1 }"), []),
    (layer("Power", "power_param { power: 2 scale: 3 shift: 1 }"), []),
    (layer("Exp", "exp_param { base: 2 scale: 3 shift: 1 }"), []),
    *(
        (layer(kind), [])
        for kind in ("AbsVal", "BNLL", "ELU", "Sigmoid", "Softmax", "Dropout", "Flatten", "ReLU6")
    ),
    (layer("Permute", "permute_param { order: 0 order: 3 order: 1 order: 2 }"), []),
    (layer("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 6 } }"), []),
    (layer("Mish"), []),
    (layer("Interp", "interp_param { height: 5 width: 19 }"), []),
    (
        layer("ConvolutionDepthwise", "convolution_param { num_output: 4 group: 4 kernel_size: 3 }"),
        [(4, 1, 3, 3), (4,)],
    ),
    *(
        (
            layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", tops="t", name="t")
            + layer("PriorBox", f"prior_box_param {{ {fields} }}", bottoms="tx"),
            [],
        )
        for fields in (
            "min_size: 3 flip: true clip: false variance: 0.1",
            "min_size: [2, 4] max_size: [3, 7] aspect_ratio: [2, 1, 3] "
            "flip: true clip: true variance: [1, 2, 3, 4]",
            "min_size: 3 aspect_ratio: 2 flip: false clip: false step_h: 3 step_w: 2 offset: 0 variance: 2",
        )
    ),
    (layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"), []),
    (OTHER + layer("Eltwise", "eltwise_param { coeff: 2 coeff: -1 }", BOTH), []),
    (OTHER + layer("Eltwise", "eltwise_param { operation: MAX }", BOTH), []),
    (OTHER + layer("Concat", "concat_param { axis: 2 }", BOTH), []),
    (
        layer("Slice", "slice_param { slice_point: 1 }", tops="ab", name="s") + layer("Concat", bottoms="ba"),
        [],
    ),
    (
        layer("Pooling", "pooling_param { kernel_size: 3 }", tops="t", name="t")
        + layer("Crop", "crop_param { offset: 2 offset: 1 }", BOTH),
        [],
    ),
]


@pytest.mark.parametrize(("layers", "shapes"), CASES, ids=range(len(CASES)))
def test_layer(tmp_path, layers, shapes):
    rng = np.random.default_rng(1)
    path = write_net(tmp_path, (2, 4, 9, 8), layers, {"y": [rng.uniform(0.5, 2, shape) for shape in shapes]})
    check(path, (2, 4, 9, 8), tmp_path)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("mtcnn_det2", (1, 3, 24, 24)),
        ("ultraface_RFB-320", (1, 3, 240, 320)),
        ("wechat_sr", (1, 1, 224, 224)),
    ],
)
def test_real_model(tmp_path, name, shape):
    check(shared_model(f"caffe/{name}.prototxt"), shape, tmp_path)


@pytest.mark.parametrize("shape", [(1, 3, 12, 12), (2, 3, 37, 50), (1, 3, 101, 13)])
def test_the_first_net_of_mtcnn_at_free_sizes(tmp_path, shape):
    check(shared_model("caffe/mtcnn_det1.prototxt"), shape, tmp_path, shapes={"data": ("N", 3, "H", "W")})


def run_opencv(path, feeds):
    import cv2

    net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
    for name, array in feeds.items():
        net.setInput(array, name)
    return net.forward()


def results_of_mir(path, feeds, **options):
    """The one output, from the interpreter and by way of ONNX."""
    graph = mir.load(path, **options)
    mir.save(mir.optimize(graph), path.with_suffix(".onnx"))
    return [
        results["y"] for results in (mir.run(graph, feeds), run_onnxruntime(path.with_suffix(".onnx"), feeds))
    ]


@pytest.mark.parametrize(
    ("fields", "box_sets"),
    [
        ("code_type: CENTER_SIZE keep_top_k: 12 nms_param { nms_threshold: 0.4 top_k: 9 }", 1),
        ("code_type: CENTER_SIZE keep_top_k: 200 clip: true nms_param { nms_threshold: 0.2 }", 1),
        (
            "code_type: CORNER keep_top_k: 30 nms_param { nms_threshold: 0.1 }",
            1,
        ),
        ("code_type: CORNER keep_top_k: 30 nms_param { nms_threshold: 0.3 top_k: 500 }", 3),
    ],
)
@pytest.mark.parametrize("free", [{}, {"x": (1, 1, "H", "W"), "offsets": ("N", "A"), "scores": ("N", "B")}])
def test_ssd_head(tmp_path, fields, box_sets, free):
    priors = (
        "prior_box_param { min_size: 2 aspect_ratio: 2 flip: true clip: false variance: [.1, .1, .2, .2] }"
    )
    fields += " num_classes: 3 background_label_id: 1 confidence_threshold: 0.3"
    fields += f" share_location: {box_sets == 1}"
    text = layer("PriorBox", priors, "xx", ["priors"], "priors") + layer(
        "DetectionOutput", f"detection_output_param {{ {fields} }}", ["offsets", "scores", "priors"]
    )
    shapes = {"x": (1, 1, 4, 5), "offsets": (2, 60 * 4 * box_sets), "scores": (2, 60 * 3)}
    rng, path = np.random.default_rng(0), write_net(tmp_path, shapes, text)
    feeds = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    expected = run_opencv(path, feeds)
    # OpenCV fills up with rows of zeros, and leaves the classes mixed where Caffe groups them.
    rows = sorted((row for row in expected[0, 0] if row[2]), key=lambda row: (row[0], row[1], -row[2]))
    expected = np.array([[rows]])
    assert expected.shape[2] > 20
    for result in results_of_mir(path, feeds, shapes=free):
        assert_close(result, expected)


def test_roi_pooling(tmp_path):
    feeds = {
        "x": np.random.default_rng(0).uniform(-1, 1, (2, 3, 9, 8)).astype(np.float32),
        "r": np.float32([[0, 0, 0, 15, 17], [1, 3, 5, 9.2, 8], [1, 10, 12, 30, 30], [0, 4, 4, 4, 4]]),
    }
    text = layer("ROIPooling", "roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.5 }", "xr")
    path = write_net(tmp_path, {name: array.shape for name, array in feeds.items()}, text)
    for result in results_of_mir(path, feeds):
        assert_close(result, run_opencv(path, feeds))


def test_weights_that_opencv_shrank_to_halves(tmp_path):
    import cv2

    source, path = shared_model("caffe/mtcnn_det2.prototxt"), tmp_path / "half.prototxt"
    path.write_bytes(source.read_bytes())
    cv2.dnn.shrinkCaffeModel(str(source.with_suffix(".caffemodel")), str(path.with_suffix(".caffemodel")))
    check(path, (1, 3, 24, 24), tmp_path)
