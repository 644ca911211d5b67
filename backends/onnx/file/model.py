"""The bytes of a file as a ModelProto."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from mir.base.errors import MirError


def parse_model(path: Path) -> onnx.ModelProto:
    """The model, without the weights that it keeps in other files."""
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise MirError("an ONNX file cannot be larger than 2 GB. Export it with external data.")
    try:
        return onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise MirError(
            "this is no ONNX model, or it is cut short, damaged or nested too deep. "
            "Export or download it again."
        ) from None
