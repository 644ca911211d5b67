"""Weights kept in files beside the model. They are mapped when first read, and never copied."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import numpy as np

from mir.base.errors import MirError, located
from mir.core.types import Array
from mir.graph.read_options import check_model_file


class AbsentFileError(MirError):
    """The model can still be inspected."""


class ExternalData:
    """The files that a model may read: those in its folder, and below."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._files: dict[str, tuple[int, Callable[[], Array]]] = {}

    def region(self, location: str, offset: int, length: int) -> Callable[[], Array]:
        """A function that gives those bytes of a file."""
        if location not in self._files:
            path = self._find(location)
            status = path.stat()
            self._files[location] = status.st_size, functools.cache(functools.partial(_map, path, status))
        size, mapping = self._files[location]
        if offset + length > size:
            with located(f"its data file '{location}'"):
                check_model_file(self._find(location))
            raise MirError(
                f"its data ends at byte {offset + length} of '{location}', which has only {size}. "
                "Download or copy that file again."
            )
        return lambda: mapping()[offset : offset + length] if length else np.empty(0, np.uint8)

    def _find(self, location: str) -> Path:
        outside = MirError(
            f"its data file '{location}' lies outside the model's folder. "
            "Save the model again with the data beside it."
        )
        spelled = PureWindowsPath(location)  # reads both kinds of separator
        relative = Path(os.path.normpath(spelled.as_posix()))
        if spelled.anchor or "\0" in location or relative.parts[:1] in ((), ("..",)):
            raise outside
        if self._model is None:
            raise AbsentFileError(f"the weights are in '{location}'. Load the model by its path to use them.")
        path = Path(os.path.realpath(self._model.parent / relative))
        if not path.exists():
            raise AbsentFileError(
                f"the weights file '{self._model.parent / relative}' is absent. Put it there to run it."
            )
        # A download cache links the model and its data into one store, so that folder counts too.
        if not (
            path.is_relative_to(self._model.parent.resolve()) or path.parent == self._model.resolve().parent
        ):
            raise outside
        if not path.is_file():
            raise MirError(f"its data file '{location}' is not a plain file. Copy the weights there.")
        return path


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _map(path: Path, when_loaded: os.stat_result) -> Array:
    try:
        if _version(path.stat()) != _version(when_loaded):
            raise MirError(
                f"the weights file '{path}' has changed since the model was loaded. Load it again."
            )
        return np.asarray(np.memmap(path, np.uint8, "r"))
    except (OSError, ValueError) as error:
        raise MirError(f"cannot read the weights file '{path}' ({error}). Put it back.") from error
