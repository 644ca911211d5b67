"""The HTML viewer: one file with the whole outline as JSON. The scripts in viewer/ lay out what is open."""

from __future__ import annotations

import base64
import functools
import hashlib
import html
import json
from collections.abc import Hashable
from importlib import resources
from string import Template
from typing import Any

from mir import ops
from mir.base.errors import printable
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.ops.window import Window

from . import palette
from .boxes import Box, Item, nodes_of
from .captions import Captioner, applied_padding, parameter_count
from .flow import Node
from .overlays import HEAT_EXPONENT
from .picture import Options, Picture
from .statistics import WeightStatistics
from .view import View
from .wording import (
    attribute_text,
    contents_text,
    counted,
    edge_lines,
    quantization_text,
    scaled,
    shortened,
    type_text,
)

_SCRIPTS = (
    "model",
    "layers",
    "layout",
    "drawing",
    "camera",
    "widgets",
    "numbers",
    "panel",
    "finder",
    "address",
    "viewer",
    "main",
)
_MOST_CHILDREN = 250  # The viewer pans, so it needs fewer parts than a page does.
_HEAT_STEPS = 32
_LONGEST_DETAIL = 2000


def page(graph: Graph, options: Options, name: str) -> str:
    picture = Picture(graph, options, most_children=_MOST_CHILDREN)
    folder = resources.files(__package__) / "viewer"
    template, style, *scripts = (
        (folder / file).read_text(encoding="utf-8")
        for file in ("page.html", "style.css", *(f"{script}.js" for script in _SCRIPTS))
    )
    script = "\n".join(['"use strict";', *scripts])
    title, *subtitles = map(printable, (picture.options.title or name).split("\n"))
    model = json.dumps(_Export(picture).model(title, subtitles), separators=(",", ":"), check_circular=False)
    return Template(template).substitute(
        title=html.escape(title),
        style=style,
        model=model.replace("<", "\\u003c"),  # so that no name can end the script element
        script=script,
        script_hash="sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


class _Table(dict[Any, int]):
    """Numbers what it is asked for, so that each thing is written once."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


class _Export:
    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._captioner = Captioner()
        self._values, self._types = _Table(), _Table()
        self._captions, self._details, self._colours = _Table(), _Table(), _Table()
        self._computed = [op for op in picture.graph.walk() if not isinstance(op, ops.Constant)]

    def model(self, title: str, subtitles: list[str]) -> dict[str, Any]:
        picture = self._picture
        hosts = {hidden: node for node in picture.flow.nodes for hidden in node.hidden}
        ordered = (each for item in picture.root.walk() for each in (*getattr(item, "hidden", ()), item))
        ids: dict[Item, int] = {item: index for index, item in enumerate(ordered)}
        parents = {child: ids[box] for box in ids if isinstance(box, Box) for child in box.children}
        opened = _opened(picture.first_view())
        items = []
        for item in ids:
            host = hosts.get(item) if isinstance(item, Node) else None
            place = {"parent": parents.get(host or item), "host": host and ids[host], "open": item in opened}
            items.append(_filled(self._item(item) | place))
        statistics = WeightStatistics(
            [v.producer for v in self._values if isinstance(v.producer, ops.Constant)]
        )
        values = [self._value(value, statistics) for value in self._values]
        captions = [self._caption(*caption) for caption in self._captions]
        focus = next(iter(picture.centres or picture.pinned), None)
        return {
            "title": title,
            "subtitles": subtitles,
            "summary": self._summary(),
            "overlay": printable(picture.overlay.legend) if picture.overlay else "",
            "legend": [([each.in_both_schemes() for each in row], text) for row, text in picture.legend()],
            "constraints": _input_constraints(picture.graph),
            "focus": ids[focus] if focus else None,
            "marked": [ids[node] for node in picture.pinned],
            "merged": self._merged_operators(),
            "items": items,
            "values": values,
            "captions": captions,
            "details": list(self._details),
            "types": [self._type(type) for type in self._types],
            "colours": [colours.in_both_schemes() for colours in self._colours],
            "heat": [
                palette.heat_colours(n / (_HEAT_STEPS - 1)).in_both_schemes() for n in range(_HEAT_STEPS)
            ],
            "heatExponent": HEAT_EXPONENT,
        }

    def _merged_operators(self) -> list[tuple[str, str]]:
        """The file's named operators that left no op of their own, as one that only gives an axis does."""
        kept = {op.origin.name for op in self._computed if op.origin}
        kept |= {name for value in self._values for name in (value.name, _constant_name(value))}
        origins = dict.fromkeys(self._picture.graph.source_ops)
        return [(printable(o.op_type), printable(o.name)) for o in origins if o.name and o.name not in kept]

    def _summary(self) -> list[str]:
        flow = self._picture.flow
        lines = [f"{counted(len(self._computed), 'op')}, {scaled(parameter_count(flow.nodes))} parameters"]
        if flow.hidden_shape_ops:
            lines.append(f"{flow.hidden_shape_ops:,} of them compute shapes. Search or Shapes draws those.")
        return lines

    def _item(self, item: Item) -> dict[str, Any]:
        picture = self._picture
        caption = self._captioner.caption(item).shortened()
        tint = picture.tint(item, nodes_of(item), caption.family)
        fields: dict[str, Any] = {
            "caption": self._captions[caption.title, caption.family, tuple(caption.rows)],
            "tag": caption.name,
            "colours": self._colours[tint.colours],
            "note": "\n".join(tint.notes),
            "amount": tint.amount or None,
        }
        if isinstance(item, Box):
            return fields | {"box": item.kind, "path": printable(item.path)}
        return fields | self._node(item) | {"pinned": tint.is_pinned}

    def _node(self, node: Node) -> dict[str, Any]:
        operands = [*((link.role, link.value) for link in node.links), *node.inline]
        fields: dict[str, Any] = {
            "name": printable(node.subject.name),
            "operands": [(role, self._values[value]) for role, value in operands],
            "results": [self._values[value] for value in node.results],
        }
        if (op := node.op) is None:
            return fields | {"kind": node.kind}
        if op.origin:
            fields["origin"] = [
                printable(text) for text in (op.origin.op_type, op.origin.name, "/".join(op.origin.scope))
            ]
        if isinstance(op, ops.StateAccess):
            fields["state"] = printable(op.state)
        amounts = self._picture.overlay.amounts if self._picture.overlay else {}
        includes_bodies = any(inner in amounts for body in op.subgraphs.values() for inner in body.operations)
        facts = {"removed": node.is_removed, "constant": isinstance(op, ops.Constant)}
        return fields | facts | {"details": self._details[_details(op)], "includesBodies": includes_bodies}

    def _value(self, value: Value, statistics: WeightStatistics) -> dict[str, Any]:
        fields: dict[str, Any] = {"name": printable(value.name), "type": self._types[value.type]}
        if isinstance(value.producer, ops.Constant):
            if (name := _constant_name(value)) not in ("", value.name):
                fields["opName"] = printable(name)
            return fields | statistics.describe(value.producer)
        contents = contents_text(value)
        return fields if contents is None else fields | {"contents": printable(contents)}

    def _caption(self, title: str, family: str, rows: object) -> dict[str, Any]:
        colours = self._colours[palette.family_colours(family)]
        return {"title": title, "family": family, "rows": rows, "colours": colours}

    @staticmethod
    def _type(type: TensorType) -> dict[str, Any]:
        quantization = type.quantization and quantization_text(type.quantization, 9)
        return {"text": printable(type_text(type)), "label": edge_lines(type), "quantization": quantization}


def _constant_name(value: Value) -> str:
    """That of the operator in the file, if a constant was one."""
    op = value.producer
    return op.origin.name if isinstance(op, ops.Constant) and op.origin else ""


def _input_constraints(graph: Graph) -> list[str]:
    conditions = (constraint.condition for constraint in graph.constraints)
    on_inputs = (each for each in conditions if each.symbols.isdisjoint(graph.symbol_sources))
    return list(dict.fromkeys(printable(str(condition)) for condition in on_inputs))


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the fields that are empty or false. An index of 0 stays."""
    return {key: field for key, field in fields.items() if field or type(field) is int}


def _details(op: Operation) -> Hashable:
    """The first paragraph of the op's documentation, and all its attributes."""
    op_class: type = type(op)
    attributes = op.attributes
    if isinstance(op, ops.Foreign):
        attributes = {"reason": op.reason, **op.properties}
    elif isinstance(op, Window):
        before, after = applied_padding(op) or ["follows from the input's size"] * 2
        attributes = {**attributes, "padding_before": before, "padding_after": after}
    if not op.ignores_quantization and any(value.quantization for value in (*op.inputs, *op.outputs)):
        attributes = {**attributes, "arithmetic": op.arithmetic}
    rows = [
        (printable(str(key)), shortened(attribute_text(value, 9), _LONGEST_DETAIL))
        for key, value in attributes.items()
    ]
    return _summary_of(op_class), tuple(rows)


@functools.cache
def _summary_of(cls: type) -> str:
    # A dataclass that has no docstring is given its signature as one.
    written = (
        each.__doc__
        for each in cls.__mro__
        if each.__doc__ and not each.__doc__.startswith(each.__name__ + "(")
    )
    return " ".join(next(written, "").split("\n\n")[0].split())


def _opened(view: View) -> set[Box]:
    """The viewer has every block of a repeat, so one that would be shown once has its first block open."""
    opened = set(view.opened)
    for box in view.opened:
        inner: Item = box
        while view.shows_once(box) and isinstance(inner, Box):
            opened.add(inner)
            if inner is box.copies[0]:
                break
            inner = inner.children[0]
    return opened
