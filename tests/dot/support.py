"""Graphs to draw, and ways to read a picture back."""

import xml.etree.ElementTree as ElementTree

import numpy as np
import pygraphviz

import mir
import mir.dot
from mir import ops
from mir.core.operation import Origin

ODD_NAMES = [
    'say "hi"',
    "</script><script>x=1",
    r"a\N\G\l\\b",
    "&lt;b&gt; &#65;",
    "模型 שלום",
    "<!-- $title ]]>",
]


def residual_network(blocks=6, *, scopes=True, odd_block=None):
    """Blocks of eleven ops. The odd one has a Tanh for its Relus."""
    graph = mir.Graph()
    x = graph.input("x", "float32", (1, 4, 8, 8))
    rng = np.random.default_rng(0)
    for block in range(blocks):

        def place(name, block=block):
            scope = ("body", f"layer.{block}") if scopes else ()
            return {"name": f"{name}_{block}", "origin": Origin("Source", f"{name}_{block}", scope)}

        y = x
        for index, size in enumerate((1, 3, 5, 7, 1)):
            weight = graph.constant(rng.standard_normal((4, 4, size, size)), "float32")
            y = graph.add(ops.Conv2D(y, weight, padding="same_upper", **place(f"conv{index}")))
            y = graph.add((ops.Tanh if block == odd_block else ops.Relu)(y, **place(f"act{index}")))
        x = graph.add(ops.Add(x, y, **place("add")))
    graph.output(x, "y")
    return graph


def chain(*op_classes):
    """One op after another, named op0, op1 and so on."""
    graph = mir.Graph()
    x = graph.input("x", "float32", (2,))
    for index, op_class in enumerate(op_classes):
        x = graph.add(op_class(x, name=f"op{index}"))
    graph.output(x, "y")
    return graph


def oddly_named(names=ODD_NAMES):
    graph = mir.Graph()
    x = graph.input(names[1], "float32", (2,))
    for name in names:
        for _ in range(2):
            x = graph.add(ops.Neg(x, name=name, origin=Origin(name, name, (name + ".",))))
        x = graph.add(ops.Abs(x, name=name))
    graph.output(graph.add(ops.Foreign(x, op_type=names[2], properties={names[0]: names[3]})), "y")
    return graph


def named(graph, name):
    return next(op for op in graph.walk() if op.name == name)


def texts(graph, folder, **options):
    """The texts of the SVG picture."""
    mir.save(graph, folder / "picture.svg", **options)
    found = ElementTree.parse(folder / "picture.svg").iter("{http://www.w3.org/2000/svg}text")
    return [(text.text or "").strip() for text in found]


def parsed(graph, **options):
    return pygraphviz.AGraph(string=mir.dot.DotDumper().dump(graph, **options).source)
