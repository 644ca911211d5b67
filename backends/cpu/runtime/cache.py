"""Built libraries in the per-user cache.

Each is named by the digest of what it was built from and the digest of its own bytes, so damage shows
before anything is loaded.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mir.base import cache
from mir.base.errors import MirError

from .toolchain import Toolchain


def library_key(toolchain: Toolchain, sources: Sequence[str]) -> str:
    return _digest("\0".join([toolchain.fingerprint, *sources]).encode())


def cached_library(key: str) -> ctypes.CDLL | None:
    """The library, if it is there and intact."""
    if (folder := cache.folder()) is None:
        return None
    for entry in [folder / name for name in os.listdir(folder) if name.startswith(f"{key}-")]:
        with suppress(OSError):  # another process may evict it at any moment
            if entry.name == _entry_name(key, entry):
                os.utime(entry)
                return ctypes.CDLL(str(entry))
            entry.unlink()
    return None


def load_library(toolchain: Toolchain, sources: Sequence[str]) -> ctypes.CDLL:
    """The library built from these sources, from the cache if it can be."""
    if (library := cached_library(key := library_key(toolchain, sources))) is not None:
        return library
    folder = cache.folder()
    try:
        with tempfile.TemporaryDirectory(prefix="build-", dir=folder, ignore_cleanup_errors=True) as work:
            built = Path(work, f"{key}.so")
            toolchain.build(sources, built)
            library = ctypes.CDLL(str(built))
            if folder:
                built.replace(folder / _entry_name(key, built))
                cache.trim(folder)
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
