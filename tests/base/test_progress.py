import io
import sys
import threading

from mir.base import progress as module
from mir.base.progress import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal
        self.shows_count = threading.Event()

    def write(self, text):
        if "1,000 of 2,000" in text:
            self.shows_count.set()
        return super().write(text)


def screen_as_stderr(monkeypatch, is_terminal, quiet_seconds):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(module, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    return screen


def test_long_work_is_shown_on_a_terminal(monkeypatch):
    screen = screen_as_stderr(monkeypatch, True, 0)
    with progress("Reading [red]\x1b]0;.onnx"), progress("Running", 2000) as task:
        task.done = 1000
        assert screen.shows_count.wait(60)
    assert r"Reading [red]\u001b]0;.onnx" in screen.getvalue()


def test_quick_work_shows_nothing(monkeypatch):
    screen = screen_as_stderr(monkeypatch, True, 60)
    with progress("Running"):
        pass
    assert screen.getvalue() == ""


def test_nothing_is_painted_into_a_pipe(monkeypatch):
    screen, threads = screen_as_stderr(monkeypatch, False, 0), set(threading.enumerate())
    with progress("Running"):
        assert set(threading.enumerate()) <= threads
    assert screen.getvalue() == ""
