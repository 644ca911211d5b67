"""The `.pt2` file: a zip of JSON and raw tensors. The pickles that it also holds are never opened."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path

from mir.base.errors import MirError
from mir.core.weights import MissingArray

from .program import STRIDED_LAYOUT, Json, Program, Weight, dtype_of
from .zips import TensorZip

_HOW_TO_EXPORT = (
    "In the code that defines the model, load it, then run "
    "`torch.export.save(torch.export.export(model.eval(), example_inputs), 'model.pt2')`."
)
_CHECKPOINT = (
    f"this is a PyTorch checkpoint: a pickle, which holds no graph and is not safe to open. {_HOW_TO_EXPORT}"
)


def read_archive(path: Path) -> Program:
    if path.suffix.lower() != ".pt2" and not zipfile.is_zipfile(path):
        raise MirError(_CHECKPOINT)
    archive = TensorZip(path)
    root, name = _find_model(archive)
    model = _read_json(archive, f"{root}models/{name}.json")
    weights = {}
    for kind in ("weights", "constants"):
        folder = f"{root}data/{kind}/"
        if f"{folder}{name}.pt" in archive.sizes:
            raise MirError(
                "this archive keeps its weights as a pickle. Save it again with PyTorch 2.9 or later."
            )
        for key, entry in _read_json(archive, f"{folder}{name}_{kind}_config.json")["config"].items():
            if entry["tensor_meta"] is not None:
                weights[key] = _weight(archive, folder, key, entry)
    return Program(model, weights)


def _find_model(archive: TensorZip) -> tuple[str, str]:
    """The top folder, which is named after the file as it was saved, and the model in it."""
    members = {Path(member).name: member for member in archive.sizes}
    if "archive_format" not in members:
        if "serialized_exported_program.json" in members:
            raise MirError("this archive is in an older format. Save it again with PyTorch 2.9 or later.")
        if "constants.pkl" in members:
            raise MirError(
                "this is a TorchScript file, which mir does not read. Convert it with `pnnx`, or export the "
                f"model. {_HOW_TO_EXPORT}"
            )
        raise MirError(_CHECKPOINT if "data.pkl" in members else f"this zip holds no model. {_HOW_TO_EXPORT}")
    root = members["archive_format"].removesuffix("archive_format")
    if f"{root}byteorder" in archive.sizes and archive.read(f"{root}byteorder") != b"little":
        raise MirError("its tensors are big-endian. Export the model on a little-endian machine.")
    models = [
        Path(each).stem
        for each in archive.sizes
        if each.startswith(f"{root}models/") and each.endswith(".json")
    ]
    if not models:
        raise MirError(
            f"this archive holds no exported program; a compiled one cannot be read. {_HOW_TO_EXPORT}"
        )
    if len(models) > 1:
        raise MirError(
            f"this archive holds several programs ({', '.join(models)}). Save the one you want alone."
        )
    return root, models[0]


def _read_json(archive: TensorZip, member: str) -> Json:
    try:
        content: Json = json.loads(archive.read(member))
    except ValueError as error:
        raise MirError(f"'{member}' in the archive is not JSON ({error}). Export the model again.") from None
    return content


def _weight(archive: TensorZip, folder: str, key: str, entry: Json) -> Weight:
    meta, member = entry["tensor_meta"], folder + entry["path_name"]
    dtype = dtype_of(meta["dtype"])
    shape, strides = (tuple(size["as_int"] for size in meta[field]) for field in ("sizes", "strides"))
    if entry["use_pickle"] or meta["layout"] != STRIDED_LAYOUT:
        reason = (
            f"'{key}' is no plain tensor, so it was pickled, and mir opens no pickle. Export plain tensors."
        )
        return Weight(MissingArray(dtype, shape, reason), key)
    if archive.size_of(member) == 0 and 0 not in shape:
        return Weight(MissingArray(dtype, shape, without_data(key)), key)
    view = (dtype, shape, strides, meta["storage_offset"]["as_int"])
    return Weight(archive.tensor(member, *view), member, view)


def without_data(key: str) -> str:
    return f"'{key}' was a fake or meta tensor, which has no values. Export the model with its weights."
