"""Stores int8 tensors as uint8, which changes no number, where ONNX Runtime would mishandle them.

On x86 without VNNI, it adds pairs of products with int8 weights in 16 bits, which saturate: Ultraface loses a
quarter of its faces. From opset 21, which int16 needs, its rewrites can break int8 activations.
"""

from __future__ import annotations

import numpy as np

from mir import Graph, Quantization, ops
from mir.core.quantization import SCHEME_KEY
from mir.graph.builder import Builder

from ..source_fields import source_opset


def store_unsigned(graph: Graph) -> None:
    """The graph is in QDQ form. A model that was quantized in ONNX keeps the dtypes that its author chose."""
    if source_opset(graph) is None or graph.metadata.get(SCHEME_KEY) in ("int8", "int16"):
        _store_unsigned(graph)


def _store_unsigned(graph: Graph) -> None:
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            _store_unsigned(subgraph)
        if not isinstance(op, ops.Quantize | ops.Constant) or op.output.is_output:
            continue
        signed, readers = op.quantization, [user for user, _ in op.output.uses]
        if (
            signed is None
            or signed.dtype != np.int8
            or signed.block_size
            or not all(isinstance(x, ops.Dequantize) for x in readers)
            or any(x.inputs[1:] for x in (op, *readers))  # Zero points that are operands fix the dtype.
        ):
            continue
        unsigned = Quantization(
            np.uint8, signed.scales, signed.zero_points.astype(int) + 128, signed.axis, signed.block_size
        )
        changes = {"data": np.asarray(op.value.view(np.uint8) ^ 128)} if isinstance(op, ops.Constant) else {}
        stored = Builder(graph, before=op).add(
            op.copy_with_inputs(op.inputs, quantization=unsigned, **changes)
        )
        for reader in readers:
            graph.replace_all_uses(
                reader.output, Builder(graph, before=reader).add(reader.copy_with_inputs([stored]))
            )
            graph.erase(reader)
        name = op.output.name if op.output.is_named else None
        graph.erase(op)
        if name is not None:
            graph.rename(stored, name)
