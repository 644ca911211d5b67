"""Lists of names in text files: a classifier's labels, and the operators that a device allows."""

from __future__ import annotations

import re
from pathlib import Path

from mir.base.errors import MirError, reading, shortened
from mir.runtime.array_files import load_json


def read_labels(path: Path) -> list[str]:
    """One name a line; or JSON: a list, an object by index, or Hugging Face's config with its `id2label`."""
    if path.suffix.lower() != ".json":
        return [line.strip() for line in _read_text(path).rstrip().split("\n")]
    problem = "this is no JSON list of names, nor an object of them by index from 0."
    with reading(path, problem):
        names = load_json(path)
        if isinstance(names, dict):
            by_index = names.get("id2label", names)
            names = [by_index[str(index)] for index in range(len(by_index))]
        if not isinstance(names, list):
            raise MirError(problem)
        return [" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in names]


def read_op_types(path: Path) -> list[str]:
    """Names, apart by white space, commas or semicolons, or as a JSON list. A # starts a comment."""
    words: list[str] = re.findall(r"""[^\s,;"'\[\]]+""", re.sub("#.*", "", _read_text(path)))
    for word in words:
        # `// TANH` and `{"TANH": false}` must not allow TANH.
        if not (re.match(r"\w", word) and word.isprintable()):
            raise MirError(f"{path}: '{shortened(word)}' is no operator's name. Start a comment with #.")
    return words


def _read_text(path: Path) -> str:
    with reading(path, "this is not UTF-8 text. Save it as UTF-8."):
        return path.read_text(encoding="utf-8-sig")
