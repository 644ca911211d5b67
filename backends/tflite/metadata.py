"""What a file holds beside its operators, as text in a graph's metadata."""

from __future__ import annotations

import base64
import io
import json
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from mir.base.errors import MirError
from mir.graph.graph import Graph

from .file import Model, numbers, text
from .schema import BUFFER_LOCATION

_BINARY, _FILE = "tflite.base64:", "tflite.file.base64:"
"""The start of the key of a binary entry, and of a file such as a list of labels."""
_SIGNATURE = "tflite.signature"
_DIM_NAMES = "mir.input_dim_names"
OTHER_SIGNATURES = "tflite.other_signatures"
DEFAULT_SIGNATURE = "serving_default"
# These count the tensors, operators or bytes of one file, and would be wrong in any other.
_OF_ONE_FILE = (
    BUFFER_LOCATION,
    _DIM_NAMES,
    "COMPRESSION_METADATA",
    "debug_metadata",
    "model_control_dependencies",
    "OfflineMemoryAllocation",
)
_LARGEST_FILES = 2**26


class OtherSignatures(str):
    """The keys of the signatures that were not loaded. Until it is saved as text, it can load them."""

    load: Callable[[], list[Graph]]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def other_signatures(metadata: Mapping[str, str]) -> list[Graph]:
    others = metadata.get(OTHER_SIGNATURES)
    if others is not None and not isinstance(others, OtherSignatures):
        warnings.warn(
            f"the model's source also had the signatures {others}. To keep them, convert from that file.",
            stacklevel=1,
        )
    return others.load() if isinstance(others, OtherSignatures) else []


def metadata_of(model: Model, key: str | None, names: list[str]) -> dict[str, str]:
    """`key` names the signature, by default the first. `names` are those of its tensors in the graph."""
    found = {}
    for name, data in model.metadata().items():
        if name not in _OF_ONE_FILE:
            is_text = b"\0" not in data and data.decode(errors="replace").encode() == data
            found[name if is_text else _BINARY + name] = (
                data if is_text else base64.b64encode(data)
            ).decode()
    if signature := next((each for each in model.signatures if key in (None, text(each.signatureKey))), None):
        table = model.subgraph(signature.subgraphIndex)
        ends = set(numbers(table.inputs) + numbers(table.outputs))
        entries = [
            each
            for each in (*(signature.inputs or ()), *(signature.outputs or ()))
            if each.tensorIndex in ends
        ]
        aliases = {
            names[each.tensorIndex]: text(each.name)
            for each in entries
            if names[each.tensorIndex] != text(each.name)
        }
        if aliases or text(signature.signatureKey) != DEFAULT_SIGNATURE:
            found[_SIGNATURE] = json.dumps({"key": text(signature.signatureKey), "names": aliases})
    return found | _files_of(model)


def _files_of(model: Model) -> dict[str, str]:
    """TFLite's metadata tools append a zip archive to the flatbuffer."""
    try:
        with zipfile.ZipFile(io.BytesIO(model.appended_zip(_LARGEST_FILES))) as archive:
            members = archive.infolist()
            if sum(each.file_size for each in members) > _LARGEST_FILES:
                return {}
            return {_FILE + each.filename: base64.b64encode(archive.read(each)).decode() for each in members}
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError):
        return {}


def signature_of(metadata: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Its key, and its names for the tensors that do not go by their own."""
    try:
        stored = json.loads(metadata.get(_SIGNATURE, "{}"))
        return str(stored.get("key", DEFAULT_SIGNATURE)), {
            k: str(v) for k, v in stored.get("names", {}).items()
        }
    except (ValueError, AttributeError):
        raise MirError(f"the metadata '{_SIGNATURE}' is damaged. Delete it from graph.metadata.") from None


def dim_names_entry(graph: Graph) -> dict[str, bytes]:
    """A shape signature cannot say that two free dims are equal, so where some are, this entry names them."""
    names = {x.name: [getattr(dim, "name", None) for dim in x.shape or ()] for x in graph.inputs}
    given = [name for each in names.values() for name in each if name is not None]
    return {_DIM_NAMES: json.dumps(names).encode()} if len(set(given)) < len(given) else {}


def dim_names(model: Model, input_name: str) -> dict[int, str]:
    """Those of an input of the first subgraph, by axis."""
    names = json.loads(model.metadata().get(_DIM_NAMES, "{}")).get(input_name, ())
    return {axis: name for axis, name in enumerate(names) if isinstance(name, str)}


def entries_of(metadata: Mapping[str, str]) -> dict[str, bytes]:
    return {
        key.removeprefix(_BINARY): _decoded(key, value) if key.startswith(_BINARY) else value.encode()
        for key, value in metadata.items()
        if key not in (_SIGNATURE, OTHER_SIGNATURES) and not key.startswith(_FILE)
    }


def append_files(metadata: Mapping[str, str], path: Path) -> None:
    if files := {key: value for key, value in metadata.items() if key.startswith(_FILE)}:
        with zipfile.ZipFile(path, "a") as archive:
            for key, value in files.items():
                archive.writestr(zipfile.ZipInfo(key.removeprefix(_FILE)), _decoded(key, value))


def _decoded(key: str, value: str) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        raise MirError(f"the metadata '{key}' is not base64. Delete it from graph.metadata.") from None
