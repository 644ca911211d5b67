"""The core names no back end, each back end stands alone, and nothing heavy is imported early."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from tests.support.sources import installed_files

# pnnx files hold PyTorch's ops, and the two readers share one account of them.
BUILDS_ON = {("mir.backends.pnnx", "mir.backends.pytorch")}


def part_of(module):
    """The part of the design that a dotted name is in: "mir", "mir.dot" or a back end. None for a library."""
    match module.split("."):
        case ["mir", "backends", backend, *_]:
            return f"mir.backends.{backend}"
        case ["mir", "dot" | "backends" as folder, *_] | ["dot" | "backends" as folder, *_]:
            return f"mir.{folder}"
        case ["mir" | "tests" | "benchmarks" as top, *_]:
            return top
    return None


def imported_names(source, package):
    """Each dotted name that the source imports anywhere, with whether it is spelled relatively."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level > 0) for alias in node.names)


def wrong_imports(source, package):
    here = part_of(package)
    wrong = []
    for name, is_relative in imported_names(source, package):
        there = part_of(name)
        if there is None or here == there == "mir":
            continue
        # backends/ and dot/ are beside mir/ in the checkout, so mypy can follow only these spellings.
        allowed = (
            not is_relative
            if there == "mir"
            else is_relative and (here == there or (here, there) in BUILDS_ON)
        )
        if not allowed:
            wrong.append(name)
    return wrong


def test_imports_follow_the_design():
    faults = {
        name: wrong
        for name, path in installed_files().items()
        if name.endswith(".py")
        and (wrong := wrong_imports(path.read_bytes(), name.rpartition("/")[0].replace("/", ".")))
    }
    assert not faults


@pytest.mark.parametrize(
    ("package", "source"),
    [
        ("mir.passes", "def fold():\n    from mir.backends.interpreter import Interpreter"),
        ("mir.cli", "from .. import dot"),
        ("mir.backends.cpu", "from ..interpreter import Interpreter"),
        ("mir.backends.pytorch", "from ..pnnx import reader"),
        ("mir.backends.onnx", "import backends.onnx.reader"),
        ("mir.dot", "from ..core import Graph"),
    ],
)
def test_a_wrong_import_is_noticed(package, source):
    assert wrong_imports(source, package)


def libraries_loaded_by(code):
    report = (
        f"import sys; before = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", report], capture_output=True, text=True, check=True)
    top_names = {name.partition(".")[0] for name in done.stderr.split()}
    return {name for name in top_names - sys.stdlib_module_names if not name.startswith("_")}


def test_importing_mir_loads_numpy_and_little_else():
    assert libraries_loaded_by("import mir") <= {"mir", "numpy", "ml_dtypes"}


def test_the_help_loads_only_click_besides():
    code = "from mir.cli import main; main(['--help'], standalone_mode=False)"
    assert libraries_loaded_by(code) <= {"mir", "numpy", "ml_dtypes", "click"}
