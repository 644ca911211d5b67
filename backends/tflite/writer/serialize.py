"""The flatbuffer, and after it the buffers of a model that is too large for one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from mir.core.types import Array
from mir.core.weights import LazyArray, PackedArray, as_stored, loaded
from mir.symbolic.dim import Size

from .. import schema
from ..schema import Table, table
from .kernels import LARGEST_INT32
from .model import Operator, Subgraph, Tensor
from .versions import version_of

LARGEST_FLATBUFFER = 2**31 - 2**26
"""Offsets within one are int32. This leaves room for the tables."""
_ALIGNMENT = 16
_TYPES = {name: code for code, name in schema.DTYPES.items()} | {"int4": 17, "int2": 19}
_SCHEMA_VERSIONS = {schema.TFLITE: 3, schema.CIRCLE: 0}


class Signature(NamedTuple):
    key: str
    subgraph: Subgraph
    aliases: Mapping[str, str]
    """What it calls the inputs and outputs that do not go by their tensors' names."""
    sizes: Mapping[str, int]
    """A value for each free dim: a tensor's `shape` must hold numbers."""


def write_model(
    path: Path, identifier: bytes, signatures: Sequence[Signature], metadata: Mapping[str, bytes]
) -> None:
    tables = _Tables(identifier, signatures)
    root = tables.model(metadata)
    contents = tables.buffers.contents
    size = sum(_byte_count(each) + _ALIGNMENT for each in contents)
    with path.open("wb") as stream:
        if size <= LARGEST_FLATBUFFER:
            root.buffers = [table("Buffer"), *map(_AlignedBuffer, contents)]
            stream.write(_packed(root, identifier, size))
            return
        root.metadata.append(table("Metadata", name=schema.BUFFER_LOCATION, buffer=len(contents) + 1))
        contents.append(np.frombuffer(b"outside flatbuffers", np.uint8))
        outside = [table("Buffer", offset=1, size=_byte_count(each)) for each in contents]
        root.buffers = [table("Buffer"), *outside]
        end = len(_packed(root, identifier))  # Offsets have a fixed width, so the length stays.
        for buffer in outside:
            buffer.offset = end + -end % _ALIGNMENT
            end = buffer.offset + buffer.size
        stream.write(_packed(root, identifier))
        for buffer, data in zip(outside, contents, strict=True):
            stream.write(bytes(buffer.offset - stream.tell()))
            stream.write(_bytes_of(data).data)


def _packed(root: Table, identifier: bytes, size: int = 0) -> memoryview:
    builder = flatbuffers.Builder(size + 2**20)
    builder.Finish(root.Pack(builder), file_identifier=identifier)
    return memoryview(builder.Bytes)[builder.Head() :]


def _bytes_of(data: Array | LazyArray) -> Array:
    array = data.packed if isinstance(data, PackedArray) else loaded(data)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _byte_count(data: Array | LazyArray) -> int:
    return data.packed.size if isinstance(data, PackedArray) else loaded(data).nbytes


class _AlignedBuffer(NamedTuple):
    """The generated BufferT does not align its data, as the schema asks."""

    data: Array | LazyArray

    def Pack(self, builder: flatbuffers.Builder) -> Any:  # noqa: N802
        builder.Prep(_ALIGNMENT, _byte_count(self.data))
        vector = builder.CreateNumpyVector(_bytes_of(self.data))
        bindings: Any = circle.Buffer
        bindings.BufferStart(builder)
        bindings.BufferAddData(builder, vector)
        return bindings.BufferEnd(builder)


class _Buffers:
    """Holds equal contents once: tied weights, and those that several subgraphs read."""

    def __init__(self) -> None:
        self.contents: list[Array | LazyArray] = []
        self._alike: dict[tuple[object, ...], list[int]] = {}

    def index_of(self, data: Array | LazyArray | None) -> int:
        if data is None or 0 in data.shape:
            return 0
        data = as_stored(data)
        array = data.packed if isinstance(data, PackedArray) else loaded(data)
        glance = (array.dtype, array.shape, array.flat[:: array.size // 16 + 1].tobytes())
        for index in self._alike.setdefault(glance, []):
            if np.array_equal(_bytes_of(self.contents[index - 1]), _bytes_of(data)):
                return index
        self.contents.append(data)
        self._alike[glance].append(len(self.contents))
        return len(self.contents)


class _Tables:
    def __init__(self, identifier: bytes, signatures: Sequence[Signature]) -> None:
        self.identifier = identifier
        self.signatures = signatures
        self.buffers = _Buffers()
        self.codes: dict[tuple[str, int], int] = {}
        self.sizes = {each: signature.sizes for signature in signatures for each in signature.subgraph.walk()}
        self.indices = {subgraph: index for index, subgraph in enumerate(self.sizes)}

    def model(self, metadata: Mapping[str, bytes]) -> Table:
        """All but the buffers."""
        subgraphs = [self._subgraph(subgraph) for subgraph in self.indices]
        return table(
            "Model",
            version=_SCHEMA_VERSIONS[self.identifier],
            description="Converted by mir.",
            subgraphs=subgraphs,
            operatorCodes=[_operator_code(*code) for code in self.codes],
            signatureDefs=[self._signature(each, subgraphs) for each in self.signatures],
            metadata=[
                table("Metadata", name=name, buffer=self.buffers.index_of(np.frombuffer(data, np.uint8)))
                for name, data in metadata.items()
            ],
        )

    def _signature(self, signature: Signature, subgraphs: Sequence[Table]) -> Table:
        index = self.indices[signature.subgraph]

        def entries(tensors: Sequence[int]) -> list[Table]:
            names = {subgraphs[index].tensors[tensor].name: tensor for tensor in tensors}
            return [
                table("TensorMap", name=signature.aliases.get(name, name), tensorIndex=tensor)
                for name, tensor in names.items()
            ]

        inputs, outputs = entries(subgraphs[index].inputs), entries(subgraphs[index].outputs)
        return table(
            "SignatureDef", signatureKey=signature.key, subgraphIndex=index, inputs=inputs, outputs=outputs
        )

    def _subgraph(self, subgraph: Subgraph) -> Table:
        tensors = subgraph.tensors()
        block_scales = {x: _block_scales(x) for x in tensors if x.quantization and x.quantization.block_size}
        indices: dict[Tensor | None, int] = {x: n for n, x in enumerate((*tensors, *block_scales.values()))}
        tables = [self._tensor(x, self.sizes[subgraph]) for x in indices if x is not None]
        for x, scales in block_scales.items():
            tables[indices[x]].quantization.details.scales = indices[scales]
        _make_names_unique(tables, [indices[x] for x in subgraph.inputs + subgraph.outputs])
        indices[None] = -1
        return table(
            "SubGraph",
            name=subgraph.name,
            tensors=tables,
            inputs=[indices[x] for x in subgraph.inputs],
            outputs=[indices[x] for x in subgraph.outputs],
            operators=[self._operator(operator, indices) for operator in subgraph.operators],
        )

    def _tensor(self, tensor: Tensor, sizes: Mapping[str, int]) -> Table:
        signature = [dim if isinstance(dim, int) else -1 for dim in tensor.shape]
        return table(
            "Tensor",
            name=tensor.name,
            type=schema.RESOURCE if tensor.dtype is None else _TYPES[tensor.dtype.name],
            shape=[_example(dim, sizes) for dim in tensor.shape],
            shapeSignature=signature if -1 in signature else None,
            hasRank=tensor.has_rank,
            isVariable=tensor.is_variable,
            buffer=self.buffers.index_of(tensor.data),
            quantization=self._quantization(tensor),
        )

    def _quantization(self, tensor: Tensor) -> Table:
        if (scheme := tensor.quantization) is None:
            return None
        parameters = table("QuantizationParameters")
        if scheme.block_size:
            parameters.detailsType = schema.BLOCKWISE_DETAILS[self.identifier]
            parameters.details = table("BlockwiseQuantization", zeroPoints=-1, blockSize=scheme.block_size)
        else:
            parameters.quantizedDimension = scheme.axis or 0
            parameters.scale = scheme.scales.astype(np.float32).reshape(-1)
            parameters.zeroPoint = scheme.zero_points.astype(np.int64).reshape(-1)
        return parameters

    def _operator(self, operator: Operator, indices: Mapping[Tensor | None, int]) -> Table:
        stored = table(
            "Operator",
            opcodeIndex=self.codes.setdefault((operator.name, version_of(operator)), len(self.codes)),
            inputs=[indices[x] for x in operator.inputs],
            outputs=[indices[x] for x in operator.outputs],
            intermediates=[indices[x] for x in operator.intermediates] or None,
        )
        if custom := operator.options.get("custom_options"):
            stored.customOptions = np.frombuffer(custom, np.uint8)
        elif kind := schema.options_name(operator.name):
            fields = {
                re.sub("_(.)", lambda match: match[1].upper(), name): self.indices.get(value, value)
                for name, value in operator.options.items()
            }
            union = "" if hasattr(circle.BuiltinOptions.BuiltinOptions, kind) else "2"
            tags = getattr(getattr(circle, f"BuiltinOptions{union}"), f"BuiltinOptions{union}")
            setattr(stored, f"builtinOptions{union}Type", getattr(tags, kind))
            setattr(stored, f"builtinOptions{union}", table(kind, **fields))
        return stored


def _operator_code(name: str, version: int) -> Table:
    custom = name.removeprefix("custom:") if name.startswith("custom:") else None
    code = schema.OPERATOR_CODES[name if custom is None else "CUSTOM"]
    narrow = min(code, schema.CODE_IS_ELSEWHERE)
    return table(
        "OperatorCode", builtinCode=code, deprecatedBuiltinCode=narrow, customCode=custom, version=version
    )


def _block_scales(weight: Tensor) -> Tensor:
    assert weight.quantization is not None
    scales = weight.quantization.scales.astype(np.float16)
    return Tensor(scales.dtype, scales.shape, data=scales, name=f"{weight.name}/scales")


def _example(dim: Size, sizes: Mapping[str, int]) -> int:
    """A size that depends on the data has 1 in its place, as TensorFlow's converter writes it."""
    if isinstance(dim, int):
        return dim
    return min(max(dim.evaluate(sizes), 0), LARGEST_INT32) if dim.symbols <= sizes.keys() else 1


def _make_names_unique(tensors: Sequence[Table], first: Sequence[int]) -> None:
    """The tensors at the indices `first` have the first claim."""
    taken: set[str] = set()
    for index in dict.fromkeys((*first, *range(len(tensors)))):
        name = tensors[index].name
        while not name or name in taken:
            name = f"{name or 'tensor'}_{index}"
        taken.add(name)
        tensors[index].name = name
