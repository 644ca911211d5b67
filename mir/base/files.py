"""Writing files so that a failure leaves the old ones whole."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mir.base.errors import MirError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise MirError(f"expected a path, but got a {type(path).__name__}.")
    return Path(path)


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """A scratch path of the same name. On success it, and every file written beside it, moves into place.

    As with a plain write, a symbolic link is followed and an existing file keeps its permissions.
    """
    try:
        with ExitStack() as folders:
            scratch = _folder_beside(_destination(path), folders)
            yield scratch / path.name
            # The main file goes last, since it is the one that refers to the others.
            written = sorted(scratch.iterdir(), key=lambda file: file.name == path.name)
            _swap_in([_stage(file, _destination(path.parent / file.name), folders) for file in written])
    except OSError as error:
        raise MirError(f"cannot write {path}: {error.strerror or error}.") from error


def _destination(path: Path) -> Path:
    destination = Path(os.path.realpath(path))
    if os.path.lexists(destination):
        if not destination.is_file():
            raise OSError(f"{destination} is not a regular file")
        if not os.access(destination, os.W_OK):
            raise OSError(errno.EACCES, f"{destination} is read-only")
    return destination


def _folder_beside(destination: Path, folders: ExitStack) -> Path:
    """On the same file system, so that a move from it is atomic and needs no room."""
    return Path(folders.enter_context(tempfile.TemporaryDirectory(prefix=".mir-", dir=destination.parent)))


def _stage(file: Path, destination: Path, folders: ExitStack) -> tuple[Path, Path]:
    staged = Path(shutil.move(file, _folder_beside(destination, folders) / "new"))
    with staged.open("rb+") as stream:
        os.fsync(stream.fileno())
    if destination.exists():
        shutil.copymode(destination, staged)
    return staged, destination


def _swap_in(moves: list[tuple[Path, Path]]) -> None:
    """All or none: an old graph beside new weights would load, and compute nonsense."""
    try:
        for number, (staged, destination) in enumerate(moves, 1):
            if number < len(moves) and destination.exists():
                destination.replace(staged.with_name("old"))
            staged.replace(destination)
    except BaseException:
        if moves[-1][0].exists():  # The main file is still the old one.
            for staged, destination in moves[:-1]:
                if staged.with_name("old").exists():
                    staged.with_name("old").replace(destination)
                elif not staged.exists():
                    destination.unlink()
        raise
