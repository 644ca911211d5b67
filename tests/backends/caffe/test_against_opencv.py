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
