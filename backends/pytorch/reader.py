"""The entry point: a `.pt2` archive or an ExportedProgram becomes a graph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions

from .aliasing import Tensor
from .file.archive import read_archive
from .file.in_memory import describe
from .file.program import SCHEMA_MAJOR, Name, Program, decode, dtype_of, variant
from .importer import ProgramImporter
from .node import RULES
from .number_guards import NumberGuards
from .ops import Complex, TorchBuilder
from .ops.values import complex_output, free_name, tensors_in
from .rules import ASSERTIONS, FUNCTIONS
from .symbols import Input, Symbols
from .weights import Weights

_WEIGHT_KINDS = ("parameter", "buffer", "tensor_constant")


def read(source: object, options: ReadOptions) -> Graph:
    program = read_archive(source) if isinstance(source, Path) else describe(source)
    if (major := program.model["schema_version"]["major"]) != SCHEMA_MAJOR:
        raise MirError(
            f"its schema has version {major}, and mir reads {SCHEMA_MAJOR}. Export it with PyTorch 2.13."
        )
    name = source.stem if isinstance(source, Path) else ""
    graph, written = _import(program, name, options, states=frozenset())
    # Only the whole program shows which weights it writes to, and those must not be taken for constants.
    return _import(program, name, options, states=written)[0] if written else graph


def supported_ops() -> list[str]:
    """ATen's functions, each with its in-place form, then the other namespaces."""
    return [
        *sorted(f"aten.{name}" for name in (*FUNCTIONS, *ASSERTIONS)),
        *sorted(name for name in RULES if not name.startswith(("aten.", "python."))),
    ]


def _import(
    program: Program, name: str, options: ReadOptions, states: frozenset[str]
) -> tuple[Graph, frozenset[str]]:
    """The graph, with a state for each weight in `states`, and the weights that the program writes to."""
    module, graph = program.model["graph_module"], Graph(name)
    symbols = Symbols(graph, are_given=options.has_shapes)
    importer = ProgramImporter(TorchBuilder(graph), program, symbols, module["graph"])
    specs = [variant(spec) for spec in module["signature"]["input_specs"]]
    arguments = [
        decode(spec["arg"]) if kind == "user_input" else None
        for kind, spec in specs
        if kind in ("user_input", "constant_input")
    ]
    inputs = _add_inputs(importer, arguments, options)
    weights = Weights(graph, program, states)
    for kind, spec in specs:
        if kind in _WEIGHT_KINDS:
            importer.defined[spec["arg"]["name"]] = weights.add(kind, spec[f"{kind}_name"])
    importer.defined |= {spec["arg"]["name"]: None for kind, spec in specs if kind == "token"}
    symbols.require_ranges(program.model["range_constraints"])
    symbols.require_guards(program.model.get("guards_code", ()))
    guards = NumberGuards(importer.builder, program.model.get("guards_code", ()), inputs)
    importer.run()

    for kind, spec in map(variant, module["signature"]["output_specs"]):
        if kind in ("user_output", "loss_output"):
            returned = decode(spec["arg"]) if kind == "user_output" else Name(spec["arg"]["name"])
            _add_output(importer, returned, guards)
        elif kind in ("buffer_mutation", "parameter_mutation"):
            path = spec[f"{kind.removesuffix('_mutation')}_name"]
            weights.assign(path, importer.read(importer.look_up(Name(spec["arg"]["name"]))))
    weights.write_states()
    return graph, weights.written()


def _add_inputs(importer: ProgramImporter, arguments: list[Any], options: ReadOptions) -> dict[str, Value]:
    """Gives each input under its own name, and under that which a strict export's guards use."""
    b, symbols, shapes = importer.builder, importer.symbols, {}
    for position, name in enumerate(arguments):
        if not isinstance(name, Name):  # a number or None that the export has fixed
            continue
        if not name.is_tensor:
            value = importer.defined[name.text] = b.graph.input(
                name.text, np.dtype(importer.declared(name).dtype), ()
            )
            b.numbers.add(value)
            continue
        meta = importer.source["tensor_values"][name.text]
        shape = options.input_shape(name.text, symbols.declared_shape(name.text, meta["sizes"]))
        value = b.graph.input(name.text, dtype_of(meta["dtype"]), shape)
        importer.defined[name.text] = Tensor(value)
        shapes[name.text] = Input(position, meta["sizes"], value.dims)
    symbols.bind_inputs(shapes)
    return {
        key: b.graph.value(name.text)
        for position, name in enumerate(arguments)
        if isinstance(name, Name)
        for key in (name.text, f"flat_args_{position}")
    }


def _add_output(importer: ProgramImporter, argument: Any, guards: NumberGuards) -> None:
    b, content = importer.builder, importer.read(importer.look_up(argument))
    if content is None or isinstance(content, str):
        return
    b.origin = None
    value = complex_output(b, content) if isinstance(content, Complex) else tensors_in(b, content)[0]
    value = guards.checked(value)
    name = argument.text if isinstance(argument, Name) else f"output_{len(b.graph.outputs)}"
    if b.graph.has_name(name) and (holder := b.graph.value(name)) is not value and b.graph.can_rename(holder):
        b.graph.rename(holder, free_name(b.graph, name))  # what the tensor held before it was written to
    if value.name != name and value.is_named:
        value = b.add(ops.Identity(value))
    b.graph.output(value, name if value.name == name and not value.is_output else free_name(b.graph, name))
