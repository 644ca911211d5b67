"""Applies rules until none fires."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable

from mir.base.errors import MirError, UnknownTypeError, located
from mir.core.operation import Operation
from mir.graph.folded_sizes import record_input_shapes
from mir.graph.graph import Graph
from mir.rewrite.report import Refusal, Report
from mir.rewrite.rewriter import Declined, Rewriter
from mir.rewrite.rule import Rule, RuleIndex

Observer = Callable[[Rule, Operation], object]

_BASE_LIMIT = 1000
_LIMIT_PER_OP = 20
_REMEMBERED_FIRINGS = 64


def apply_rules(
    graph: Graph, rules: Iterable[Rule], *, on_rewrite: Observer | None = None, limit: int | None = None
) -> Report:
    """Rewrite `graph` and its subgraphs in place, until no rule fires.

    `on_rewrite(rule, root)` is called after each rewrite, when the graph is whole again.
    `limit` caps the number of rewrites; by default it grows with the graph.
    """
    if limit is None:
        limit = _BASE_LIMIT + _LIMIT_PER_OP * sum(1 for _ in graph.walk())
    return _Driver(graph, RuleIndex(rules), on_rewrite, limit).run()


class _Driver:
    def __init__(self, graph: Graph, index: RuleIndex, on_rewrite: Observer | None, limit: int) -> None:
        self._graph = graph
        self._has_recorded_shapes = False
        self._index = index
        self._on_rewrite = on_rewrite
        self._limit = limit
        self._report = Report()
        self._count = 0
        self._latest: deque[str] = deque(maxlen=_REMEMBERED_FIRINGS)

    def run(self) -> Report:
        # A rule may look farther than the neighbours that the worklist revisits,
        # so only a sweep in which nothing fires shows that the work is done.
        count = None
        while count != self._count:
            count = self._count
            self._report.declined.clear()
            self._sweep(self._graph)
        return self._report

    def _sweep(self, graph: Graph) -> None:
        stack = list(reversed(graph.operations))
        waiting = set(stack)
        while stack:
            op = stack.pop()
            waiting.remove(op)
            if op.graph is not graph:
                continue
            for subgraph in op.subgraphs.values():
                self._sweep(subgraph)
            if touched := self._try_rules(graph, op):
                again = {each for each in touched if each not in waiting}
                again |= {user for each in again for user in _few_users(each) if user not in waiting}
                stack += sorted(again, key=lambda each: -each._position)
                waiting |= again

    def _try_rules(self, graph: Graph, op: Operation) -> list[Operation]:
        for rule in self._index.rules_for(op):
            rewriter = Rewriter(graph, op)
            try:
                rule.match_and_rewrite(op, rewriter)
            except (Declined, UnknownTypeError) as reason:
                if rewriter.changed:
                    raise MirError(f"rule '{rule}' gave up at {op.label} half way: {reason}") from reason
                self._report.declined.append(Refusal(str(rule), op.label, str(reason)))
            except MirError:
                with located(f"rule '{rule}' at {op.label}"):
                    rewriter._finish()
                    raise
            touched = rewriter._finish()
            if rewriter.changed:
                if rewriter.relies_on_sizes and not self._has_recorded_shapes:
                    record_input_shapes(self._graph)
                    self._has_recorded_shapes = True
                self._record(rule, op)
                return touched if op.graph is None else [*touched, op]
        return []

    def _record(self, rule: Rule, op: Operation) -> None:
        self._count += 1
        self._report.fired[str(rule)] += 1
        self._latest.append(str(rule))
        if self._on_rewrite is not None:
            self._on_rewrite(rule, op)
        if self._count > self._limit:
            names = ", ".join(f"'{name}'" for name, _ in Counter(self._latest).most_common())
            raise MirError(
                f"the rules did not settle within {self._limit} rewrites. Still firing, last at {op.label}: "
                f"{names}. Make sure that no rule matches its own result or undoes another."
            )


def _few_users(op: Operation) -> list[Operation]:
    """Those of widely used values are left to the next sweep, which keeps each step's cost bounded."""
    return [user for result in op.outputs if result.use_count <= 8 for user, _ in result.uses]
