"""Laying out DOT with the Graphviz inside pygraphviz's wheel.

It runs in a process of its own, since a layout can be stopped in no other way.
"""

from __future__ import annotations

import re
import subprocess
import sys

from mir.base.errors import MirError

_PROGRAM = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


class LayoutError(MirError):
    """Graphviz failed, or ran out of time."""


def render(source: str, format: str, seconds: float) -> bytes:
    command = [sys.executable, "-P", "-c", _PROGRAM, format]
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(f"Graphviz did not finish in {seconds:g} s") from None
    if done.returncode or not done.stdout:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise LayoutError(f"Graphviz failed ({lines[-1] if lines else f'status {done.returncode}'})")
    if format == "svg":
        # Titles hold only our identifiers, which a browser would show as tooltips.
        return re.sub(rb"<title>[^<]*</title>\n|<!--.*?-->\n", b"", done.stdout, flags=re.DOTALL)
    return done.stdout
