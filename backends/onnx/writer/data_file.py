"""The file of external data, and keeping it paired with its own model."""

from __future__ import annotations

import hashlib
import mmap
from pathlib import Path

import onnx

from mir.base.errors import MirError

from ..external import DATA_MAGIC, DIGEST_KEY

_PAGE_BYTES = 4096


class DataFile:
    """Tensors lie on page boundaries, so that they can be mapped. The first page holds their digest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._digest = hashlib.sha256()

    def move_out(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """Append a tensor's bytes, and give a tensor that refers to them."""
        data = tensor.raw_data
        self._digest.update(data)
        with self._path.open("ab") as stream:
            stream.write(bytes(-stream.tell() % _PAGE_BYTES if stream.tell() else _PAGE_BYTES))
            place = {"location": self._path.name, "offset": stream.tell(), "length": stream.write(data)}
        return onnx.TensorProto(
            name=tensor.name,
            data_type=tensor.data_type,
            dims=tensor.dims,
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[
                onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()
            ],
        )

    def seal(self, model: onnx.ModelProto) -> None:
        """Put one digest in both files, by which mir notices the data of another model."""
        if self._path.exists():
            with self._path.open("r+b") as stream:
                stream.write(DATA_MAGIC + self._digest.hexdigest().encode())
            model.metadata_props.add(key=DIGEST_KEY, value=self._digest.hexdigest())


def check_companion(data: Path, model: Path) -> None:
    """Refuse to write a data file that another model reads, or over one that is not this model's."""
    location = onnx.StringStringEntryProto(key="location", value=data.name).SerializeToString()
    for other in sorted(data.parent.iterdir()):
        is_link_to_model = (
            other.is_symlink() and not model.is_symlink() and other.resolve() == model.resolve()
        )
        if other not in (model, data) and not is_link_to_model and _is_model_with(other, location):
            raise MirError(f"{other} reads its weights from {data.name} too. Choose another name or folder.")
    if data.exists() and not _is_model_with(model, location):
        with data.open("rb") as stream:
            if stream.read(len(DATA_MAGIC)) != DATA_MAGIC:
                raise MirError(f"its weights would replace {data}. Remove that file, or choose another name.")


def _is_model_with(path: Path, text: bytes) -> bool:
    """Whatever its suffix: a model starts with the tag of its IR version."""
    try:
        if not path.is_file() or not 0 < path.stat().st_size <= onnx.checker.MAXIMUM_PROTOBUF:
            return False
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content[0] == 8 and content.find(text) >= 0
    except PermissionError:
        return False
