"""Takes the large tensors out of an ONNX file before protobuf, which would copy them twice, parses it.

They go to a private, aligned, mapped copy, and the rest of the model names that as external data.
"""

from __future__ import annotations

import io
from pathlib import Path
from typing import BinaryIO

from mir.base.errors import MirError
from mir.base.mapping import ALIGNMENT, MappedFile, copy_parts, unchanging

from ..external import INLINE

_LARGEST_PROTOBUF = 2**31 - 1
_LEAST_MOVED = 1 << 13
"""Bytes. Sizes, axes and the like are smaller, and stay where rules expect them."""
_MOST_FIELDS, _MOST_DEPTH = 1 << 20, 32
"""Past these the file is left to protobuf, which is quicker to read or refuse it."""

_VARINT, _LENGTH = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_CHILDREN = {  # field numbers of onnx.proto
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 9, 13, 14


class _UnusualError(Exception):
    """The file is damaged, or written as no exporter writes one."""


def split_model(path: Path) -> tuple[bytes, MappedFile | None]:
    """A serialised model without its large tensors, and those."""
    with unchanging(path) as stream:
        if (size := stream.seek(0, io.SEEK_END)) > _LARGEST_PROTOBUF:
            raise MirError("an ONNX file cannot be larger than 2 GB. Export it with external data.")
        stream.seek(0)
        splitter = _Splitter(stream)
        try:
            skeleton = splitter.message("model", size, 0)
        except _UnusualError:
            stream.seek(0)
            return stream.read(), None
        return skeleton, copy_parts(stream, splitter.parts) if splitter.parts else None


class _Splitter:
    def __init__(self, stream: BinaryIO) -> None:
        self.parts: list[tuple[int, int, int]] = []
        self._stream = stream
        self._position = 0
        self._fields = 0

    def message(self, kind: str, end: int, depth: int) -> bytes:
        """The message that lies from here to `end`, rewritten."""
        pieces, kept_from, raw_data_count, is_external = [], self._position, 0, False
        while (start := self._position) < end:
            number, wire_type = divmod(self._varint(), 8)
            value = self._varint() if wire_type in (_VARINT, _LENGTH) else _FIXED_SIZES.get(wire_type)
            self._fields += 1
            if value is None or self._fields > _MOST_FIELDS or depth > _MOST_DEPTH:
                raise _UnusualError
            length = 0 if wire_type == _VARINT else value
            if (after := self._position + length) > end:
                raise _UnusualError
            is_raw_data = kind == "tensor" and number == _RAW_DATA
            raw_data_count += is_raw_data
            is_external |= kind == "tensor" and number in (_EXTERNAL_DATA, _DATA_LOCATION) and value > 0
            if length >= _LEAST_MOVED and (is_raw_data or number in _CHILDREN[kind]):
                if is_raw_data:
                    replacement = self._moved(length)
                else:
                    replacement = _field(number, self.message(_CHILDREN[kind][number], after, depth + 1))
                pieces += [self._bytes(kept_from, start), replacement]
                kept_from = after
            self._position = self._stream.seek(after)
        if kind == "tensor" and pieces:
            if is_external or raw_data_count > 1:
                raise _UnusualError
            return b"".join([*pieces, self._bytes(kept_from, end), _encoded(_DATA_LOCATION << 3), b"\1"])
        return b"".join([*pieces, self._bytes(kept_from, end)])

    def _moved(self, length: int) -> bytes:
        """Moves the bytes from here on, and returns the entries that say where they went."""
        place = sum(self.parts[-1][1:]) if self.parts else 0
        place += -place % ALIGNMENT
        self.parts.append((self._position, length, place))
        entries = {"location": INLINE, "offset": str(place), "length": str(length)}
        return b"".join(
            _field(_EXTERNAL_DATA, _field(1, key.encode()) + _field(2, text.encode()))
            for key, text in entries.items()
        )

    def _bytes(self, start: int, end: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(end - start)

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            if not (byte := self._stream.read(1)):
                break
            self._position += 1
            number |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return number
        raise _UnusualError


def _field(number: int, payload: bytes) -> bytes:
    return _encoded(number << 3 | _LENGTH) + _encoded(len(payload)) + payload


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
