import os
import pickle
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import mir
from mir import demo
from mir.base import registry
from mir.runtime.array_files import write_arrays
from tests.support.checks import assert_close

FEEDS = {"image": np.load(demo.SAMPLES)["images"][:1]}
SUFFIXES = [name for name in registry.names("readers") if name.startswith(".")]
WRITES = [(suffix, {}) for suffix in registry.names("writers")] + [(".onnx", {"external_data": True})]
SEVERAL_FILES = [(".c", {}), (".onnx", {"external_data": True})]


@pytest.fixture(scope="module")
def graph():
    return mir.load(demo.MODEL, shapes={"image": (1, 1, 8, 8)})


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def old_files(folder, suffix):
    for name in (f"model{suffix}", "model.onnx.data", "model.h"):
        (folder / name).write_text("old")
    return contents(folder)


@contextmanager
def full_disk():
    """Writes fail after 1,000 bytes of a file, in child processes too."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        # A module that is first imported here would leave its bytecode cut short.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("suffix", "options"), WRITES)
def test_a_full_disk_leaves_the_old_files_and_nothing_else(graph, tmp_path, suffix, options):
    before = old_files(tmp_path, suffix)
    with pytest.raises(mir.MirError, match=f"model{suffix}: .*File too large"), full_disk():
        mir.save(graph, tmp_path / f"model{suffix}", **options)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_old_results(tmp_path):
    before = old_files(tmp_path, ".npz")
    with pytest.raises(mir.MirError, match="File too large"), full_disk():
        write_arrays(tmp_path / "model.npz", {"y": np.zeros(1000)})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("had_files", [True, False])
@pytest.mark.parametrize(("suffix", "options"), SEVERAL_FILES)
def test_an_interrupt_between_two_files_changes_neither(
    graph, tmp_path, monkeypatch, suffix, options, had_files
):
    before = old_files(tmp_path, suffix) if had_files else {}
    path, replace = tmp_path / f"model{suffix}", os.replace

    def replace_until_the_main_file(source, destination):
        if Path(destination) == path:
            raise KeyboardInterrupt
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_until_the_main_file)
    with pytest.raises(KeyboardInterrupt):
        mir.save(graph, path, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("suffix", "options"), [(".mir", {}), (".onnx", {}), SEVERAL_FILES[1]])
def test_a_model_can_be_saved_over_the_file_that_it_is_read_from(graph, tmp_path, suffix, options):
    path, expected = tmp_path / f"model{suffix}", mir.run(graph, FEEDS)
    mir.save(graph, path, **options)
    before = contents(tmp_path)
    with pytest.raises(mir.MirError), full_disk():
        mir.save(mir.load(path), path, **options)
    assert contents(tmp_path) == before

    loaded = mir.load(path)
    mir.save(mir.optimize(loaded), path, **options)
    for each in (loaded, mir.load(path)):
        assert_close(mir.run(each, FEEDS), expected)


@pytest.mark.parametrize(("suffix", "options"), [(".mir", {}), SEVERAL_FILES[1]])
def test_a_pickle_does_not_need_the_files(graph, tmp_path, suffix, options):
    (folder := tmp_path / "model").mkdir()
    mir.save(graph, folder / f"model{suffix}", **options)
    pickled = pickle.dumps(mir.load(folder / f"model{suffix}"))
    shutil.rmtree(folder)
    assert_close(mir.run(pickle.loads(pickled), FEEDS), mir.run(graph, FEEDS))


def test_a_link_is_followed_and_permissions_are_kept(graph, tmp_path):
    (target := tmp_path / "target.mir").touch(0o600)
    (link := tmp_path / "link.mir").symlink_to(target)
    mir.save(graph, link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert str(mir.load(target)) == str(graph)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n"
WEB_PAGE = b"\xef\xbb\xbf\n\n<!DOCTYPE html><html>"
NO_MODELS = [(b"", "empty"), (LFS_POINTER, "Git LFS"), (WEB_PAGE, "web page")]


@pytest.mark.parametrize(("content", "message"), [(None, "no such file"), *NO_MODELS])
def test_what_is_no_model_is_named(tmp_path, content, message):
    for suffix in SUFFIXES:
        if content is not None:
            (tmp_path / f"m{suffix}").write_bytes(content)
        with pytest.raises(mir.MirError, match=f"m{suffix}.*{message}"):
            mir.load(tmp_path / f"m{suffix}")


def test_an_unknown_suffix_is_named(tmp_path):
    (tmp_path / "m.h5").write_text("data")
    with pytest.raises(mir.MirError, match="m.h5.*does not know this kind"):
        mir.load(tmp_path / "m.h5")
