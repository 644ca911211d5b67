"""The `.c` writer: checks that a graph can stand alone as C, and writes it with its header."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from mir.base.errors import MirError
from mir.graph.graph import Graph

from .codegen.standalone import Standalone
from .ir.plan import Interpreted, Plan
from .ir.target import Target
from .ir.views import C_TYPES, symbols_of
from .lowering.planner import make_plan, prepare

_TARGET = Target(lanes=16, registers=16, exported=True)


def write(graph: Graph, path: Path) -> None:
    """The C names start with the file's: `kws.c` defines `kws_run`, and `kws.h` `KWS_ARENA_BYTES`."""
    header = path.with_suffix(".h")
    if re.search(r'["\\\x00-\x1f]|\?\?', header.name):
        raise MirError("C cannot include a header of this name. Use one without quotes, backslashes or '??'.")
    prefix = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    prefix = prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")

    _check_signature(graph)
    plan = make_plan(prepare(graph), _TARGET)
    _check_all_compiled(plan)
    code = Standalone(plan, prefix)
    header.write_text(code.header(), encoding="utf-8")
    with path.open("w", encoding="utf-8") as out:
        code.write_source(out, header.name)


def _check_signature(graph: Graph) -> None:
    for value in graph.inputs:
        if value.shape is None or symbols_of(value.shape):
            example = ",".join(str(size) if isinstance(size, int) else "1" for size in value.shape or (1,))
            raise MirError(
                f"export to C needs fixed shapes, but input '{value.name}' is {value.type}. "
                f"Fix it with shapes= or --shape, as in --shape {value.name}={example}."
            )
    for value in graph.inputs + graph.outputs:
        if value.type.containers or (value.dtype is not None and value.dtype not in C_TYPES):
            raise MirError(
                f"'{value.name}' is {value.type}, which C has no type for. Convert the model to float32."
            )


def _check_all_compiled(plan: Plan) -> None:
    left = [item for item in plan.items if isinstance(item, Interpreted)]
    counts = Counter((item.op.type_name, item.reason) for item in left)
    lines = []
    for item in left:
        if count := counts.pop((item.op.type_name, item.reason), 0):
            lines.append(f"  {item.op.label}{f' and {count - 1} more' * (count > 1)}: {item.reason}")
    if lines:
        advice = "Cut them off with 'mir extract', or run the model with the 'cpu' back end."
        raise MirError("\n".join(["the model holds ops that cannot be exported to C:", *lines, advice]))
