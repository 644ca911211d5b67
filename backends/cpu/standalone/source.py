"""The C file: kernels, then each step's constants, then the function that calls the steps in turn."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from typing import Any, TextIO

from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.graph import Graph

from ..codegen.emitter import emit
from ..codegen.literals import commented, write_array
from ..embedded.cores import Core
from ..embedded.routine import Routine
from ..ir.steps import Step
from ..ir.views import C_TYPES, HALVES, Array, Buffer, DType, TensorView
from .layout import Layout, can_fail, has_floats
from .library import Library
from .loops import copied_run, emit_loop, in_memory_order, move
from .program import Line

_POINTER_BYTES = 4


class Source:
    """Writes a layout's statements as `body`, and collects the constants and functions that they need."""

    def __init__(
        self, graph: Graph, layout: Layout, core: Core, public_names: Collection[str], *, needs_floats: bool
    ) -> None:
        self.layout, self.program = layout, layout.program
        self.has_floats = any(map(has_floats, self.program.statements))
        self.library = Library(
            core,
            has_vectors=layout.vectors and self.has_floats,
            has_floats=self.has_floats or needs_floats,
            reserved=public_names,
        )
        self.library.add("bytes.h", {})
        self.library.add("rare.h", {})  # formulas call into it
        self._ops = {(op.type_name, op.name or op.outputs[0].name): op for op in graph.walk() if op.outputs}
        self._definitions: list[str | tuple[str, Array]] = []
        self._array_names: dict[tuple[DType, bytes], str] = {}
        self._taken_names: set[str] = set()
        self._functions: dict[str, str] = {}
        self.constant_bytes = 0
        self.has_worker = False
        self.body: list[str] = []
        self._count, self._title = 0, ""
        depth = 0
        for statement in self.program.statements:
            if isinstance(statement, Line):
                text = statement.text.format(*(f"({self.address(view)})" for view in statement.views))
                depth -= text.startswith(">>")
                self.body += ["    " * depth + text.replace("<<", "{").replace(">>", "}")] * bool(text)
                depth += text.endswith("<<")
            else:
                self.body += ["    " * depth + line for line in self._step(statement)]

    @property
    def functions(self) -> str:
        texts = (text.replace("@", number) + "\n" for text, number in self._functions.items())
        return "".join(
            text if text.startswith("STEP void loop_") else self.library.renamed(text) for text in texts
        )

    def write_constants(self, out: TextIO) -> None:
        for each in self._definitions:
            if isinstance(each, str):
                out.write(each)
            else:
                write_array(out, *each, aligned=True)

    def address(self, view: TensorView) -> str:
        """A typed pointer to the view's first element."""
        view, layout = self.program.resolved(view), self.layout
        buffer = view.buffer
        if buffer.data is not None:
            name = self._constant(buffer.data, "constants")
        elif (name := layout.parameters.get(buffer, "")) == "":
            memory, offsets = (
                ("state", layout.in_state) if buffer in layout.in_state else ("arena", layout.in_arena)
            )
            offset = offsets.get(buffer, 0) // buffer.dtype.itemsize + view.offset
            return f"({C_TYPES[buffer.dtype]} *){memory}" + (f" + {offset}" if offset != 0 else "")
        return name + (f" + {view.offset}" if view.offset != 0 else "")

    def _start(self, buffer: Buffer) -> str:
        return self.address(TensorView.of(buffer, ()))

    def _step(self, step: Step) -> list[str]:
        self._count += 1
        self._title = f"Step {self._count}: {self._described(step)}"
        if isinstance(step.kernel, Routine):
            call = [self._routine(step, step.kernel)]
        elif self.layout.is_plain_loop(step):
            call = [self._loop(in_memory_order(step))]
        else:
            call = self._tasks(step)
        return [f"/* {self._title} */", *call]

    def _described(self, step: Step) -> str:
        parts = []
        for kind, name in step.sources:
            op = self._ops.get((kind, name))
            parts.append(f"{commented(kind)} '{commented(name)}'" + (f", {_shapes(op)}" if op else ""))
        return "; ".join(parts)

    def _routine(self, step: Step, routine: Routine) -> str:
        self.library.add(routine.header, routine.parameters)
        members = [f"    .{name} = {self._member(name, value)},\n" for name, value in routine.fields.items()]
        name = f"step{self._count}"
        opening = f"/* {self._title} */\nstatic const struct {routine.struct} {name} = {{\n"
        self._definitions.append(f"{opening}{''.join(members)}}};\n\n")
        views = [*routine.operands, *([step.target] if step.target else [])]
        call = f"{routine.function}(&{name}, {', '.join(self.address(v) if v else 'NULL' for v in views)})"
        return f"if ({call}) return 1;" if can_fail(step) else f"{call};"

    def _member(self, name: str, value: Any) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f".{key} = {self._member(key, each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return (
                "{"
                + (",\n        " if isinstance(value[0], Mapping) else ", ").join(
                    self._member(name, each) for each in value
                )
                + "}"
            )
        self.constant_bytes += _POINTER_BYTES
        if isinstance(value, TensorView):
            assert value.buffer.data is not None
            return self._constant(value.buffer.data, name)
        return str(int(value))

    def _constant(self, data: Array, role: str) -> str:
        """The name of an array. Equal ones are written once."""
        key = data.dtype, hashlib.sha256(data.reshape(-1).data).digest()
        if key not in self._array_names:
            name = f"step{self._count}_{role}"
            name += f"_{len(self._taken_names)}" if name in self._taken_names else ""
            self._array_names[key] = name
            self._taken_names.add(name)
            self._definitions += [f"/* {self._title}: its {role.replace('_', ' ')} */\n", (name, data)]
            self.constant_bytes += -(-data.nbytes // 4) * 4
        return self._array_names[key]

    def _function(self, text: str) -> str:
        """The number that takes the place of @ in its name. Equal functions are written once."""
        return self._functions.setdefault(text, str(len(self._functions)))

    def _loop(self, step: Step) -> str:
        target, source = step.views()[0], step.views()[-1]
        if target.rank == 1 and (size := copied_run(step)) is not None:
            return move(step, size, self.address(target), self.address(source))
        if step.formula and any(node.dtype in HALVES for node in step.formula.nodes()):
            self.library.add("half.h")
        text, buffers = emit_loop(step)
        return f"loop_{self._function(text)}({', '.join(map(self._start, buffers))});"

    def _tasks(self, step: Step) -> list[str]:
        """The call of a step that uses the kernels of `mir.compile`. Its tasks run one after another."""
        code, self.has_worker = emit(step), True
        for header in sorted(code.headers):
            self.library.add(header)
        buffers = ", ".join(f"(void *)({self._start(buffer)})" for buffer in code.buffers)
        scratch = self.layout.scratch.get(step)
        function = f"task_{self._function(code.text.replace('step_@', 'task_@'))}"
        return [
            *([f"worker.scratch = {self._start(scratch)};"] if scratch else []),
            "{",
            f"    void *const buffers[] = {{{buffers}}};",
            f"    if (run_tasks({function}, buffers, NULL, {code.tasks}, &worker)) return 1;",
            "}",
        ]


def _shapes(op: Operation) -> str:
    def shown(values: tuple[Value, ...]) -> str:
        return " ".join(commented(f"{x.dtype}[{','.join(map(str, x.shape or ()))}]") for x in values[:4])

    operands = tuple(x for slot, x in enumerate(op.inputs) if op.role_of(slot) != "size")
    return f"{shown(operands)} to {shown(op.outputs)}"
