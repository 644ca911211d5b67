"""The Interpreter visitor: every family's kernels, and the loop that runs a graph through them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from mir.base.errors import MirError
from mir.base.limits import MAX_TENSOR_BYTES
from mir.base.progress import Task
from mir.core.operation import Operation
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.executor import Hook

from .activation import ActivationKernels
from .container import ContainerKernels
from .convolution import ConvolutionKernels
from .elementwise import ElementwiseKernels
from .extension import ExtensionKernels
from .image import ImageKernels
from .indexing import IndexingKernels
from .integer import IntegerKernels, run_in_floats, takes
from .layout import LayoutKernels
from .linear import LinearKernels
from .normalization import NormalizationKernels
from .plan import Plan, plan_run
from .pooling import PoolingKernels
from .quantization import QuantizationKernels
from .recurrent import RecurrentKernels
from .reduction import ReductionKernels
from .signal import SignalKernels
from .source import SourceKernels
from .symbols import Symbols


class Interpreter(
    ActivationKernels,
    ContainerKernels,
    ConvolutionKernels,
    ElementwiseKernels,
    ExtensionKernels,
    ImageKernels,
    IndexingKernels,
    LayoutKernels,
    LinearKernels,
    NormalizationKernels,
    PoolingKernels,
    QuantizationKernels,
    RecurrentKernels,
    ReductionKernels,
    SignalKernels,
    SourceKernels,
):
    """`op.accept(Interpreter(), *arrays)` gives the op's result, or a tuple of several.

    No kernel writes to its operands. An instance serves one run.
    """

    def __init__(self, symbols: Symbols | None = None) -> None:
        self._symbols = symbols or Symbols()
        self._subgraph_plans: dict[Graph, Plan] = {}

    def apply(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        """The op's results, checked against their declared dtypes. Any failure names the op."""
        try:
            if op.computes_in_floats:
                result = run_in_floats(op, operands, self)
            else:
                result = op.accept(IntegerKernels() if takes(op) else self, *operands)
            results = result if isinstance(result, tuple) else (result,)
            return _checked(
                op, [np.asarray(each) if isinstance(each, np.generic) else each for each in results]
            )
        except MirError as error:
            message = str(error) if op.label in str(error) else f"{op.label}: {error}"
            raise MirError(message + _origin_note(op)) from error
        except Exception as error:
            cause = str(error).rstrip(". ") or type(error).__name__
            given = ", ".join(map(_describe, operands))
            raise MirError(f"{op.label} cannot run on ({given}): {cause}.{_origin_note(op)}") from error

    def execute(
        self,
        graph: Graph,
        plan: Plan,
        given: Mapping[Value, Any],
        hook: Hook | None = None,
        task: Task | None = None,
    ) -> dict[Value, Any]:
        """Run the plan from the given values. What is returned holds its targets."""
        outer, self._symbols = self._symbols, self._symbols.copy()
        try:
            self._symbols.enter(graph, given.items())
            values = dict(given)
            for op, last_uses in plan.steps:
                self._step(op, values, hook)
                if op.fresh_symbols:
                    self._symbols.bind(graph, ((value, values[value]) for value in op.outputs))
                for value in last_uses:
                    del values[value]
                if task is not None:
                    task.done += 1
            return values
        finally:
            self._symbols = outer

    def check_sizes(self, plan: Plan) -> None:
        """Refuse a result that is known to be too large before any time goes into the run."""
        if not self._symbols.is_checked:
            return
        makers: dict[TensorType, Operation] = {}
        for op, _ in plan.steps:
            for value in op.outputs:
                makers.setdefault(value.type, op)
        for type, op in makers.items():
            if type.shape is not None and type.dtype is not None:
                shape = [self._symbols.size_or_zero(size) for size in type.shape]
                if math.prod(shape) * type.dtype.itemsize > MAX_TENSOR_BYTES:
                    _refuse_size(op, shape)

    def run_subgraph(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        plan = self._subgraph_plans.get(graph) or plan_run(graph, graph.outputs)
        if graph.is_subgraph:  # the others are lowerings of Foreign ops, each used once
            self._subgraph_plans[graph] = plan
        values = self.execute(graph, plan, dict(zip(graph.inputs, arguments, strict=True)))
        return [values[output] for output in graph.outputs]

    def empty_stack(self, value: Value) -> Array:
        return np.empty((0, *map(self._symbols.size_or_zero, value.shape or ())), value.known_dtype)

    def _step(self, op: Operation, values: dict[Value, Any], hook: Hook | None) -> None:
        operands = [values[operand] for operand in op.inputs]
        results: Sequence[Any] = self.apply(op, operands)
        if hook is not None and (replacements := hook(op, operands, results)) is not None:
            results = _checked(op, list(replacements), "was given by the hook")
        for value, result in zip(op.outputs, results, strict=True):
            values.setdefault(value, result)  # a seed stays


def _checked(op: Operation, results: list[Any], verb: str = "gave") -> list[Any]:
    if op.outputs and len(results) != len(op.outputs):
        op.reject(f"{verb} {len(results)} results, but has {len(op.outputs)}.")
    for value, result in zip(op.outputs, results, strict=False):
        if isinstance(result, np.ndarray):
            if value.dtype is not None and result.dtype != value.dtype:
                op.reject(f"{verb} {_describe(result)} for a result of {value.type}.")
            if result.nbytes > MAX_TENSOR_BYTES:
                _refuse_size(op, result.shape)
    return results


def _refuse_size(op: Operation, shape: Sequence[int]) -> NoReturn:
    op.reject(
        f"has a result of shape {tuple(shape)}, and a tensor may take at most {MAX_TENSOR_BYTES >> 30} GiB. "
        "Check the sizes of the inputs and this op's parameters."
    )


def _describe(content: Any) -> str:
    if isinstance(content, np.ndarray):
        return f"{content.dtype.name}{list(content.shape)}"
    return "nothing" if content is None else "a sequence"


def _origin_note(op: Operation) -> str:
    origin = op.origin
    if origin is None or (origin.op_type == op.type_name and origin.name in ("", op.name)):
        return ""
    name = f" '{origin.name}'" if origin.name else ""
    return f" It comes from the model's {origin.op_type}{name}."
