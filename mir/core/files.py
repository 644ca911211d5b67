"""Writing files so that a failure leaves the old ones whole."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mir.core.errors import MirError


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """A scratch path of the same name. On success it, and every file written beside it, moves into place."""
    try:
        with tempfile.TemporaryDirectory(prefix=".mir-", dir=path.parent) as folder:
            yield Path(folder, path.name)
            # The main file goes last, since it is the one that refers to the others.
            written = sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name)
            for file in written:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            for file in written:
                file.replace(path.parent / file.name)
    except OSError as error:
        raise MirError(f"cannot write {path}: {error.strerror or error}.") from error
