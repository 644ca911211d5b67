"""The steps of the importer loop that the PyTorch and pnnx readers share."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Importer, SomeNode
from mir.importing.node import Output

from .builder import TorchBuilder
from .complexes import Complex
from .values import free_name


class TorchImporter(Importer[TorchBuilder, SomeNode]):
    """A result is a Value, a Complex, or a Python constant."""

    declarations_bind = True

    def results_of(self, node: SomeNode) -> list[Any]:
        results = super().results_of(node)
        for result, output in zip(results, node.outputs):
            if output and isinstance(result, Complex):
                dtype = output.declared.dtype
                part = None if dtype is None else np.finfo(dtype).dtype
                self._check_declaration(result.real, output.declared._replace(dtype=part))
        return results

    def malformed(self, error: Exception) -> MirError:
        """PyTorch's functions take so many forms that one which trips a rule is no sign of damage."""
        return UnsupportedError(f"these arguments are not supported ({type(error).__name__}: {error})")

    def named(self, result: Value, output: Output) -> Value:
        b = self.builder
        renamed = b.named(result, free_name(b.graph, output.name)) if output.name else result
        if result in b.numbers:
            b.numbers.add(renamed)
        return renamed
