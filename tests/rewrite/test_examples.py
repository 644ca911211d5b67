"""The worked examples, taken from docs/rewriting.md itself."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import mir
from mir import ops
from mir.rewrite import apply_rules
from tests.support.checks import assert_close

PADDLE_DEFAULTS = {
    "strides": (2, 1),
    "paddings": (1, 0),
    "ceil_mode": False,
    "exclusive": True,
    "data_format": "NCHW",
    "pooling_type": "avg",
    "global_pooling": False,
    "adaptive": False,
    "padding_algorithm": "EXPLICIT",
}


@pytest.fixture(scope="module")
def docs():
    page = (Path(__file__).parents[2] / "docs/rewriting.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return names


def paddle_graph(kernel='"pd_op.full_int_array"(value=(3, 2), dtype="int64")', **changes):
    properties = ", ".join(f"{key}={value!r}" for key, value in (PADDLE_DEFAULTS | changes).items())
    properties = properties.replace("'", '"')
    return mir.parse(f"""graph(%x: float32[1, 6, 8, 7], %k: int64[2]) {{
        %y = "pd_op.pool2d"(%x, {kernel}, {properties})
        return %y }}""")


@pytest.mark.parametrize(
    ("changes", "op_class", "attributes"),
    [
        (
            {},
            ops.AvgPool2D,
            {"window_size": (3, 2), "strides": (2, 1), "include_pad": False, "rounding": "floor"},
        ),
        ({"exclusive": False}, ops.AvgPool2D, {"include_pad": True, "padding_after": (1, 0)}),
        ({"paddings": (1, 2, 0, 1)}, ops.AvgPool2D, {"padding_before": (1, 0), "padding_after": (2, 1)}),
        ({"pooling_type": "max", "ceil_mode": True}, ops.MaxPool2D, {"rounding": "ceil_paddle"}),
        ({"data_format": "NHWC"}, ops.AvgPool2D, {"data_format": "NHWC"}),
        ({"padding_algorithm": "SAME"}, ops.AvgPool2D, {"padding": "same_upper"}),
        ({"padding_algorithm": "VALID"}, ops.AvgPool2D, {"padding": "explicit", "padding_before": (0, 0)}),
        ({"global_pooling": True, "data_format": "NHWC"}, ops.GlobalAvgPool, {"data_format": "NHWC"}),
        ({"adaptive": True}, ops.AdaptiveAvgPool, {"output_size": (3, 2)}),
    ],
)
def test_pool2d_carries_its_attributes_over(docs, changes, op_class, attributes):
    graph = paddle_graph(**changes)
    apply_rules(graph, [docs["paddle_pool"]])
    (op,) = graph.operations
    assert type(op) is op_class
    assert attributes.items() <= op.attributes.items()


@pytest.mark.parametrize("kernel", ["%k", '"pd_op.shape"(%x)'])
def test_pool2d_with_a_kernel_size_that_is_not_constant_stays(docs, kernel):
    report = apply_rules(paddle_graph(kernel), [docs["paddle_pool"]])
    assert not report.changed
    assert "pd_op.full_int_array" in report.declined[0].reason


PADDLE_SCRIPT = """
import json, sys, paddle
x, cases = json.load(sys.stdin)
x = paddle.to_tensor(x, "float32")
print(json.dumps([paddle._C_ops.pool2d(x, [3, 2], *case.values()).tolist() for case in cases]))
"""


@pytest.mark.frameworks
def test_pool2d_agrees_with_paddle(docs):
    python = os.environ.get("MIR_PADDLE_PYTHON") or pytest.skip("MIR_PADDLE_PYTHON is not set")
    forms = [
        {},
        {"paddings": (1, 2, 0, 1)},
        {"ceil_mode": True},
        {"global_pooling": True},
        {"adaptive": True},
    ]
    forms += [{"padding_algorithm": "SAME"}, {"padding_algorithm": "VALID"}]
    cases = [
        PADDLE_DEFAULTS | form | {"pooling_type": kind, "data_format": layout, "exclusive": exclusive}
        for form, kind, layout, exclusive in itertools.product(
            forms, ["avg", "max"], ["NCHW", "NHWC"], [True, False]
        )
    ]
    x = np.random.default_rng(0).normal(size=(1, 6, 8, 7)).astype(np.float32)
    request = json.dumps([x.tolist(), cases])
    reply = subprocess.run(
        [python, "-c", PADDLE_SCRIPT], input=request, capture_output=True, text=True, check=True
    )
    for case, expected in zip(cases, json.loads(reply.stdout.splitlines()[-1]), strict=True):
        graph = paddle_graph(**case)
        if not apply_rules(graph, [docs["paddle_pool"]]).changed:
            is_uneven = len(case["paddings"]) == 4 or case["padding_algorithm"] == "SAME"
            assert case["adaptive"] if case["pooling_type"] == "max" else is_uneven and not case["exclusive"]
            continue
        result = mir.run(graph, {"x": x, "k": np.zeros(2, np.int64)})["y"]
        assert_close(result, np.array(expected, np.float32), name=str(case))


def torch_graph(sizes, ceil_mode):
    """Both forms, which share their constants as in TorchScript."""
    lines = [
        f'%s{index} = "prim::Constant"(value={value})' for index, value in enumerate([*sizes, ceil_mode])
    ]
    return mir.parse(f"""graph(%x: float32[1, 1, H, W]) {{
        {"; ".join(lines)}
        %plain = "aten::max_pool2d"(%x, %s0, %s1, %s2, %s3, %s4)
        %y, %where = "aten::max_pool2d_with_indices"(%x, %s0, %s1, %s2, %s3, %s4)
        return %plain, %y, %where }}""")


@pytest.mark.parametrize(("ceil_mode", "maxima"), [(False, [[4]]), (True, [[4, 5], [7, 8]])])
def test_max_pool2d_without_and_with_indices(docs, ceil_mode, maxima):
    """Each cell holds its own index, so the maxima are the indices too."""
    graph = torch_graph([(2, 2), (), (0, 0), (1,)], ceil_mode)
    apply_rules(graph, docs["torch_rules"])
    assert [(type(op), op.indices) for op in graph.operations] == [
        (ops.MaxPool2D, None),
        (ops.MaxPool2D, "plane"),
    ]
    results = mir.run(graph, {"x": np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)})
    assert [result[0, 0].tolist() for result in results.values()] == [maxima] * 3


@pytest.mark.frameworks
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("sizes", [[(3, 2), (2, 3), (1, 0), (1, 2)], [(3,), (), (1,), (1,)]])
def test_max_pool2d_agrees_with_torch(docs, sizes, ceil_mode):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(1, 1, 8, 10)).astype(np.float32)
    y, where = torch.ops.aten.max_pool2d_with_indices(torch.from_numpy(x), *sizes, ceil_mode)
    graph = torch_graph(sizes, ceil_mode)
    apply_rules(graph, docs["torch_rules"])
    assert_close(mir.run(graph, {"x": x}), {"plain": y.numpy(), "y": y.numpy(), "where": where.numpy()})
