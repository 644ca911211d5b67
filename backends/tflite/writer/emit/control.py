"""Branches, loops and states."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.types import BOOL, is_float
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.passes.constants import computed
from mir.symbolic.dim import symbol

from ..kernels import FLOAT32, INT32, INT64
from ..model import Subgraph, Tensor
from ..ranges import LARGEST_SIZE
from .base import Emitter
from .tensors import SubgraphBuilder, constant


class ControlEmitter(Emitter):
    _initializer: SubgraphBuilder | None = None

    def _crossing(self, value: Value) -> Tensor:
        """A new tensor in the dtype in which a value passes between subgraphs, whatever its range."""
        return self.result(value, INT64 if value.dtype == INT64 else None)

    def _passed(self, value: Value) -> Tensor:
        return self.read(value, self._crossing(value).dtype)

    def _inner(self, name: str, inputs: Sequence[Tensor]) -> ControlEmitter:
        inner = type(self)(name, self.target)
        inner.b.subgraph.inputs = [Tensor(x.dtype, x.shape, x.quantization) for x in inputs]
        return inner

    def visit_If(self, op: ops.If) -> list[Tensor]:
        branches = (op.then_branch, op.else_branch)
        used = [n for n in range(len(op.captured)) if any(each.inputs[n].use_count for each in branches)]
        arguments = [self._passed(op.captured[n]) for n in used]

        def subgraph(branch: Graph, name: str) -> Subgraph:
            inner = self._inner(branch.name or name, arguments)
            inner.emit_ops(
                branch, dict(zip((branch.inputs[n] for n in used), inner.b.subgraph.inputs, strict=True))
            )
            return inner.finish([inner._passed(output) for output in branch.outputs])

        results = [self._crossing(result) for result in op.outputs]
        self.b.add_all(
            "IF",
            [self.read(op.condition), *arguments],
            results,
            then_subgraph_index=subgraph(op.then_branch, "then"),
            else_subgraph_index=subgraph(op.else_branch, "else"),
        )
        return results

    def visit_Loop(self, op: ops.Loop) -> list[Tensor]:
        """WHILE carries the iteration, the trip count, the condition, the op's values, and its stacks."""
        body, count = op.body, op.carried_count
        is_counted = _is_true(op.condition) and (
            _is_true(body.outputs[0]) or body.outputs[0] is body.inputs[1]
        )
        limit = self._trip_count(op.trip_count)
        used = [n for n in range(2, len(op.inputs)) if n < 2 + count or body.inputs[n].use_count]
        stacks = [self._empty_stack(result, limit if is_counted else None) for result in op.outputs[count:]]
        condition = self.b.reshaped(self.read(op.condition), (), None)
        arguments = [constant(0), limit, condition, *(self._passed(op.inputs[n]) for n in used), *stacks]
        types = [*arguments[:3], *(self._crossing(body.inputs[n]) for n in used), *stacks]

        test = self._inner(f"{body.name or 'loop'}/condition", types)
        iteration, trips, goes_on = test.b.subgraph.inputs[:3]
        is_early = test.b.add("LESS", [iteration, trips], Tensor(BOOL, ()))
        verdict = is_early if is_counted else test.b.add_like("LOGICAL_AND", [is_early, goes_on])

        inner = self._inner(body.name or "loop", types)
        iteration, trips, goes_on, *rest = inner.b.subgraph.inputs
        given = dict(zip((body.inputs[n] for n in (0, 1, *used)), (iteration, goes_on, *rest), strict=False))
        inner.emit_ops(body, given)
        rows = zip(rest[len(used) :], body.outputs[1 + count :], strict=True)
        following = [
            inner.b.add_like("ADD", [iteration, constant(1)]),
            trips,
            goes_on if is_counted else inner.b.reshaped(inner.read(body.outputs[0]), (), None),
            *map(inner._passed, body.outputs[1 : 1 + count]),
            *rest[count : len(used)],
            *(inner._stacked(stack, row, iteration if is_counted else None) for stack, row in rows),
        ]

        results = [Tensor(x.dtype, x.shape, x.quantization) for x in types]
        places = [*range(3, 3 + count), *range(3 + len(used), len(results))]
        for place, value in zip(places, op.outputs, strict=True):
            results[place] = self._crossing(value)
        graphs = {
            "cond_subgraph_index": test.finish([verdict]),
            "body_subgraph_index": inner.finish(following),
        }
        self.b.add_all("WHILE", arguments, results, **graphs)
        return [results[place] for place in places]

    def _trip_count(self, count: Value) -> Tensor:
        """As an int32 scalar. No loop that ends runs longer than that counts."""
        x, reach = self.read(count), self.target.ranges.of(count)
        if x.data is not None:
            return constant(min(max(int(reach.low), 0), LARGEST_SIZE))
        if not reach.fits_int32:
            x = self.b.add_like("MINIMUM", [x, constant(LARGEST_SIZE, INT64)])
        if reach.low < 0:
            x = self.b.add_like("MAXIMUM", [x, constant(0, x.known_dtype)])
        return self.b.reshaped(self.b.converted(x, INT32), (), None)

    def _empty_stack(self, result: Value, length: Tensor | None) -> Tensor:
        """Room for `length` rows, or no rows yet where the loop may end early."""
        stack, row = self._crossing(result), result.dims[1:]
        if length is None:
            stack.shape = (symbol("rows", minimum=0), *row)
            shape = self.b.sizes((0, *row))
        elif length.data is not None:
            stack.shape = (int(np.asarray(length.data)), *row)
            shape = self.b.sizes(stack.shape)
        else:
            parts = [self.b.reshaped(length, (1,), None), *([self.b.sizes(row)] if row else [])]
            shape = self.b.add_like("CONCATENATION", parts, (result.rank,))
        return self.b.add("FILL", [shape, constant(0, stack.known_dtype, stack.quantization)], stack)

    def _stacked(self, stack: Tensor, value: Value, place: Tensor | None) -> Tensor:
        row = self.b.reshaped(self._passed(value), (1, *value.dims), stack.quantization)
        if place is None:
            return self.b.add_like("CONCATENATION", [stack, row])
        start = self.b.add_like("MUL", [place, constant([1] + [0] * value.rank)], (value.rank + 1,))
        return self.b.add_like("DYNAMIC_UPDATE_SLICE", [stack, row, start])

    # A state is a resource variable, which a subgraph of its own sets before the first step.

    def visit_ReadState(self, op: ops.ReadState) -> Tensor:
        if (initial := computed(op.initial)) is None:
            raise UnsupportedError(
                "a variable's size cannot depend on the inputs; fix their sizes with --shape"
            )
        if self._initializer is None:
            self._initializer = SubgraphBuilder("initialize")
            self.b.add_all("CALL_ONCE", [], [], init_subgraph_index=self._initializer.subgraph)
        state = self._variable(op.output)
        first = constant(initial, state.known_dtype, state.quantization)
        self._initializer.add_all("ASSIGN_VARIABLE", [_handle(self._initializer, op.state), first], [])
        return self.b.add("READ_VARIABLE", [_handle(self.b, op.state)], state)

    def visit_WriteState(self, op: ops.WriteState) -> Tensor:
        x = self.read(op.x, self._variable(op.x).dtype)
        self.b.add_all("ASSIGN_VARIABLE", [_handle(self.b, op.state), x], [])
        return x

    @staticmethod
    def _variable(value: Value) -> Tensor:
        dtype = value.known_dtype
        return Tensor(
            FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype, value.dims, value.quantization
        )


def _handle(builder: SubgraphBuilder, name: str) -> Tensor:
    if ("VAR_HANDLE", name) not in builder.made:
        handle = Tensor(None, (), name=f"{name}/handle")
        builder.made["VAR_HANDLE", name] = builder.add(
            "VAR_HANDLE", [], handle, container="", shared_name=name
        )
    found: Tensor = builder.made["VAR_HANDLE", name]
    return found


def _is_true(flag: Value) -> bool:
    return flag.constant is not None and bool(flag.constant.all())
