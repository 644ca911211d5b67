"""The per-user cache of built libraries.

An entry is one file, named by the digest of what it was built from and the digest of its own
bytes. It appears by an atomic rename and never changes, so processes need no locks, and damage
shows before anything is loaded.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mir.base.errors import MirError

from .toolchain import Toolchain

SIZE_LIMIT = 256 << 20
_ABANDONED_SECONDS = 24 * 3600


def load_library(toolchain: Toolchain, sources: Sequence[str]) -> ctypes.CDLL:
    """The library built from these sources, from the cache if it is there and intact."""
    key = _digest("\0".join([toolchain.fingerprint, *sources]).encode())
    folder = _folder()
    for entry in folder.glob(f"{key}-*.so") if folder else ():
        with suppress(OSError):  # another process may evict it at any moment
            if entry.name == _entry_name(key, entry):
                os.utime(entry)
                return ctypes.CDLL(str(entry))
            entry.unlink()

    try:
        with tempfile.TemporaryDirectory(prefix="build-", dir=folder) as work:
            built = Path(work, f"{key}.so")
            toolchain.build(sources, built)
            library = ctypes.CDLL(str(built))
            if folder:
                built.replace(folder / _entry_name(key, built))
                _trim(folder)
    except OSError as error:
        raise MirError(
            f"Could not build and load the compiled model: {error}. "
            "Set MIR_CACHE_DIR to a folder that has room and allows running programs."
        ) from error
    return library


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _entry_name(key: str, library: Path) -> str:
    return f"{key}-{_digest(library.read_bytes())}.so"


def _folder() -> Path | None:
    """None if there is no folder that this user owns and can write; builds are then not kept."""
    try:
        root = os.environ.get("MIR_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mir")
        folder = Path(root).expanduser().absolute() / "cpu"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if folder.stat().st_uid == os.geteuid() and os.access(folder, os.W_OK) else None
    except (OSError, RuntimeError):
        return None


def _trim(folder: Path) -> None:
    """Removes the entries used longest ago, down to the limit, and the leavings of killed builds."""
    entries = []
    for path in [*folder.glob("*-*.so"), *folder.glob("build-*")]:
        with suppress(OSError):
            status = path.stat()
            if path.suffix == ".so":
                entries.append((status.st_mtime, status.st_size, path))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > SIZE_LIMIT:
            path.unlink(missing_ok=True)
