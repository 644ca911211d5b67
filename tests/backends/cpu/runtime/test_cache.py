import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mir
from mir.backends.cpu.runtime import cache
from mir.backends.cpu.runtime.toolchain import Toolchain, find_toolchain

from ..support import Cases


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MIR_CACHE_DIR", str(tmp_path / "my caché"))
    return tmp_path / "my caché" / "cpu"


def load(number):
    library = cache.load_library(find_toolchain(), [f"int answer = {number};"])
    return ctypes.c_int.in_dll(library, "answer").value


def test_a_second_load_needs_no_build(folder, monkeypatch):
    assert load(1) == 1
    monkeypatch.setattr(Toolchain, "build", None)
    assert load(1) == 1
    assert folder.stat().st_mode & 0o077 == 0


def test_the_source_and_the_flags_are_in_the_key(folder, monkeypatch):
    assert (load(1), load(2)) == (1, 2)
    monkeypatch.setenv("MIR_CFLAGS", "-DMIR_PORTABLE")
    load(1)
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"x" * 9])
def test_a_damaged_entry_is_built_again(folder, damage):
    load(3)
    (entry,) = folder.iterdir()
    damaged = damage(entry.read_bytes())
    entry.unlink()  # this process has the file mapped
    entry.write_bytes(damaged)
    assert load(3) == 3
    assert [each.read_bytes() == damaged for each in folder.iterdir()] == [False]


def test_racing_builds_all_succeed(folder):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load, [4] * 4)) == [4] * 4
    assert {entry.suffix for entry in folder.iterdir()} == {".so"}


def test_the_entry_used_longest_ago_goes_first(folder, monkeypatch):
    load(5)
    (used,) = folder.iterdir()
    load(6)
    (unused,) = set(folder.iterdir()) - {used}
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    load(5)
    monkeypatch.setattr("mir.base.cache.size_limit", lambda: used.stat().st_size * 5 // 2)
    load(7)
    assert (used.exists(), unused.exists(), len(list(folder.iterdir()))) == (True, False, 2)


def test_it_works_without_a_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MIR_CACHE_DIR", str(tmp_path / "file"))
    assert load(8) == 8


def test_without_a_compiler_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    c = Cases()
    c.check(c.Neg(c.data([1])))
    with pytest.raises(mir.MirError, match=r"apt install gcc.*mir-nn\[compiler\]"):
        mir.compile(c.graph)
    np.testing.assert_array_equal(*mir.run(c.graph, c.feeds()).values(), [-1])


@pytest.mark.parametrize(("flags", "cause"), [("-fno-such-flag", "no-such-flag"), ("-O2 '", "MIR_CFLAGS")])
def test_bad_flags_are_reported(monkeypatch, flags, cause):
    monkeypatch.setenv("MIR_CFLAGS", flags)
    with pytest.raises(mir.MirError, match=cause):
        find_toolchain()
