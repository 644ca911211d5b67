"""The entry point: a `.pt2` archive or an ExportedProgram becomes a graph."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Origin
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions

from .aliasing import Content, Storage, Tensor
from .archive import read_archive
from .control import HIGHER_ORDER
from .in_memory import describe
from .ops import ATEN, COMPLEX, Complex, TorchBuilder
from .ops.values import complex_output, free_name, tensors_in, weight_constant
from .program import SCHEMA_MAJOR, Json, Name, Program, Weight, decode, dtype_of, variant
from .symbols import Input, Symbols
from .translator import ASSERTIONS, Translator

_WEIGHT_KINDS = ("parameter", "buffer", "tensor_constant")


def read(source: object, options: ReadOptions) -> Graph:
    program = read_archive(source) if isinstance(source, Path) else describe(source)
    if (major := program.model["schema_version"]["major"]) != SCHEMA_MAJOR:
        raise MirError(
            f"its schema has version {major}, and mir reads {SCHEMA_MAJOR}. Export it with PyTorch 2.13."
        )
    module = program.model["graph_module"]
    graph = Graph(source.stem if isinstance(source, Path) else "")
    translator = Translator(TorchBuilder(graph), Symbols(graph), module["graph"])
    specs = [variant(spec) for spec in module["signature"]["input_specs"]]
    arguments = [
        decode(spec["arg"]) if kind == "user_input" else None
        for kind, spec in specs
        if kind in ("user_input", "constant_input")
    ]
    _add_inputs(translator, arguments, options)
    _add_weights(translator, program, [(spec, kind) for kind, spec in specs if kind in _WEIGHT_KINDS])
    translator.symbols.require_ranges(program.model["range_constraints"])
    translator.symbols.require_guards(program.model.get("guards_code", ()))
    translator.run()
    for spec in module["signature"]["output_specs"]:
        if returned := spec.get("user_output") or spec.get("loss_output"):
            _add_output(
                translator,
                decode(returned["arg"]) if "user_output" in spec else Name(returned["arg"]["name"]),
            )
    return graph


def supported_ops() -> list[str]:
    """ATen's functions, each with its in-place form, then the ops that hold subgraphs."""
    names = {name.partition(".")[0] for name in (*ATEN, *COMPLEX, *ASSERTIONS)}
    return [
        *sorted(f"aten.{name}" for name in names),
        *sorted(f"higher_order.{name}" for name in HIGHER_ORDER),
    ]


def _add_inputs(translator: Translator, arguments: list[Any], options: ReadOptions) -> None:
    b, symbols, shapes = translator.b, translator.symbols, {}
    for position, name in enumerate(arguments):
        if not isinstance(name, Name):  # a number or None that the export has fixed
            continue
        if not name.is_tensor:
            value = translator.defined[name.text] = b.graph.typed_input(
                name.text, translator.stored_type(name)
            )
            b.numbers.add(value)
            continue
        meta = translator.source["tensor_values"][name.text]
        shape = options.input_shape(name.text, symbols.declared_shape(name.text, meta["sizes"]))
        value = b.graph.input(name.text, dtype_of(meta["dtype"]), shape)
        translator.defined[name.text] = Tensor(value)
        shapes[name.text] = Input(position, meta["sizes"], value.dims)
    symbols.bind_inputs(shapes)


def _add_weights(translator: Translator, program: Program, specs: list[tuple[Json, str]]) -> None:
    storages: dict[Hashable, Storage] = {}
    for spec, kind in specs:
        path = spec[f"{kind}_name"]
        if path not in program.weights:
            raise MirError(f"the {kind} '{path}' is not among the weights. Export the model again.")
        weight = program.weights[path]
        if weight.storage in storages:
            storages[weight.storage].doubt = f"'{path}' shares with another weight"
        storage = storages.setdefault(weight.storage, Storage())
        make = functools.partial(_constant, translator.b.graph, path, kind, weight)
        translator.defined[spec["arg"]["name"]] = Tensor(make, storage)


def _constant(graph: Graph, path: str, kind: str, weight: Weight) -> Content:
    b = TorchBuilder(graph)
    b.origin = Origin(kind, path, tuple(path.split(".")[:-1]))
    return weight_constant(b, weight.data, path)


def _add_output(translator: Translator, argument: Any) -> None:
    b, content = translator.b, translator.read(translator.look_up(argument))
    if content is None or isinstance(content, str):
        return
    b.origin = None
    value = complex_output(b, content) if isinstance(content, Complex) else tensors_in(b, content)[0]
    name = argument.text if isinstance(argument, Name) else f"output_{len(b.graph.outputs)}"
    if b.graph.has_name(name) and (holder := b.graph.value(name)) is not value and b.graph.can_rename(holder):
        b.graph.rename(holder, free_name(b.graph, name))  # what the tensor held before it was written to
    if value.name != name and value.is_named:
        value = b.add(ops.Identity(value))
    b.graph.output(value, name if value.name == name and not value.is_output else free_name(b.graph, name))
