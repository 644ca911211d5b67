"""Small files that ask for too much. Each is refused under a cap on memory and time."""

import pickle
import zipfile

import pytest

import mir
from mir.base import limits
from mir.rewrite import Pattern
from mir.runtime.samples import random_inputs
from tests.backends.caffe.nets import layer, write_net
from tests.backends.ncnn.nets import write_net as write_ncnn_net
from tests.backends.onnx.models import parse
from tests.backends.onnx.test_control import nested_ifs
from tests.support.sources import PROJECT

from .cap import capped

HUGE = 2**40


def text(body, x="float32[1, 1, 8]"):
    return lambda folder: mir.parse(f"graph(%x: {x}) {{\n{body}\nreturn %y }}")


def onnx_text(source):
    return lambda folder: mir.load(parse(source))


def doubling_functions(count):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    calls = [
        f"{header} f{n}(a) => (c) {{ b = local.f{n - 1}(a) c = local.f{n - 1}(b) }}" for n in range(1, count)
    ]
    main = f"g(float[1] x) => (y) {{ y = local.f{count - 1}(x) }}"
    return onnx_text("\n".join([main, f"{header} f0(a) => (c) {{ c = Relu(a) }}", *calls]))


def growing_loops(depth):
    nodes = f"w{depth} = Concat<axis = 0>(v{depth}, v{depth})"
    for k in range(depth, 0, -1):
        nodes = f'w{k - 1} = Loop(n, "", v{k - 1}) <body = b(i{k}, c{k}, v{k}) => (c{k}, w{k}) {{ {nodes} }}>'
    return onnx_text(f"g(int64 n, float[1] v0) => (w0) {{ {nodes} }}")


def products_of_sums(count):
    return "*".join(f"(A{n} + B{n})" for n in range(count))


def boasting_archive(folder):
    path = folder / "model.pt2"
    with (
        zipfile.ZipFile(PROJECT / "tests/backends/pytorch/fixtures/small.pt2") as old,
        zipfile.ZipFile(path, "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
            new.getinfo(name).file_size += HUGE * name.endswith("model.json")
    return mir.load(path)


def ncnn_layer(line):
    return lambda folder: mir.load(write_ncnn_net(folder, line, [(2, 3, 4)], "t1"))


def written_for_ncnn(body):
    return lambda folder: mir.save(text(body)(folder), folder / "model.param")


CASES = {
    "ops": (doubling_functions(30), "more than 1,000,000 nodes"),
    "nesting": (lambda folder: mir.load(nested_ifs(33)), "nest more than 32 deep"),
    "growing loops": (growing_loops(7), "change shape nest more than 6 deep"),
    "brackets": (text("%y = " + "Relu(" * 100_000), "nested more than 64 deep"),
    "results": (
        text("%y = Split(%x, Cast(%x, dtype=int64), axis=0)", f"float32[{HUGE}]"),
        "1 to 65536 sizes",
    ),
    "rank": (text("%y = Relu(%x)", f"float32[{'1, ' * 33}]"), "rank 33; the limit is 32"),
    "dim": (text("%y = Relu(%x)", f"float32[{2**63}]"), "is not a size"),
    "expression size": (text("%y = Relu(%x)", f"float32[{products_of_sums(40)}]"), "too (large|complex)"),
    "expression depth": (text("%y = Relu(%x)", f"float32[{'(' * 5000}N{')' * 5000}]"), "nested"),
    "filled array": (text(f"%y = Add(%x, float32[{HUGE}, 1, 1]{{1}})"), "may take 256 MiB"),
    "absent weights": (
        lambda folder: mir.load(
            write_net(folder, (1, 4), layer("InnerProduct", "inner_product_param { num_output: 2000000000 }"))
        ),
        "'y'",
    ),
    "ncnn weights": (ncnn_layer("InnerProduct 0=80000000 2=1920000000"), "ends before its weights"),
    "ncnn expression": (ncnn_layer(f'Reshape 6="{"+(1," * 1000}"'), "limit of 255"),
    "ncnn frame": (ncnn_layer("InverseSpectrogram 0=2000000000"), "1,048,576 at most"),
    "ncnn constants": (
        written_for_ncnn(f"%y = Add(%x, Broadcast(float32[]{{1}}, int64[3]{{{2**27}, 1, 8}}))"),
        "past the limit",
    ),
    "archive member": (boasting_archive, "claims"),
    "pattern": (lambda folder: Pattern("%_ = Relu(%x)\n" * 200 + "%y = Neg(%x)", "return %x"), "200 ops"),
    "random inputs": (text("%y = Relu(%x)", f"float32[{HUGE}]"), "elements"),
    "tensor": (text(f"%y = Relu(Broadcast(%x, int64[3]{{{HUGE}, 1, 8}}))"), "at most 128 GiB"),
    "memory": (text(f"%y = Relu(Broadcast(%x, int64[3]{{{2**30}, 1, 8}}))"), "Relu cannot run.*allocate"),
    "output": (text(f"%y = Broadcast(%x, int64[3]{{{2**30}, 1, 8}})"), "do not fit in memory"),
    "padding": (
        text(f"%y = MaxPool1D(%x, window_size=(2,), dilations=({HUGE},), padding_after=({HUGE},))"),
        "MaxPool1D.*pads .* past the limit",
    ),
    "window": (
        text("%y = MaxPool1D(%x, window_size=(10000000,), padding_after=(10000000,))"),
        "65,536 more than the input",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_small_file_that_asks_for_too_much_is_refused(name, tmp_path):
    load, message = CASES[name]
    with pytest.raises(mir.MirError, match=message), capped():
        graph = load(tmp_path)
        mir.run(graph, random_inputs(graph))


def test_the_deepest_nesting_works_everywhere(tmp_path):
    graph = mir.parse(str(mir.load(nested_ifs(limits.MAX_NESTING))))
    mir.save(pickle.loads(pickle.dumps(mir.optimize(graph))), tmp_path / "deep.mir")
    (result,) = mir.run(mir.load(tmp_path / "deep.mir"), {"x": [-2.0], "c": True}).values()
    assert result.tolist() == [2]


def test_the_text_form_counts_its_ops(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 2)
    text("%y = Relu(Neg(%x))")(None)
    with pytest.raises(mir.MirError, match="more than 2 ops"):
        text("%y = Abs(Relu(Neg(%x)))")(None)
