"""Imports the subgraph that is a model's entry point."""

from __future__ import annotations

import struct

from mir.base.errors import MirError
from mir.base.limits import check_operation_count
from mir.base.mapping import MappedFile
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.importing.attributes import UnsupportedError

from .file import Model, damaged, numbers, text
from .importer import ModelContext, SubgraphImporter
from .metadata import OTHER_SIGNATURES, OtherSignatures, dim_names, metadata_of
from .ops import RULES
from .tensors import dims_of, dtype_of, quantization_of


def import_model(source: MappedFile, options: ReadOptions) -> Graph:
    try:
        model = Model(source)
    except (struct.error, ValueError, TypeError):
        damaged("it is cut short, or its tables point outside it")
    check_operation_count(model.operator_count)
    graph = _read_signature(model, options.signature(), options)
    others = [text(each.signatureKey) for each in model.signatures[1:]]
    if others and options.signature() is None:
        graph.metadata[OTHER_SIGNATURES] = keys = OtherSignatures(", ".join(others))
        keys.load = lambda: [_read_signature(model, key, ReadOptions({})) for key in others]
    return graph


def _read_signature(model: Model, key: str | None, options: ReadOptions) -> Graph:
    index = model.entry_point(key)
    graph = Graph(text(model.subgraph(index).name))
    importer = SubgraphImporter(ModelContext(model, is_resized=options.has_shapes), index, Builder(graph), {})
    inputs = [
        _add_input(
            importer, tensor, position, {} if index else dim_names(model, importer.names[tensor]), options
        )
        for position, tensor in enumerate(numbers(importer.subgraph.inputs))
    ]
    for output in importer.run(inputs):
        if not isinstance(output, Value):
            raise MirError(
                f"it returns the variable '{text(output.name)}' itself. Return its contents instead."
            )
        graph.output(output)
    importer.states.write_all({**importer.entries, **importer.variables})
    graph.metadata = metadata_of(model, key, importer.names)
    return graph


def supported_ops() -> list[str]:
    return sorted(op_type.removeprefix("custom:") for op_type in RULES)


def _add_input(
    importer: SubgraphImporter, index: int, position: int, symbols: dict[int, str], options: ReadOptions
) -> Value:
    tensor, name = importer.tensor(index), importer.names[index]
    try:
        dtype = dtype_of(tensor)
        quantization = quantization_of(tensor, dtype)
    except UnsupportedError as error:
        raise MirError(f"the input {error}. Convert the model with another type of input.") from None
    dims = dims_of(tensor)
    declared = [
        symbols.get(axis) or _symbol(position, axis, len(dims)) if dim is None else dim
        for axis, dim in enumerate(dims)
    ]
    # Old files have no `has_rank`, so an input without a shape is a scalar until it is given one.
    shape = options.input_shape(name, declared if declared or tensor.hasRank else None) or ()
    return importer.builder.graph.input(name, dtype, shape, quantization=quantization)


def _symbol(position: int, axis: int, rank: int) -> str:
    """Nothing in a shape signature says that two dynamic dims are equal, so each has a name of its own."""
    stem = "NHWC"[axis] if rank == 4 or axis == 0 else f"D{axis}"
    return f"{stem}_{position}" if position else stem
