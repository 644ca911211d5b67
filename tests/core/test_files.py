import errno

import pytest

import mir
from mir.core.files import atomic_output


def test_a_failed_write_leaves_the_old_files_and_nothing_else(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")

    def write_until_the_disk_is_full():
        with atomic_output(path) as scratch:
            scratch.write_text("half")
            scratch.with_suffix(".data").write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(mir.MirError, match="No space left"):
        write_until_the_disk_is_full()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.onnx", "old")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", None, "no such file"),
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
        ("m.tflite", b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web page"),
        ("m.h5", b"data", "does not know this kind"),
    ],
)
def test_what_is_no_model_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(mir.MirError, match=f"{name}.*{message}"):
        mir.load(tmp_path / name)
