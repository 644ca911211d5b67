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

from ..kernels import FLOAT32, INT32, INT64, carrier
from ..model import Operator, Subgraph, Tensor
from ..ranges import LARGEST_SIZE, Range
from .base import Emitter
from .conditions import separable_condition
from .tensors import SubgraphBuilder, constant

_ROWS = symbol("rows")


class ControlEmitter(Emitter):
    def _boundary_tensor(self, value: Value) -> Tensor:
        """A new tensor in the dtype in which a value passes between subgraphs, whatever its range."""
        return self.result(value, INT64 if value.dtype == INT64 else None)

    def _passed(self, value: Value) -> Tensor:
        return self.read(value, self._boundary_tensor(value).dtype)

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
                branch.operations,
                dict(zip((branch.inputs[n] for n in used), inner.b.subgraph.inputs, strict=True)),
            )
            return inner.finish([inner._passed(output) for output in branch.outputs])

        results = [self._boundary_tensor(result) for result in op.outputs]
        self.b.add_all(
            "IF",
            [self._flag(op.condition), *arguments],
            results,
            then_subgraph_index=subgraph(op.then_branch, "then"),
            else_subgraph_index=subgraph(op.else_branch, "else"),
        )
        return results

    def _flag(self, value: Value) -> Tensor:
        """IF and WHILE take one element of any shape."""
        flag = self.read(value)
        return reshape.source if (reshape := flag.made_by("RESHAPE")) else flag

    def visit_Loop(self, op: ops.Loop) -> list[Tensor]:
        """WHILE carries the Loop's operands that it needs, a stack for each collected value, and a limit."""
        body, count, b = op.body, op.carried_count, self.b
        self.target.ranges.assume(body.inputs[0], Range(0, LARGEST_SIZE))
        is_counted = _is_true(op.condition) and (
            _is_true(body.outputs[0]) or body.outputs[0] is body.inputs[1]
        )
        own_condition = None if is_counted or body.inputs[1].use_count else separable_condition(op)
        limit = self._trip_count(op.trip_count)
        is_limited = is_counted or limit.data is None or np.asarray(limit.data) < LARGEST_SIZE
        given = {
            n: self._passed(op.inputs[n])
            for n in range(2, len(op.inputs))
            if n < 2 + count or body.inputs[n].use_count
        }
        if is_limited or body.inputs[0].use_count:
            given[0] = constant(0)
        if not (is_counted or own_condition):
            given[1] = b.reshaped(self.read(op.condition), (), None)
        # LiteRT checks that a row fits into its stack even if the body never runs.
        may_be_empty = self.target.ranges.of(op.trip_count).low < 1
        room = self._at_least_one(limit) if may_be_empty else limit
        stacks = [self._empty_stack(result, room if is_counted else None) for result in op.outputs[count:]]
        rest = [*stacks, *[limit] * bool(is_limited)]
        types = [self._boundary_tensor(body.inputs[n]) if n >= 2 else x for n, x in given.items()] + rest

        test = self._inner(f"{body.name or 'loop'}/condition", types)
        carried = dict(zip(given, test.b.subgraph.inputs, strict=False))
        flags = [carried[1]] if 1 in carried else []
        if own_condition is not None:
            test.emit_ops(
                own_condition.operations, {value: carried[n] for value, n in own_condition.leaves.items()}
            )
            flags.append(test._flag(body.outputs[0]))
        if is_limited:
            flags.append(test.b.add("LESS", [carried[0], test.b.subgraph.inputs[-1]], Tensor(BOOL, ())))
        verdict = test.b.add_like("LOGICAL_AND", flags) if flags[1:] else flags[0]

        inner = self._inner(body.name or "loop", types)
        carried = dict(zip(given, inner.b.subgraph.inputs, strict=False))
        inner.emit_ops(
            body.operations,
            {body.inputs[1]: constant(True, BOOL)} | {body.inputs[n]: x for n, x in carried.items()},
        )
        following = carried | {n + 2: inner._passed(y) for n, y in enumerate(body.outputs[1 : 1 + count])}
        if 0 in carried:
            following[0] = inner.b.add_like("ADD", [carried[0], constant(1)])
        if 1 in carried:
            following[1] = inner.b.reshaped(inner.read(body.outputs[0]), (), None)
        others = inner.b.subgraph.inputs[len(given) :]
        for place, row in enumerate(body.outputs[1 + count :]):
            others[place] = inner._stacked(others[place], row, carried[0] if is_counted else None)

        results = [Tensor(x.dtype, x.shape, x.quantization) for x in types]
        results[:count] = map(self._boundary_tensor, op.outputs[:count])
        graphs = {
            "cond_subgraph_index": test.finish([verdict]),
            "body_subgraph_index": inner.finish([*following.values(), *others]),
        }
        b.add_all("WHILE", [*given.values(), *rest], results, **graphs)
        collected = []
        for stack, value in zip(results[len(given) :], op.outputs[count:], strict=False):
            if not is_counted:
                stack = self._rows(stack, 1, constant(-1), value)
            elif may_be_empty:
                stack = self._rows(stack, 0, limit, value)
            else:
                stack.shape = value.dims
            collected.append(self._narrowed(stack, value))
        return results[:count] + collected

    def _at_least_one(self, count: Tensor) -> Tensor:
        if count.data is not None:
            return constant(np.maximum(np.asarray(count.data), 1))
        return self.b.add_like("MAXIMUM", [count, constant(1)])

    def _joined(self, first: Tensor, rest: Tensor) -> Tensor:
        """A vector of sizes, from a scalar and a vector."""
        if first.data is not None and rest.data is not None:
            return constant(np.append(np.asarray(first.data), np.asarray(rest.data)))
        first = self.b.reshaped(first, (1,), None)
        return (
            self.b.add_like("CONCATENATION", [first, rest], (1 + rest.shape[0],)) if rest.shape[0] else first
        )

    def _rows(self, stack: Tensor, start: int, count: Tensor, result: Value) -> Tensor:
        """A count of -1 takes all that follow."""
        rest = result.rank - 1
        bounds = constant([start] + [0] * rest), self._joined(count, constant([-1] * rest))
        return self.b.add_like("SLICE", [stack, *bounds], result.dims)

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
        """Room for `length` rows. If the loop may end early, one spare row: WHILE takes no empty tensor."""
        dtype, row = (
            carrier("DYNAMIC_UPDATE_SLICE", self._boundary_tensor(result).known_dtype),
            result.dims[1:],
        )
        rows = _ROWS if length is None or length.data is None else int(np.asarray(length.data))
        shape = self._joined(length or constant(1), self.b.sizes(row))
        return self.b.add("FILL", [shape, constant(0, dtype)], Tensor(dtype, (rows, *row)))

    def _stacked(self, stack: Tensor, value: Value, place: Tensor | None) -> Tensor:
        row = self.b.reshaped(
            self.b.converted(self._passed(value), stack.known_dtype), (1, *value.dims), None
        )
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
        initializer, state = self.target.initializer, self._variable(op.output)
        if "CALL_ONCE" not in (each.name for each in self.b.subgraph.operators[:1]):
            self.b.subgraph.operators.insert(
                0, Operator("CALL_ONCE", [], [], {"init_subgraph_index": initializer.subgraph})
            )
        if ("VAR_HANDLE", op.state) not in initializer.made:  # Signatures share their variables.
            first = constant(initial, state.known_dtype, state.quantization)
            initializer.add_all("ASSIGN_VARIABLE", [_handle(initializer, op.state), first], [])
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
