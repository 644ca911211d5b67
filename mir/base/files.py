"""Writing files so that a failure leaves the old ones whole."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mir.base.errors import MirError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise MirError(f"expected a path, but got a {type(path).__name__}.")
    return Path(path)


def check_companion(companion: Path, main: Path) -> None:
    """A file that goes with the output may be replaced only together with an earlier output."""
    if companion.exists() and not main.exists():
        raise MirError(f"writing it would replace {companion}. Remove that file, or choose another name.")


@contextmanager
def atomic_output(path: Path, check: Callable[[Path, Path], None] = check_companion) -> Iterator[Path]:
    """A scratch path of the same name. On success it, and every file written beside it, moves into place.

    `check(companion, path)` may refuse each of those others. An existing file keeps its permissions.
    A symbolic link is followed for a single file. For several it is replaced, or it would part them.
    """
    try:
        with ExitStack() as folders:
            scratch = _folder_beside(_destination(path), folders)
            yield scratch / path.name
            companions = sorted(file for file in scratch.iterdir() if file.name != path.name)
            for file in companions:
                check(path.with_name(file.name), path)
            moves = []
            for file in (*companions, scratch / path.name):
                followed = _destination(place := path.with_name(file.name))
                moves.append(_stage(file, place if companions else followed, folders))
            _swap_in(moves)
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
    """All or none. The main file, which is the last, is absent meanwhile: even after a kill, an old graph
    must not lie beside new weights, where it would load and compute nonsense."""
    if len(moves) == 1:
        moves[0][0].replace(moves[0][1])
        return
    try:
        for staged, destination in reversed(moves):
            if os.path.lexists(destination):
                destination.replace(staged.with_name("old"))
        for staged, destination in moves:
            staged.replace(destination)
    except BaseException:
        if moves[-1][0].exists():  # The new main file is not in place yet.
            for staged, destination in moves:
                if os.path.lexists(staged.with_name("old")):
                    staged.with_name("old").replace(destination)
                elif not staged.exists():
                    destination.unlink()
        raise
