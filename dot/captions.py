"""What is written in a node. The rows derive from an op's declared attributes and operands."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

from mir import ops
from mir.analysis.cost import is_parameter
from mir.core.attributes import hashable
from mir.core.operation import Operation, declared_attributes
from mir.core.types import is_float
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.ops.window import Spatial, Window

from .boxes import Box, Item
from .flow import Node, operations_of
from .wording import (
    attribute_text,
    contents_text,
    counted,
    quantization_text,
    scaled,
    shape_text,
    shortened,
    type_text,
)

Row = tuple[str, str]
"""A key and a value. A row without a key spans the node."""

_KINDS_LISTED = 3
_MOST_JOINED = 4
_MOST_ROWS = 12


@dataclass
class Caption:
    title: str
    name: str
    family: str
    rows: list[Row] = field(default_factory=list)

    def shortened(self) -> Caption:
        """Printable, and small enough for a node."""
        rows = [(shortened(key, 24), shortened(value, 56)) for key, value in self.rows]
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 1 :] = [("", f"and {len(rows) - _MOST_ROWS + 1:,} more")]
        return Caption(shortened(self.title, 48), shortened(self.name, 28), self.family, rows)


class Captioner(Visitor[Caption]):
    """A family's method adds to what its base class shows, or spells it better."""

    def caption(self, item: Item) -> Caption:
        if isinstance(item, Box):
            return self._box(item)
        if isinstance(item.subject, Value):
            caption = Caption(item.subject.name, "", "port")
        else:
            caption = self.visit(item.subject)
            if item.frame == caption.name:
                caption.name = ""
        caption.rows += _joined([row for role, value in item.inline for row in _operand_rows(role, value)])
        return caption

    def visit_Operation(self, op: Operation, *arguments: object) -> Caption:
        return _caption(op, _attribute_rows(op))

    def visit_Spatial(self, op: Spatial) -> Caption:
        return _caption(op, [*_attribute_rows(op, but={"data_format"}), ("format", op.data_format)])

    def visit_WindowPool(self, op: ops.WindowPool) -> Caption:
        return _caption(op, _window_rows(op))

    def visit_AvgPool(self, op: ops.AvgPool) -> Caption:
        caption = self.visit_WindowPool(op)
        is_padded = op.padding != "explicit" or any(op.padding_before + op.padding_after)
        if is_padded and not op.include_pad:  # the default, but frameworks disagree on it
            caption.rows.append(("include_pad", "False"))
        return caption

    def visit_Convolution(self, op: ops.Convolution) -> Caption:
        weight = op.weight.shape
        caption = _caption(op, _window_rows(op))
        if (
            weight
            and op.groups > 1
            and (weight[1] == 1 if isinstance(op, ops.Conv) else weight[0] == op.groups)
        ):
            caption.title = f"Depthwise {caption.title}"
        return caption

    def visit_Constant(self, op: ops.Constant) -> Caption:
        return _caption(op, _operand_rows("value", op.output))

    def visit_StateAccess(self, op: ops.StateAccess) -> Caption:
        return Caption(op.type_name, "", family_of(op), [("state", op.state)])

    def visit_Foreign(self, op: ops.Foreign) -> Caption:
        rows = [("", "foreign op"), *([("reason", op.reason)] if op.reason else [])]
        rows += [(str(key), attribute_text(value)) for key, value in op.properties.items()]
        return Caption(op.op_type, op.name, "foreign", rows)

    def _box(self, box: Box) -> Caption:
        if box.kind == "ports":
            return Caption(box.name, counted(len(box.nodes), box.nodes[0].kind), "port")
        block = box.copies[0] if box.copies else box
        times = f"×{len(box.copies)}" if box.copies else ""
        if isinstance(block, Node):
            caption = self.caption(block)
            return Caption(f"{caption.title} {times}", box.path, caption.family, caption.rows)
        operations = [node.op for node in block.nodes if node.op and not node.is_removed]
        size = counted(len(operations_of(block.nodes)), "op")
        if parameters := parameter_count(block.nodes):
            size += f", {scaled(parameters)} parameters"
        rows = [("", _main_kinds(operations)), ("", size + (" each" if box.copies else ""))]
        if foreign := sum(isinstance(op, ops.Foreign) for op in operations):
            rows.append(("", counted(foreign, "foreign op")))
        return Caption(f"{box.name} {times}".rstrip(), "", "foreign" if foreign else "box", rows)


def family_of(op: Operation) -> str:
    """The module of mir.ops that holds its class, or the nearest base class."""
    for cls in type(op).__mro__:
        package, _, module = cls.__module__.rpartition(".")
        if package == ops.__name__ and module != "window":
            return module
    return "extension"


def parameter_count(nodes: Iterable[Node]) -> int:
    operands = (value for node in nodes if not node.is_removed for _, value in node.inline)
    weights = {value for value in operands if isinstance(value.producer, ops.Constant)}
    return sum(math.prod(cast("tuple[int, ...]", value.dims)) for value in weights if is_parameter(value))


def _caption(op: Operation, rows: list[Row]) -> Caption:
    name = op.name
    if op.origin and op.origin.scope and name.lstrip("/").startswith(op.origin.scope[0] + "/"):
        # Exporters name an op "/path/of/scope/Type_1". Its module says more than its type does again.
        name = op.origin.scope[-1]
    return Caption(op.type_name, name, family_of(op), rows)


def _attribute_rows(op: Operation, but: Iterable[str] = ()) -> list[Row]:
    """The attributes that differ from their defaults. An axis is always shown."""
    rows = []
    for name, declared in declared_attributes(type(op)).items():
        value = getattr(op, name)
        if name in but or name in op.subgraphs:
            continue
        is_default = type(value) is type(declared.default) and hashable(value) == hashable(declared.default)
        if not is_default or (declared.is_axis and value is not None):
            rows.append((name, attribute_text(value)))
    return rows


def _window_of(op: Window) -> Sequence[object]:
    if isinstance(op, ops.Convolution):
        return op.weight.shape[2:] if op.weight.shape else ("?",)
    return op.window_size if isinstance(op, ops.WindowPool) else ("?",)


def _window_rows(op: Window) -> list[Row]:
    def times(sizes: Sequence[object]) -> str:
        return "×".join(map(str, sizes))

    rows = [("window", f"{times(_window_of(op))}, strides {times(op.strides)}")]
    if max(op.dilations) > 1:
        rows.append(("dilations", times(op.dilations)))
    rows += [("padding", _padding_text(op)), ("format", op.data_format)]
    spelled = {*declared_attributes(Window), "window_size"}
    if isinstance(op, ops.DeConv) and not any(op.output_padding):
        spelled.add("output_padding")
    return rows + _attribute_rows(op, but=spelled)


def applied_padding(op: Window) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Before and after, with SAME worked out. None where that depends on a symbolic size."""
    if op.padding == "explicit":
        return op.padding_before, op.padding_after
    sizes = op.split_dims(op.x.shape)[2] if op.x.shape else ()
    known = [size for size in (*sizes, *_window_of(op)) if isinstance(size, int)]
    if len(known) < 2 * op.spatial_rank:
        return None
    axes = op.static_geometry(known[: op.spatial_rank], known[op.spatial_rank :])
    return tuple(axis.before for axis in axes), tuple(axis.after for axis in axes)


def _padding_text(op: Window) -> str:
    if (padding := applied_padding(op)) is None:
        return op.padding
    before, after = map(attribute_text, padding)
    return f"{'' if op.padding == 'explicit' else 'same: '}before {before}, after {after}"


def _operand_rows(role: str, value: Value) -> list[Row]:
    contents = contents_text(value) if role not in ("weight", "bias") else None
    if contents is not None:
        text = f"= {contents}"
    elif value.dtype is not None and value.dtype.name == "float32":
        text = shape_text(value.type)
    else:
        text = type_text(value.type)
    rows = [(role, text)]
    array = value.constant if role == "initial" and contents is None else None
    if array is not None and array.size and (array == array.flat[0]).all():
        return [(role, f"all {attribute_text(array.item(0))}")]
    if value.quantization is not None and role != "bias" and not is_float(value.known_dtype):
        rows.append((" ", quantization_text(value.quantization)))
    return rows


def _joined(rows: list[Row]) -> list[Row]:
    """Three or more operands of one type, as a BatchNorm has, share a row."""
    if len(rows) > 2 and len({text for _, text in rows}) == 1 and len(rows) <= _MOST_JOINED:
        return [("", f"{', '.join(role for role, _ in rows)} {rows[0][1]}")]
    return rows


def _main_kinds(operations: Sequence[Operation]) -> str:
    """The ops that say most about a box: those with the most work first, views last."""
    ranks = {"convolution": 0, "linear": 0, "recurrent": 0, "control": 0, "pooling": 1, "normalization": 1}
    ranks |= {"elementwise": 3, "layout": 4, "source": 4}
    counts = Counter(op.type_name for op in operations)
    examples = {op.type_name: op for op in operations}
    ordered = sorted(counts, key=lambda name: (ranks.get(family_of(examples[name]), 2), -counts[name]))
    listed = [name if counts[name] == 1 else f"{counts[name]} {name}" for name in ordered[:_KINDS_LISTED]]
    return ", ".join(listed) + (" …" if len(ordered) > _KINDS_LISTED else "")
