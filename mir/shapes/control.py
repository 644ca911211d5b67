"""Control flow. Each subgraph is inferred again from the types of the op's operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mir import ops
from mir.base.errors import LimitError, MirError
from mir.base.limits import MAX_NESTING
from mir.core.types import BOOL, INT64, TensorType
from mir.shapes.container import common_type, is_empty_container
from mir.shapes.contents import symbols_of, without_elements
from mir.shapes.loops import body_results, iteration_count, subgraph_pass
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import FALSE, Condition, any_of, at_least, equal
from mir.symbolic.dim import Dim, Size

if TYPE_CHECKING:
    from mir.graph.graph import Graph


class ControlRules(ShapeRules):
    def visit_If(self, op: ops.If) -> Types:
        self._check_nesting(op)
        flag = self.scalar(op.condition)
        captured = [value.type for value in op.captured]
        results: list[list[TensorType]] = []
        failures: list[MirError] = []
        for name, skipping_value in (("then_branch", 0), ("else_branch", 1)):
            is_skipped = None if flag is None else equal(flag, skipping_value)
            branch, failure = self._retyped(op.subgraphs[name], captured)
            op.adopt(name, branch)
            if is_skipped is not None and self.holds(is_skipped):
                continue
            if failure is None:
                results.append([output.type for output in branch.outputs])
                self._lift_constraints(branch, is_skipped)
            elif is_skipped is not None and self.holds(is_skipped) is False:
                raise failure
            else:
                failures.append(failure)
                if is_skipped is not None:
                    self.require(is_skipped, str(failure))
        if not results:
            raise failures[0]
        return [self._merged(a, b, flag) for a, b in zip(results[0], results[-1], strict=True)]

    def _merged(self, a: TensorType, b: TensorType, flag: Size | None) -> TensorType:
        """The type of `a` if the flag is 1, else of `b`."""
        outer = self._outer_symbols()
        if a.same_knowledge(b) and symbols_of(a) <= outer:
            return a
        common = common_type(a, b)
        if common.containers or a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return common if symbols_of(common) <= outer else replace(common, shape=None)
        shape: list[Size] = []
        for x, y in zip(a.shape, b.shape, strict=True):
            if not (_uses_only(x, outer) and _uses_only(y, outer)):
                shape.append(self.fresh())
            elif self.holds(equal(x, y)):
                shape.append(x)
            else:
                shape.append(self.fresh() if flag is None else y + flag * (x - y))
        return replace(common, shape=tuple(shape))

    def visit_Loop(self, op: ops.Loop) -> Types:
        self._check_nesting(op)
        trips, goes_on = self.scalar(op.trip_count), self.scalar(op.condition)
        types = [value.type for value in op.arguments]
        # The body runs only while its condition is true.
        counters = [TensorType(INT64, ()), TensorType(BOOL, (), contents=(1,))]
        carried = self._carried_types(op, counters, types[: op.carried_count], types[op.carried_count :])
        if trips is not None and goes_on is not None:
            self._lift_constraints(op.body, any_of(at_least(0, trips), equal(goes_on, 0)))
        return self._loop_results(op, carried)

    def visit_Scan(self, op: ops.Scan) -> Types:
        self._check_nesting(op)
        end = op.carried_count + op.scanned_count
        slices, lengths = [], []
        for value in op.arguments[op.carried_count : end]:
            if value.shape is None:
                slices.append(without_elements(value.type))
            else:
                length, *dims = self.dims(value, least_rank=1)
                lengths.append(length)
                slices.append(self.moved(value, dims))
        count = self.same("the scanned lengths", *lengths) if lengths else None
        types = [value.type for value in op.arguments]
        carried = self._carried_types(op, [], types[: op.carried_count], slices + types[end:])
        if count is not None:
            self._lift_constraints(op.body, equal(count, 0))
        return self._loop_results(op, carried)

    def _carried_types(self, op: ops.Loop | ops.Scan, before: Types, initial: Types, after: Types) -> Types:
        """The fixed point of the carried types: widened until the body returns what it takes."""
        carried = [t if is_empty_container(t) else without_elements(t) for t in initial]
        number = 1
        while True:
            with subgraph_pass(number):
                body, _ = self._retyped(op.body, [*before, *carried, *after])
            returned = [output.type for output in body_results(op, body)]
            widened = [self._widened(body, *pair) for pair in zip(carried, returned, strict=False)]
            if all(map(TensorType.same_knowledge, widened, carried)):
                op.adopt("body", body)
                return carried
            carried, number = widened, number + 1

    def _widened(self, body: Graph, taken: TensorType, returned: TensorType) -> TensorType:
        outer, common = self._outer_symbols(), common_type(taken, returned)
        if common.containers or taken.shape is None or returned.shape is None:
            return common if symbols_of(common) <= outer else replace(common, shape=None)
        if len(taken.shape) != len(returned.shape):
            return common
        shape = [
            old if not _uses_only(old, outer) or body.constraint_set.prove(equal(old, new)) else self.fresh()
            for old, new in zip(taken.shape, returned.shape, strict=True)
        ]
        return replace(common, shape=tuple(shape))

    def _loop_results(self, op: ops.Loop | ops.Scan, carried: Types) -> Types:
        count = iteration_count(op)
        returned = [output.type for output in body_results(op, op.body)]
        stages = zip((value.type for value in op.arguments), carried, returned)
        results = [self._in_outer_symbols(self._type_after_loop(count, *types)) for types in stages]
        collected = returned[op.carried_count :]
        if any(type.shape is not None for type in collected):
            count = self.or_fresh(count)
        return results + [self._in_outer_symbols(type, count or 0) for type in collected]

    def _type_after_loop(
        self, count: Size | None, initial: TensorType, taken: TensorType, returned: TensorType
    ) -> TensorType:
        """A carried value's final type. A dim that grows by a constant each iteration gets a formula."""
        if count is None or taken.containers or not (initial.shape and taken.shape and returned.shape):
            return taken
        outer = self._outer_symbols()
        shape = (
            first + count * (new - old)
            if not _uses_only(old, outer) and _uses_only(new - old, outer)
            else old
            for first, old, new in zip(initial.shape, taken.shape, returned.shape, strict=True)
        )
        return replace(taken, shape=tuple(shape))

    def _in_outer_symbols(self, type: TensorType, *leading: Size) -> TensorType:
        if type.shape is None:
            return type if is_empty_container(type) else without_elements(type)
        outer = self._outer_symbols()
        dims = [dim if _uses_only(dim, outer) else self.fresh() for dim in type.shape]
        return replace(without_elements(type), shape=(*leading, *dims))

    def _retyped(self, subgraph: Graph, types: Sequence[TensorType]) -> tuple[Graph, MirError | None]:
        """A copy of the subgraph for these inputs, and the error if it cannot run on them.

        That is no error of the model as long as the subgraph is never entered.
        """
        target = self.graph.subgraph(subgraph.name)
        if all(_refines(new, old.type) for new, old in zip(types, subgraph.inputs, strict=True)):
            # A constraint outlives its op, which a rewrite may have removed.
            known = set().union(*map(symbols_of, types))
            for constraint in subgraph.constraints:
                if constraint.condition.symbols <= known:
                    target.constraint_set.add(constraint.condition, constraint.op)
        try:
            return subgraph.replay(target, types), None
        except LimitError:
            raise
        except MirError as error:
            failure = error
        unranked = [replace(without_elements(type), shape=None) for type in types]
        try:
            with subgraph_pass(2):
                return subgraph.replay(self.graph.subgraph(subgraph.name), unranked), failure
        except LimitError:
            raise
        except MirError:
            return subgraph.copy_inside(self.graph), failure

    def _lift_constraints(self, subgraph: Graph, is_skipped: Condition | None) -> None:
        """Copies a subgraph's constraints to this graph, where sizes alone decide whether it runs."""
        if is_skipped is None:
            return
        outer = self._outer_symbols()
        for constraint in subgraph.constraints:
            if constraint.condition.symbols <= outer:
                needed = any_of(is_skipped, constraint.condition)
                if needed != FALSE:
                    self.graph.constraint_set.add(needed, constraint.op)

    def _outer_symbols(self) -> set[str]:
        return set().union(*(symbols_of(value.type) for value in self.op.inputs))

    def _check_nesting(self, op: ops.ControlFlow) -> None:
        graphs = list(op.subgraphs.values())
        for _ in range(MAX_NESTING):
            graphs = [g for graph in graphs for each in graph.operations for g in each.subgraphs.values()]
        if graphs:
            op.reject(f"nests subgraphs more than {MAX_NESTING} deep.")


def _uses_only(size: Size, symbols: set[str]) -> bool:
    return not isinstance(size, Dim) or size.symbols <= symbols


def _refines(new: TensorType, old: TensorType) -> bool:
    pairs = ((new.contents, old.contents), (new.reals, old.reals), (new.span, old.span))
    return new == old and all(before in (None, now) for now, before in pairs)
