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

from . import palette
from .boxes import Box, Item, nodes_of
from .captions import Captioner, parameter_count
from .flow import Node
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

_SCRIPTS = ("model", "layers", "layout", "drawing", "camera", "panel", "main")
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
    title = printable(picture.options.title or name)
    model = json.dumps(_Export(picture).model(title), separators=(",", ":"), check_circular=False)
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

    def model(self, title: str) -> dict[str, Any]:
        picture = self._picture
        ids = {item: index for index, item in enumerate(picture.root.walk())}
        parents = {child: ids[box] for box in ids if isinstance(box, Box) for child in box.children}
        opened = _opened(picture.first_view())
        items = [
            _filled(self._item(item) | {"parent": parents.get(item), "open": item in opened}) for item in ids
        ]
        statistics = WeightStatistics(
            [v.producer for v in self._values if isinstance(v.producer, ops.Constant)]
        )
        values = [self._value(value, statistics) for value in self._values]
        captions = [self._caption(*caption) for caption in self._captions]
        focus = next(iter(picture.centres or picture.pinned), None)
        return {
            "title": title,
            "summary": self._summary(),
            "legend": printable(picture.overlay.legend) if picture.overlay else "",
            "constraints": _input_constraints(picture.graph),
            "focus": ids[focus] if focus else None,
            "items": items,
            "values": values,
            "captions": captions,
            "details": list(self._details),
            "types": [self._type(type) for type in self._types],
            "colours": list(self._colours),
            "heat": [palette.heat_colours(step / (_HEAT_STEPS - 1)) for step in range(_HEAT_STEPS)],
        }

    def _summary(self) -> list[str]:
        flow = self._picture.flow
        lines = [f"{counted(len(self._computed), 'op')}, {scaled(parameter_count(flow.nodes))} parameters"]
        if flow.hidden_shape_ops:
            lines.append(
                f"Shape arithmetic ({counted(flow.hidden_shape_ops, 'op')}) shows only by its results."
            )
        return lines

    def _item(self, item: Item) -> dict[str, Any]:
        picture = self._picture
        caption = self._captioner.caption(item).shortened()
        tint = picture.tint(nodes_of(item), caption.family)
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
        return fields | {"details": self._details[_details(op)]}

    def _value(self, value: Value, statistics: WeightStatistics) -> dict[str, Any]:
        fields: dict[str, Any] = {"name": printable(value.name), "type": self._types[value.type]}
        if isinstance(value.producer, ops.Constant):
            return fields | statistics.describe(value.producer)
        contents = contents_text(value)
        return fields if contents is None else fields | {"contents": printable(contents)}

    def _caption(self, title: str, family: str, rows: object) -> dict[str, Any]:
        colours = self._colours[palette.family_colours(family)]
        return {"title": title, "family": family, "rows": rows, "colours": colours}

    @staticmethod
    def _type(type: TensorType) -> dict[str, Any]:
        quantization = type.quantization and quantization_text(type.quantization)
        return {"text": printable(type_text(type)), "label": edge_lines(type), "quantization": quantization}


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
