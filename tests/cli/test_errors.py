"""Bad input and usage get one message and status 2, and a model's names cannot act on the terminal."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import mir
from mir.cli import main

from .support import invoke, refuse, succeed


@pytest.mark.parametrize("command", main.list_commands(None))
def test_every_command_has_help_and_takes_shapes(command):
    assert command in succeed("--help")
    assert "--shape" in succeed(command, "--help").partition("Reading the model:")[2]


@pytest.mark.parametrize("command", ["info", "show", "run --random", "dot -o out.svg", "convert -o out.mir"])
@pytest.mark.parametrize(
    ("name", "kept", "cause"),
    [
        ("missing.onnx", None, "no such file"),
        ("empty.onnx", 0, "is empty"),
        ("cut.onnx", 5000, "cut.onnx"),
        ("model.xyz", 5000, "does not know this kind of file"),
    ],
)
def test_bad_model_files(command, name, kept, cause):
    if kept is not None:
        Path(name).write_bytes(Path("digits.onnx").read_bytes()[:kept])
    message = refuse(*command.split(), name)
    assert name in message and cause in message
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("frobnicate", "No such command"),
        ("info", "Missing argument"),
        ("info digits.onnx --shape 1,1,8,8", "names no input"),
        ("info digits.onnx --shape image=1,?,8,8", "'?' is not a size"),
        ("info digits.onnx --shape image=None,1,None,8", "a name of its own"),
        ("info digits.onnx --shape image=-1,1,8,8", "-1 is not a size"),
        ("info digits.onnx --shape image=1,1,8,8 --shape image=2,1,8,8", "two shapes"),
        ("info digits.onnx --shape x=1,1,8,8", "the inputs are: image"),
        ("run digits.onnx", "--random"),
        ("run digits.onnx --input x=image.npy", "which are: image"),
        ("run digits.onnx --input image=absent.npy", "cannot read absent.npy"),
        ("run digits.onnx --input image=digits.onnx", "mir reads inputs from"),
        ("run digits.onnx --input image.npy --input image=image.npy", "twice"),
        ("run digits.onnx --input image=narrow.npy", "(1, 1, 8, 7)"),
        ("run digits.onnx --inputs misnamed.npz", "'image'"),
        ("run digits.onnx --random --backend gpu", "cpu, interpreter"),
        ("run digits.onnx --random -o out.txt", ".npz"),
        ("run digits.onnx --random -o absent/out.npz", "cannot write"),
        ("run digits.onnx --random --crop nan", "not a number"),
        ("compare digits.onnx digits.onnx --tolerance nan", "not a number"),
        ("dot digits.onnx -o digits.onnx", ".svg"),
        ("convert digits.onnx -o out.xyz", ".onnx"),
        ("convert unread.onnx -o out", "out: mir cannot write"),
        ("convert digits.onnx -o out.mir --opset 17", "--opset is for"),
        ("convert digits.onnx -o out.mir --passes polish", "polish"),
    ],
)
def test_bad_usage(arguments, cause):
    np.save("narrow.npy", np.zeros((1, 1, 8, 7), np.float32))
    np.savez("misnamed.npz", x=np.load("image.npy"), y=np.load("image.npy"))
    assert cause in refuse(*arguments.split())


def test_a_fault_in_mir_is_not_taken_for_a_difference(monkeypatch):
    monkeypatch.setattr(mir, "load", lambda *_, **__: 1 / 0)
    result = invoke("info", "digits.onnx")
    assert result.exit_code == 2
    assert "mir itself failed (ZeroDivisionError" in result.stderr
    assert isinstance(invoke("--traceback", "info", "digits.onnx").exception, ZeroDivisionError)


@pytest.mark.parametrize("command", ["info", "info --json", "show", "run --random", "run"])
def test_control_characters_in_names_are_escaped(command):
    model = onnx.load("digits.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = "before\x1b]0;title\x07\r\u202eafter"
    onnx.save(model, "odd.onnx")
    printed = invoke(*command.split(), "odd.onnx").output
    assert "before" in printed and "after" in printed
    assert printed.replace("\n", "").isprintable()


def test_names_that_the_terminal_cannot_encode_are_escaped():
    Path("digits.onnx").rename("цифры.onnx")
    result = CliRunner(charset="cp1252").invoke(main, ["info", "цифры.onnx"])
    assert result.exit_code == 0 and result.stdout.startswith("\\u0446")


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        command = [sys.executable, "-m", "mir", "show", "digits.onnx"]
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")
