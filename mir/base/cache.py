"""The per-user cache folder, and the Python data that is kept in it.

An entry is one file. It appears by an atomic rename and never changes, so processes need no locks.
Only this user can write to the folder, which is why its pickles and libraries may be trusted.
"""

from __future__ import annotations

import contextlib
import copyreg
import functools
import gc
import hashlib
import importlib
import io
import mmap
import os
import pickle
import shutil
import struct
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mir.base.errors import MirError
from mir.base.mapping import ALIGNMENT, MappedFile, mapping_of, release_pages

_DEFAULT_MEGABYTES = 4096
_MOST_ENTRIES = 4096
_ABANDONED_SECONDS = 24 * 3600
_FOOTER = struct.Struct("<Q32s")
"""Where the pickle starts, and the checksum of all that lies before the footer."""
_PAGE, _CHUNK = 4096, 1 << 18


def folder(*, create: bool = True) -> Path | None:
    """None if there is no folder that this user alone can use; nothing is kept then."""
    try:
        root = os.environ.get("MIR_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mir")
        path = Path(root).expanduser().absolute() / "cpu"
        if create:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if hasattr(os, "geteuid"):
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            if status.st_mode & 0o077:
                path.chmod(0o700)
        return path if os.access(path, os.W_OK) else None
    except (OSError, RuntimeError):
        return None


def size_limit() -> int:
    """In bytes."""
    given = os.environ.get("MIR_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not given.isdecimal():
        raise MirError(f"MIR_CACHE_MB must be a whole number of mebibytes, but it is '{given}'.")
    return int(given) << 20


def trim(path: Path) -> None:
    """Removes the entries used longest ago, down to the limit, and the leavings of killed builds."""
    entries = []
    for entry in os.scandir(path):
        with contextlib.suppress(OSError):
            status = entry.stat()
            if entry.name.endswith((".so", ".entry")):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif entry.name.startswith("build-") and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(entry.path)
    room = size_limit()
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True)):
        room -= size
        if room < 0 or count >= _MOST_ENTRIES:
            with contextlib.suppress(OSError):
                os.unlink(name)


def key_of(*parts: str | bytes) -> str:
    """The name of an entry that depends on these parts, on mir's own code, on Python and on numpy."""
    return hashlib.sha256(repr((_code_digest(), sys.version, np.__version__, parts)).encode()).hexdigest()


@functools.cache
def _code_digest() -> bytes:
    digest, package = hashlib.sha256(), os.path.dirname(os.path.dirname(__file__))
    backends = importlib.import_module("mir.backends").__path__[0]  # in a checkout they lie beside it
    for root in [package] if os.path.dirname(backends) == package else [package, backends]:
        for parent, folders, names in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith((".py", ".pyc", ".h", ".c"))):
                with open(os.path.join(parent, name), "rb", buffering=0) as file:
                    digest.update(name.encode() + file.read())
    return digest.digest()


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """For work that makes many objects and no garbage, where the collector takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def store(key: str, content: object, files: Sequence[MappedFile] = ()) -> bool:
    """Keeps a picklable object, and returns whether it could. Arrays in `files` are only referred to."""
    if (path := folder()) is None:
        return False
    try:
        with tempfile.TemporaryDirectory(prefix="build-", dir=path) as work:
            with open(Path(work, key), "x+b", opener=functools.partial(os.open, mode=0o600)) as out:
                _write(out, content, files)
            os.replace(Path(work, key), path / f"{key}.entry")
        trim(path)
    except (OSError, RecursionError, pickle.PicklingError):
        return False
    return True


def fetch(key: str, files: Sequence[MappedFile] = ()) -> Any | None:
    """What `store` kept, with its arrays mapped and read-only. None if it is absent or damaged."""
    if (path := folder(create=False)) is None:
        return None
    try:
        with open(entry := path / f"{key}.entry", "rb") as stream:
            end = stream.seek(-_FOOTER.size, os.SEEK_END)
            start, checksum = _FOOTER.unpack(stream.read())
            if end % _PAGE or checksum != _checksum(stream, start, end):
                return None
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            os.utime(entry)
            stream.seek(start)
            return _Unpickler(stream, [memoryview(mapped), *(file.view() for file in files)]).load()
    except OSError:  # another process may evict it at any moment
        return None


class _Memory(NamedTuple):
    """Stands for the entry itself, if 0, or else for one of the files."""

    number: int


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], memories: Sequence[memoryview]) -> None:
        super().__init__(stream)
        self._memories = memories

    def find_class(self, module: str, name: str) -> Any:
        is_memory = (module, name) == (__name__, _Memory.__name__)
        return self._memories.__getitem__ if is_memory else super().find_class(module, name)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """A dtype comes back as numpy's own instance, and not as a copy."""
        if isinstance(item, np.dtype) and item.isbuiltin:
            return np.dtype, (item.type,)
        return NotImplemented


def _write(out: IO[bytes], content: object, files: Sequence[MappedFile]) -> None:
    numbers, room = {id(file): number for number, file in enumerate(files, 1)}, size_limit()

    def reduce_array(array: NDArray[Any]) -> tuple[Any, ...]:
        if array.size and (file := mapping_of(array)) is not None and id(file) in numbers:
            place = _Memory(numbers[id(file)]), file.offset_of(array), array.strides
            return np.ndarray, (array.shape, array.dtype, *place)
        if out.tell() + array.nbytes > room:
            raise OSError("it is larger than the cache")
        out.write(bytes(-out.tell() % ALIGNMENT))
        offset = out.tell()
        out.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        release_pages(array)
        return np.ndarray, (array.shape, array.dtype, _Memory(0), offset)

    pickler = _Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {
        **copyreg.dispatch_table,
        np.ndarray: reduce_array,
        _Memory: lambda memory: (_Memory, tuple(memory)),
    }
    try:
        pickler.dump(content)
    except AttributeError as error:  # a local function
        raise pickle.PicklingError(error) from error
    start = out.tell()
    out.write(pickled.getbuffer())
    out.write(bytes(-out.tell() % _PAGE))
    out.write(_FOOTER.pack(start, _checksum(out, start, out.tell())))


def _checksum(stream: IO[bytes], start: int, end: int) -> bytes:
    """Finds damage at the speed of memory: of the arrays before `start`, only each page's sum is hashed."""
    digest = hashlib.sha256(str(start).encode())
    stream.seek(0)
    for words in _chunks(stream, min(start, end) // _PAGE * _PAGE):
        digest.update(words.reshape(-1, _PAGE // 8).sum(1).data)
    digest.update(stream.read(end - stream.tell()))
    return digest.digest()


def _chunks(stream: Any, size: int) -> Iterator[NDArray[np.uint64]]:
    words = np.zeros(_CHUNK // 8, np.uint64)
    for done in range(0, size, _CHUNK):
        stream.readinto(chunk := words[: (size - done) // 8])
        yield chunk
