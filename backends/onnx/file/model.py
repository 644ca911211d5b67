"""The bytes of a file as a ModelProto."""

from __future__ import annotations

import onnx
from google.protobuf.message import DecodeError

from mir.base.errors import MirError


def parse_model(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        raise MirError(
            "this is no ONNX model, or it is cut short, damaged or nested too deep. "
            "Export or download it again."
        ) from None
