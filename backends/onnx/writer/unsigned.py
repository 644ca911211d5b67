"""Stores int8 tensors as uint8, which changes no number, where ONNX Runtime would mishandle them.

On x86 without VNNI, it adds pairs of products with int8 weights in 16 bits, which saturate: Ultraface loses a
quarter of its faces. From opset 21, which int16 needs, its rewrites can break int8 activations.
"""

from __future__ import annotations

import numpy as np

from mir import Graph, Quantization, ops
from mir.core.quantization import SCHEME_KEY
from mir.graph.builder import Builder


def store_unsigned(graph: Graph) -> None:
    """The graph is in QDQ form. Only mir's own quantizer leaves the dtypes open: other models keep theirs."""
    if graph.metadata.get(SCHEME_KEY) not in ("int8", "int16"):
        return
    for op in graph.operations:
        if not isinstance(op, ops.Quantize | ops.Constant) or op.output.is_output:
            continue
        signed, readers = op.quantization, [user for user, _ in op.output.uses]
        if (
            signed is None
            or signed.dtype != np.int8
            or not all(isinstance(x, ops.Dequantize) for x in readers)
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
