"""A model file: its subgraphs, buffers and operators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from circle_schema.v0_10 import circle
from flatbuffers.number_types import Uint8Flags, Uint32Flags

from mir.base.errors import MirError
from mir.base.mapping import MappedFile
from mir.core.types import Array

from . import schema
from .schema import CIRCLE, CODE_IS_ELSEWHERE, TFLITE, Table

Item = TypeVar("Item")

_SCHEMA_VERSIONS = {TFLITE: (3,), CIRCLE: (0, 3)}
_OPERATORS = {code: name for name, code in schema.OPERATOR_CODES.items()}
_TENSOR_STORAGE = 10
"""The field of a Tensor that is `external_buffer` in TFLite, and `compression_type` in Circle."""
_SUBGRAPH_DATA_FORMAT = 5
"""A deprecated field of Circle's SubGraph."""
_NEWER_FIELDS = 16
"""How many fields past those of the bindings are looked for in an options table."""


def damaged(problem: str) -> NoReturn:
    raise MirError(f"the model is damaged: {problem}. Export or download it again.")


def item(items: Sequence[Item] | None, index: int, kind: str) -> Item:
    if items is None or not 0 <= index < len(items):
        damaged(f"it refers to {kind} {index}, which it does not hold")
    return items[index]


def numbers(vector: Array | None) -> list[Any]:
    return [] if vector is None else list(vector.tolist())


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


class Model:
    """The file stays mapped, and every weight is a view of it."""

    def __init__(self, file: MappedFile) -> None:
        self._bytes = file.view()
        identifier = bytes(self._bytes[4:8])
        if identifier not in _SCHEMA_VERSIONS:
            raise MirError("this is neither a TFLite nor a Circle model. Check the file and its suffix.")
        self.is_circle = identifier == CIRCLE
        self._blockwise_tag = schema.BLOCKWISE_DETAILS[identifier]
        self._root: Table = circle.Model.ModelT.InitFromPackedBuf(self._bytes)  # type: ignore[no-untyped-call]
        if self._root.version not in _SCHEMA_VERSIONS[identifier]:
            raise MirError(f"schema version {self._root.version} is not supported. Convert the model again.")
        self.subgraphs: list[Table] = self._root.subgraphs or []
        self.operator_count = sum(len(subgraph.operators or ()) for subgraph in self.subgraphs)
        stored = circle.Model.Model.GetRootAs(self._bytes)  # type: ignore[no-untyped-call]
        for index, subgraph in enumerate(self.subgraphs):
            self._add_missing_fields(subgraph, stored.Subgraphs(index))

    def _add_missing_fields(self, subgraph: Table, stored: Table) -> None:
        """Note on each tensor and operator what the bindings would read wrongly, or pass over."""
        if self.is_circle and stored._tab.GetSlot(4 + 2 * _SUBGRAPH_DATA_FORMAT, 0, Uint8Flags):
            raise MirError(
                "its images have their channels first, which Circle has dropped. Convert it again."
            )
        for index, tensor in enumerate(subgraph.tensors or ()):
            tensor.externalBuffer, tensor.blocks = 0, None
            if tensor.quantization and tensor.quantization.detailsType == self._blockwise_tag:
                tensor.blocks = _blocks(stored.Tensors(index).Quantization().Details(), subgraph)
            if not self.is_circle:
                fields, tensor.compressionType = stored.Tensors(index)._tab, 0
                tensor.externalBuffer = fields.GetSlot(4 + 2 * _TENSOR_STORAGE, 0, Uint32Flags)
        for index, operator in enumerate(subgraph.operators or ()):
            operator.newerOptions = []
            if options := operator.builtinOptions or operator.builtinOptions2:
                unpacked = stored.Operators(index)
                fields = unpacked.BuiltinOptions() if operator.builtinOptions else unpacked.BuiltinOptions2()
                known = schema.field_count(_kind(options))
                operator.newerOptions = [
                    field
                    for field in range(known, known + _NEWER_FIELDS)
                    if schema.field_offset(fields, field)
                ]

    def subgraph(self, index: int) -> Table:
        return item(self.subgraphs, index, "subgraph")

    @property
    def signatures(self) -> list[Table]:
        return list(self._root.signatureDefs or ())

    def metadata(self) -> dict[str, bytes]:
        buffers = range(len(self._root.buffers or ()))
        entries = [each for each in self._root.metadata or () if each.buffer in buffers]
        return {text(each.name): self.buffer(each.buffer).tobytes() for each in entries}

    def appended_zip(self, limit: int) -> bytes:
        """The file's last bytes, if it ends as a zip archive without a comment does."""
        return bytes(self._bytes[-limit:]) if bytes(self._bytes[-22:-18]) == b"PK\x05\x06" else b""

    def version(self, operator: Table) -> int:
        return int(item(self._root.operatorCodes, operator.opcodeIndex, "operator code").version)

    def entry_point(self, signature: str | None) -> int:
        """The subgraph of the named signature, by default of the first."""
        entries = {
            text(each.signatureKey): int(each.subgraphIndex) for each in self._root.signatureDefs or ()
        }
        if signature is None:
            return next(iter(entries.values()), 0)
        if signature not in entries:
            raise MirError(f"there is no signature '{signature}'. It has: {', '.join(entries) or 'none'}.")
        return entries[signature]

    def buffer(self, index: int) -> Array:
        """The bytes, which in a large model lie past the flatbuffer."""
        if index == 0 and not self._root.buffers:
            return np.empty(0, np.uint8)
        buffer = item(self._root.buffers, index, "buffer")
        return self._stored(buffer.data, buffer.offset, buffer.size)

    def operator_type(self, operator: Table) -> str:
        code = item(self._root.operatorCodes, operator.opcodeIndex, "operator code")
        number = code.deprecatedBuiltinCode
        if number >= 0:  # Only Circle's own operators are negative, and old files hold 0 in the wide field.
            number = code.builtinCode if number in (0, CODE_IS_ELSEWHERE) else max(number, code.builtinCode)
        name = _OPERATORS.get(number, f"BUILTIN_{number}")
        return f"custom:{text(code.customCode)}" if name == "CUSTOM" else name

    def options(self, operator: Table) -> dict[str, Any]:
        """An operator's options, under the names that the schema gives them."""
        table, op_type = operator.builtinOptions or operator.builtinOptions2, self.operator_type(operator)
        if op_type.startswith("custom:"):
            custom = self._stored(
                operator.customOptions, operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
            )
            return {"custom_options": custom.tobytes()} if custom.size else {}
        if table is None or _kind(table) != schema.options_name(op_type):
            return {}  # Runtimes take another operator's table for none.
        options = {
            re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name): _plain(value)
            for name, value in vars(table).items()
        }
        return options | {f"field_{field}": True for field in operator.newerOptions}

    def _stored(self, inside: Array | None, offset: int, size: int) -> Array:
        if offset <= 1:  # Writers put 1 there as a placeholder.
            return np.empty(0, np.uint8) if inside is None else inside
        if offset + size > len(self._bytes):
            damaged(f"it has {len(self._bytes)} bytes, but its data goes on to byte {offset + size}")
        return np.frombuffer(self._bytes, np.uint8, size, offset)


def _plain(option: Any) -> Any:
    return tuple(option.tolist()) if isinstance(option, np.ndarray) else option


def _blocks(details: Table, subgraph: Table) -> tuple[Table, int] | None:
    """The tensor of the scales, and the size of a block. None for a form that the bindings do not know."""
    if details is None or schema.field_offset(details, schema.field_count("BlockwiseQuantization")):
        return None
    bindings: Any = circle.BlockwiseQuantization
    blocks = bindings.BlockwiseQuantizationT.InitFromBuf(details.Bytes, details.Pos)
    return item(subgraph.tensors, blocks.scales, "tensor"), blocks.blockSize


def _kind(table: Table) -> str:
    return type(table).__name__.removesuffix("T")
