"""Turns steps into C. Only numbers and this package's own text reach the code, never a name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mir.symbolic.dim import Dim, Size, ceil_div, product

from ..ir.formula import Apply, Formula, Literal, Load
from ..ir.steps import CHEAP, Field, Kernel, Step, as_box, vector_nodes
from ..ir.views import (
    BOOL,
    C_TYPES,
    FLOAT,
    HALVES,
    INT8,
    INT16,
    INT32,
    UINT8,
    Buffer,
    TensorView,
    estimate,
    merged_axes,
)
from .literals import number

KERNELS = Path(__file__).parent.with_name("kernels")

_VECTOR_HEADERS = {"functions.h", "integer.h"}
_READERS = {
    FLOAT: "v_read",
    BOOL: "v_read_flags",
    INT8: "v_read_int8",
    UINT8: "v_read_uint8",
    INT16: "v_read_int16",
    INT32: "v_read_int32",
    **dict.fromkeys(HALVES, "v_read_uint16"),
}
_WRITERS = {
    FLOAT: "v_store_some",
    INT16: "v_store_int16",
    INT8: "v_store_bytes",
    UINT8: "v_store_bytes",
    INT32: "v_store_int32",
    **dict.fromkeys(HALVES, "v_store_uint16"),
}
_NO_BUFFER = TensorView.constant(np.zeros(1, FLOAT)).buffer
_LOOP_TASK = 8192
"""Elements in one task of an elementwise loop."""


@dataclass(frozen=True)
class StepCode:
    """The C of a step. Steps that differ only in their buffers and sizes have equal text."""

    text: str
    """Defines the `step_fn` `step_@`, where @ stands for a number."""
    headers: frozenset[str]
    buffers: tuple[Buffer, ...]
    sizes: tuple[Dim, ...]
    tasks: Size


def emit(step: Step) -> StepCode:
    emitter = Emitter()
    code = emitter.kernel_step(step, step.kernel) if step.kernel else emitter.loop_step(step)
    formulas = [each.formula for each in step.members or [step] if each and each.formula]
    if any(node.dtype in HALVES for formula in formulas for node in formula.nodes()):
        return replace(code, headers=code.headers | {"half.h"})
    return code


def header_text(names: Iterable[str]) -> str:
    """The named files of kernels/ and all that they include, as one text."""
    seen: set[str] = set()

    def include(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (KERNELS / name).read_text(encoding="utf-8")
        return re.sub(r'#include "(.+)"\n', lambda match: include(match[1]), text) + "\n"

    return "".join(include(name) for name in names)


class Emitter:
    """Writes one step, numbering the buffers and run-time sizes that it mentions."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, int] = {}
        self.sizes: dict[Dim, int] = {}

    def kernel_step(self, step: Step, kernel: Kernel) -> StepCode:
        # A chain's inner tensors take the first slots, which its kernel points at its scratch.
        unstored = [member.target.buffer for member in step.members if member and member.target][:-1]
        self.buffers |= {buffer: slot for slot, buffer in enumerate(unstored)}
        arguments = ["shape", *(self.pointer(view) if view else "NULL" for view in kernel.operands)]
        helper, headers = "", {kernel.header}
        for buffer in step.keeps:
            self.buffers.setdefault(buffer, len(self.buffers))
        if step.formula is None:
            arguments += [*([self.pointer(step.target)] if step.target else []), "task", "worker"]
        else:
            stores = {f"epilogue{at or ''}_@": member for at, member in enumerate(step.members or [step])}
            arguments += [
                "task",
                "worker",
                *(name if each else "NULL" for name, each in stores.items()),
                "p",
                "d",
            ]
            helper = "".join(self.epilogue(name, member) for name, member in stores.items() if member)
            headers |= _VECTOR_HEADERS
        body = [
            f"const struct {kernel.struct} shape = {self.field(kernel.fields)};",
            f"{kernel.function}({', '.join(arguments)});",
        ]
        code = self.code(helper, body, headers, kernel.tasks, is_table_fixed=not unstored)
        return replace(code, buffers=(*[_NO_BUFFER] * len(unstored), *code.buffers[len(unstored) :]))

    def epilogue(self, name: str, step: Step) -> str:
        indices = {"row": slice(-1), "column": slice(-1, None)}
        body = self.element(step, vector=True, indices=indices)
        parameters = ["index_t row", "index_t column", "int lanes", "vf value"]
        return _helper(name, parameters, [*self.prefetches(step, indices), *body])

    def loop_step(self, step: Step) -> StepCode:
        step, transposes = as_box(step)
        assert step.target is not None
        *leading, rows, columns = step.target.shape
        # Vectors gain nothing on a cheap strided read, nor on a copy of integers that C vectorizes itself.
        is_plain = step.cost <= CHEAP if transposes else step.cost <= 1 and step.target.dtype != FLOAT
        vector = step.has_vector_form and not is_plain and estimate(columns) > 1
        fields = _loop_fields(product(leading), rows, columns, transposes)
        indices = {"plane": slice(-2), "row": slice(-2, -1), "column": slice(-1, None)}
        parameters = ["index_t plane", "index_t row", "index_t column", "int lanes"]
        helper = _helper("element_@", parameters, self.element(step, vector, indices))
        body = [
            f"const struct loop shape = {self.field(fields)};",
            "(void)worker;",
            f"loop(shape, task, {'LANES' if vector else 1}, element_@, p, d);",
        ]
        tasks = product(
            ceil_div(fields[axis], fields[f"block_{axis}"]) for axis in ("planes", "rows", "columns")
        )
        return self.code(helper, body, {"loop.h", "scalar.h", *(_VECTOR_HEADERS if vector else [])}, tasks)

    def code(
        self, helper: str, body: list[str], headers: set[str], tasks: Size, *, is_table_fixed: bool = True
    ) -> StepCode:
        # Local copies of the tables cannot be changed by a store, so they stay in registers.
        pointers = ", ".join(f"buffers[{at}]" for at in range(len(self.buffers)))
        sizes = ", ".join(f"sizes[{at}]" for at in range(len(self.sizes))) or "0"
        lines = [
            f"void *{'const ' * is_table_fixed}p[] = {{{pointers}}};",
            f"const index_t d[] = {{{sizes}}};",
            "(void)sizes, (void)d;",
        ]
        parameters = "void *const *buffers, const index_t *sizes, index_t task, struct worker *worker"
        text = helper + _function(f"STEP void step_@({parameters})", lines + body)
        return StepCode(text, frozenset(headers), tuple(self.buffers), tuple(self.sizes), tasks)

    def size(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else f"d[{self.sizes.setdefault(size, len(self.sizes))}]"

    def field(self, value: Field) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f".{name} = {self.field(item)}" for name, item in value.items()) + "}"
        if isinstance(value, tuple):
            return "(const index_t[]){" + ", ".join(self.size(item) for item in value) + "}"
        if isinstance(value, float):
            return number(value, FLOAT)
        return (
            value if isinstance(value, str) else self.size(int(value) if isinstance(value, bool) else value)
        )

    def pointer(self, view: TensorView, terms: Iterable[str] = ()) -> str:
        slot = self.buffers.setdefault(view.buffer, len(self.buffers))
        offset = " + ".join([*([self.size(view.offset)] if view.offset != 0 else []), *terms])
        return f"({C_TYPES[view.dtype]} *)p[{slot}]" + (f" + ({offset})" if offset else "")

    def index_terms(self, view: TensorView, indices: Mapping[str, slice]) -> list[str]:
        """The terms of an element's address. Each index variable counts through some of the axes."""
        terms = []
        for name, axes in indices.items():
            runs = merged_axes(view.shape[axes], view.strides[axes])
            for at, (size, stride) in enumerate(runs):
                if stride == 0:
                    continue
                inner = product(size for size, _ in runs[at + 1 :])
                term = name if inner == 1 else f"{name} / {self.size(inner)}"
                term += f" % {self.size(size)}" if at else ""
                terms.append(term if stride == 1 else f"{term} * {self.size(stride)}")
        return terms

    def element(self, step: Step, vector: bool, indices: Mapping[str, slice]) -> list[str]:
        """Statements that compute the formula and store it."""
        assert step.target is not None and step.formula is not None
        nodes = step.formula.nodes()
        vectors = vector_nodes(step.formula) if vector else []
        for_indices = {
            n for v in vectors if isinstance(v, Load) for index in v.operands for n in index.nodes()
        }
        lines: list[str] = []
        scalar_names: dict[Formula, str] = {}
        vector_names: dict[Formula, str] = {}
        for node in nodes:
            if not vector or node in for_indices:
                scalar_names[node] = name = f"s{len(lines)}"
                lines.append(
                    f"const {C_TYPES[node.dtype]} {name} = {self.scalar(node, scalar_names, indices)};"
                )
            if node in vectors:
                names = scalar_names if isinstance(node, Load) else vector_names
                vector_names[node] = name = f"v{len(lines)}"
                kind = "vf" if node.dtype == FLOAT else "vi"
                lines.append(f"const {kind} {name} = {self.vector(node, names, indices)};")
        target = self.pointer(step.target, self.index_terms(step.target, indices))
        if vector:
            return [*lines, f"{_WRITERS[step.target.dtype]}({target}, lanes, {vector_names[step.formula]});"]
        return [*lines, f"*({target}) = {scalar_names[step.formula]};"]

    def prefetches(self, step: Step, indices: Mapping[str, slice]) -> list[str]:
        """Called with no lanes, an epilogue only prefetches the memory that it will touch."""
        streams = [
            view for view in step.views() if view.has_dense_rows and any(s != 0 for s in view.strides[:-1])
        ]
        hints = [
            f"    PREFETCH({self.pointer(view, self.index_terms(view, indices))});"
            for view in dict.fromkeys(streams)
        ]
        return ["if (lanes == 0) {", *hints, "    return;", "}"]

    def address(self, node: Load, names: Mapping[Formula, str], indices: Mapping[str, slice]) -> str:
        moves = [f"{names[index]} * {self.size(s)}" for index, s in zip(node.operands, node.index_strides)]
        return self.pointer(node.view, self.index_terms(node.view, indices) + moves)

    def literal(self, node: Literal) -> str:
        if isinstance(node.value, Dim):
            return f"({C_TYPES[node.dtype]}){self.size(node.value)}"
        return number(node.value, node.dtype)

    def scalar(self, node: Formula, names: Mapping[Formula, str], indices: Mapping[str, slice]) -> str:
        if isinstance(node, Load):
            # Any byte but zero is true, as in numpy.
            return f"*({self.address(node, names, indices)})" + (" != 0" if node.dtype == BOOL else "")
        if isinstance(node, Literal):
            return self.literal(node)
        assert isinstance(node, Apply)
        operands = (names[operand] for operand in node.operands)
        suffix = "f" if node.operands[-1].dtype == FLOAT else ""
        return node.function.scalar.format(*operands, type=C_TYPES[node.dtype], f=suffix)

    def vector(self, node: Formula, names: Mapping[Formula, str], indices: Mapping[str, slice]) -> str:
        if isinstance(node, Load):
            stride = self.size(0 if node.view.shape[-1] == 1 else node.view.strides[-1])
            return f"{_READERS[node.dtype]}({self.address(node, names, indices)}, {stride}, lanes)"
        if isinstance(node, Literal) and (node.dtype.kind in "iu" or node.dtype in HALVES):
            return f"v_splat_int({self.literal(node)})"
        if isinstance(node, Literal):
            return f"v_splat({self.literal(node)})" + ("" if node.dtype == FLOAT else " != 0.0f")
        if isinstance(node, Apply):
            assert node.function.vector is not None
            return node.function.vector.format(*(names[operand] for operand in node.operands))
        return "value" if node.dtype == FLOAT else "v_bits(value)"


def _function(head: str, lines: Iterable[str]) -> str:
    return head + " {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _helper(name: str, parameters: list[str], body: list[str]) -> str:
    unused = ", ".join(f"(void){parameter.split()[-1]}" for parameter in ["d", *parameters])
    return _function(
        f"KERNEL void {name}(void *const *p, const index_t *d, {', '.join(parameters)})",
        [unused + ";", *body],
    )


def _loop_fields(planes: Size, rows: Size, columns: Size, transposes: bool) -> dict[str, Size]:
    block_columns = 16 if transposes else _LOOP_TASK
    row_size = min(max(estimate(columns), 1), block_columns)
    block_rows = _LOOP_TASK // row_size
    block_planes = max(block_rows // max(estimate(rows), 1), 1)
    return {
        "planes": planes,
        "rows": rows,
        "columns": columns,
        "block_planes": block_planes,
        "block_rows": block_rows,
        "block_columns": block_columns,
    }
