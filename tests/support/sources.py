"""The project's own source files, and where each is installed."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
FOLDERS = {"mir": "mir", "backends": "mir/backends", "dot": "mir/dot"}


def installed_files():
    """The path of each module and data file in the checkout, keyed by its path once installed."""
    return {
        f"{target}/{path.relative_to(PROJECT / folder).as_posix()}": path
        for folder, target in FOLDERS.items()
        for path in sorted((PROJECT / folder).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
