"""Weights kept in files beside the model. Each weight is a view of its mapped file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import numpy as np

from mir.base.errors import MirError, located
from mir.base.mapping import MappedFile, map_file
from mir.core.types import Array
from mir.graph.read_options import check_model_file

DATA_MAGIC = b"mir weights "
"""How a data file of mir's starts. The digest of its tensors follows."""
DIGEST_KEY = "mir.external_data_digest"
"""Under which the model's metadata repeats that digest."""
INLINE = "\0inline"
"""The location of the weights that `split_model` took out of the model's own file. No file has this name."""


class AbsentFileError(MirError):
    """The model can still be inspected."""


class ExternalData:
    """The files that a model may read: those in its folder, and below."""

    def __init__(self, model: Path | None, inline: MappedFile | None = None) -> None:
        self.digest: str | None = None
        """What the model's metadata says that its data file holds."""
        self._model = model
        self._files: dict[str, MappedFile | None] = {} if inline is None else {INLINE: inline}
        self._asked: dict[str, None] = dict.fromkeys(self._files)

    def file(self, name: str) -> MappedFile | None:
        """None if it is empty."""
        if name not in self._files:
            self._files[name] = map_file(path) if (path := self._find(name)).stat().st_size else None
        return self._files[name]

    def names(self) -> list[str]:
        """The locations that the model has named, even of absent files."""
        return list(self._asked)

    def region(self, location: str, offset: int, length: int) -> Callable[[], Array]:
        """A function that gives those bytes of a file."""
        self._asked[location] = None
        file = self.file(location)
        if file and location != INLINE:
            self._check_digest(file, location)
        if offset + length > (size := len(file or b"")):
            with located(f"its data file '{location}'"):
                check_model_file(self._find(location))
            raise MirError(
                f"its data ends at byte {offset + length} of '{location}', which has only {size}. "
                "Download or copy that file again."
            )
        return lambda: np.frombuffer(file.view() if file else b"", np.uint8, length, offset)

    def _check_digest(self, file: MappedFile, location: str) -> None:
        if self.digest is not None and file[: len(DATA_MAGIC)] == DATA_MAGIC:
            expected = DATA_MAGIC + self.digest.encode()
            if file[: len(expected)] != expected:
                raise MirError(
                    f"{self._find(location)} holds the weights of another model. Put this model's own there."
                )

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
