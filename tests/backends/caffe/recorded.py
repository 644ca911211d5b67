"""Networks for which Caffe itself is the oracle, and what it gave.

After changing a case, record again with a Python that has Caffe 1.0, such as conda-forge's:
`python -m tests.backends.caffe.recorded PYTHON`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.backends.caffe.nets import layer, write_net
from tests.backends.tflite.recorded import summary

PATH = Path(__file__).with_name("recorded.json")

IMAGE = {"x": (2, 4, 9, 7)}
SEQUENCE = {"x": (5, 3, 2, 2), "k": (5, 3)}  # k is fed with zeros and ones
STATE = (1, 3, 2)
PLAIN, EXPOSED = (f"recurrent_param {{ num_output: 2 expose_hidden: {flag} }}" for flag in ("false", "true"))
SHARED = 'param { name: "w" } inner_product_param { num_output: 3 bias_term: false }'

# The inputs, the layers, and the shapes of the blobs of the layer y.
CASES = {
    "lstm": (SEQUENCE, layer("LSTM", PLAIN, "xk"), [(8, 4), (8,), (8, 2)]),
    "lstm_static": (SEQUENCE | {"s": (3, 5)}, layer("LSTM", PLAIN, "xks"), [(8, 4), (8,), (8, 5), (8, 2)]),
    "lstm_exposed": (
        SEQUENCE | {"h": STATE, "c": STATE},
        layer("LSTM", EXPOSED, "xkhc", "yHC"),
        [(8, 4), (8,), (8, 2)],
    ),
    "rnn_static": (
        SEQUENCE | {"s": (3, 5)},
        layer("RNN", PLAIN, "xks"),
        [(2, 4), (2,), (2, 5), (2, 2), (2, 2), (2,)],
    ),
    "rnn_exposed": (
        SEQUENCE | {"h": STATE},
        layer("RNN", EXPOSED, "xkh", "yH"),
        [(2, 4), (2,), (2, 2), (2, 2), (2,)],
    ),
    "shared_weights": (
        {"x": (2, 3)},
        layer("InnerProduct", SHARED, tops="t", name="t") + layer("InnerProduct", SHARED, "t"),
        [(3, 3)],
    ),
    "batch_statistics": (
        IMAGE,
        layer("BatchNorm", "batch_norm_param { use_global_stats: false }"),
        [(4,), (4,), (1,)],
    ),
    "held_in_training": (IMAGE, layer("BatchNorm", "phase: TRAIN"), [(4,), (4,), (1,)]),
    "pyramid_of_one": (IMAGE, layer("SPP", "spp_param { pyramid_height: 1 }"), []),
    "pyramid_max": (IMAGE, layer("SPP", "spp_param { pyramid_height: 3 }"), []),
    "pyramid_mean": (IMAGE, layer("SPP", "spp_param { pyramid_height: 3 pool: AVE }"), []),
    "pooling_mask": (
        IMAGE,
        layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", tops="ym"),
        [],
    ),
    "global_mask": (
        IMAGE,
        layer("Pooling", "pooling_param { global_pooling: true pad_h: 0 pad_w: 0 }", tops="ym"),
        [],
    ),
    "mvn_of_a_matrix": ({"x": (3, 7)}, layer("MVN", "mvn_param { across_channels: true }"), []),
    "lrn_within": (IMAGE, layer("LRN", "lrn_param { norm_region: WITHIN_CHANNEL k: 3 }"), []),
    "max_with_coeff": (
        IMAGE | {"z": IMAGE["x"]},
        layer("Eltwise", "eltwise_param { operation: MAX coeff: [2, -1] }", "xz"),
        [],
    ),
    "scale_by_a_bottom": (
        IMAGE | {"z": (2, 4)},
        layer("Scale", "scale_param { axis: 0 bias_term: true }", "xz"),
        [(2, 4)],
    ),
    "arg_max_ties": ({"k": (4, 6)}, layer("ArgMax", "argmax_param { top_k: 3 out_max_val: true }", "k"), []),
    "batch_reindex": (IMAGE | {"k": (5,)}, layer("BatchReindex", bottoms="xk"), []),
    "filter": ({"x": (8, 3), "k": (8, 1)}, layer("Filter", bottoms="xk"), []),
    "parameter": (
        {"x": (2, 3)},
        layer("Parameter", "parameter_param { shape { dim: [2, 3] } }", ())
        + layer("Eltwise", "", "xy", "z", "z"),
        [(2, 3)],
    ),
}

_RUN_CAFFE = """
import caffe, numpy
net = caffe.Net("net.prototxt", "net.caffemodel", caffe.TEST)
for name, array in numpy.load("feeds.npz").items():
    net.blobs[name].data[...] = array
numpy.savez("results.npz", **net.forward())
"""


def build_case(name, folder):
    """The network's path, and its feeds."""
    (shapes, layers, blobs), random = CASES[name], np.random.RandomState(0)  # whose streams never change
    path = write_net(folder, shapes, layers, {"y": [random.uniform(-1, 1, shape) for shape in blobs]})
    return path, {
        name: (random.randint(0, 2, shape) if name == "k" else random.uniform(-2, 2, shape)).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }


def record(python):
    lines = []
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            path, feeds = build_case(name, Path(folder))
            np.savez(path.with_name("feeds.npz"), **feeds)
            subprocess.run([python, "-c", _RUN_CAFFE], cwd=folder, check=True)
            with np.load(path.with_name("results.npz")) as results:
                summaries = {top: summary(results[top]) for top in sorted(results)}
        lines.append(f"{json.dumps(name)}: {json.dumps(summaries)}")
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1])
