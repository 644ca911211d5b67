"""The entry points. They import the onnx package only when they need it: a cached start does not."""

from __future__ import annotations

import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mir import ops
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.importing.cached import cached_import

from .external import ExternalData
from .file.inline_weights import split_model

if TYPE_CHECKING:
    import onnx

    from mir.graph.builder import Builder

REGISTERED_OPS: set[str] = set()
"""Those that a user has supplied. The cache cannot tell when their code changes."""


def read(source: Path | onnx.ModelProto, options: ReadOptions) -> Graph:
    def run(model: bytes | onnx.ModelProto, files: ExternalData) -> Graph:
        from .model_import import import_model

        return import_model(model, files, options)

    if not isinstance(source, Path):
        return run(source, ExternalData(None))
    skeleton, weights = split_model(source)
    files = ExternalData(source, weights)
    if REGISTERED_OPS:
        return run(skeleton, files)
    identity = hashlib.sha256(skeleton).digest() + _onnx_version()
    return cached_import(identity, files, options, lambda: run(skeleton, files))


def _onnx_version() -> bytes:
    """Ops that are defined by a function take its body from the onnx package, so that counts too."""
    spec = importlib.util.find_spec("onnx")
    assert spec is not None and spec.origin is not None
    return repr(sorted(path.name for path in Path(spec.origin).parents[1].glob("onnx[-_]*"))).encode()


def lower(builder: Builder, op: ops.Foreign, operands: Sequence[Value]) -> Sequence[Value]:
    """Lower a Foreign op whose operands are now Constants."""
    from . import model_import

    return model_import.lower(builder, op, operands)


def supported_ops() -> list[str]:
    from . import model_import

    return model_import.supported_ops()
