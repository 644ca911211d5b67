"""The two texts of a pattern, checked when the pattern is made and not when it first fires."""

from __future__ import annotations

from typing import Any

from mir.base.errors import MirError
from mir.base.limits import MAX_PATTERN_OPERATIONS
from mir.rewrite.matching import WILDCARD, kind_name, names_in
from mir.symbolic.dim import Dim
from mir.text.statements import check_attribute_names, map_leaves
from mir.text.syntax import Body, Name, Statement, SyntaxReader


class _Text:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise MirError(f"it must be text, not a {type(text).__name__}.")
        reader = SyntaxReader(text, _refuse_reference)
        self._scanner = reader.scanner
        body = reader.read_statements()
        self.statements = body.statements
        self.returned = body.returned or (body.statements[-1].results if body.statements else [])
        if not self.returned:
            raise self._scanner.error("it returns nothing. End it with an op that has results, or `return`.")
        if len(self.statements) > MAX_PATTERN_OPERATIONS:
            raise self._scanner.error(f"a pattern may hold {MAX_PATTERN_OPERATIONS} ops.")
        for requirement in body.requirements:
            raise self._scanner.error("a pattern states its conditions in a guard.", requirement.offset)
        self.defined: dict[str, Statement] = {}
        for statement in self.statements:
            with self._scanner.at(statement.offset):
                _check_statement(statement)
            for name in statement.results:
                if name.text in self.defined:
                    raise self._error(name, "is defined twice.")
                if name.text != WILDCARD:
                    self.defined[name.text] = statement

    def _error(self, name: Name, problem: str) -> MirError:
        return self._scanner.error(f"{name} {problem}", name.offset)


class MatchText(_Text):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        for index, name in enumerate(self.returned):
            if name.text not in self.defined:
                raise self._error(name, "is returned, but no op of the match makes it.")
            if name.text in _texts(self.returned[:index]):
                raise self._error(name, "is returned twice.")
        operands = _texts([statement.operands for statement in self.statements])
        self.leaves = sorted(operands - self.defined.keys())
        """The operands that come from outside the match."""
        self.captured = self._captured_attributes(operands | self.defined.keys())
        self.plan = self._plan()
        """The statements in the order of the search: the root, then each next to an earlier one."""
        self.summary = "+".join(map(kind_name, self.statements))

    def _captured_attributes(self, values: set[str]) -> set[str]:
        names = []
        for statement in self.statements:
            if statement.clauses:
                raise self._scanner.error(
                    f"a match cannot test '{next(iter(statement.clauses))}'.", statement.offset
                )
            names += names_in(statement.attributes)
            for dim in (dim for type in statement.types or () for dim in type.shape or ()):
                if isinstance(dim, Dim):
                    if dim.name is None:
                        raise self._scanner.error(f"test {dim} in a guard.", statement.offset)
                    names.append(Name("%", dim.name, statement.offset))
        for name in names:
            if name.text in values:
                raise self._error(name, "stands for a value here and for an attribute or a dim there.")
        return _texts(names)

    def _plan(self) -> list[Statement]:
        *rest, root = self.statements
        plan, bound = [root], _texts([root.results, root.operands])
        while rest:
            # A value has one producer but may have many users, so producers go first.
            linked = [index for index, each in enumerate(rest) if bound & _texts(each.results)]
            linked = linked or [index for index, each in enumerate(rest) if bound & _texts(each.operands)]
            if not linked:
                raise self._scanner.error("this op shares no value with the last one's ops.", rest[0].offset)
            plan.append(rest.pop(linked[-1]))
            bound |= _texts([plan[-1].results, plan[-1].operands])
        return plan


class ReplacementText(_Text):
    def __init__(self, text: str, match: MatchText, *, is_computed: bool) -> None:
        super().__init__(text)
        if len(self.returned) != len(match.returned):
            raise self._scanner.error(
                f"it returns {len(self.returned)} values, but the match returns {len(match.returned)}."
            )
        # The matched ops go away, but for constants.
        gone = {name for name, statement in match.defined.items() if statement.operands} | _texts(
            match.returned
        )
        known = match.captured | {*match.leaves, *match.defined}
        made: set[str] = set()

        def check(names: list[Name], made: set[str]) -> None:
            for name in names:
                if name.text in gone - made:
                    raise self._error(name, "is made by a matched op, which is being replaced.")
                if name.text not in known | made and not is_computed:
                    raise self._error(name, "is neither captured by the match nor defined above.")

        for statement in self.statements:
            if statement.is_open:
                raise self._scanner.error("'...' belongs only in the match.", statement.offset)
            if statement.types is not None and not isinstance(statement.kind, str):
                raise self._scanner.error("leave the types out: they are inferred.", statement.offset)
            check(names_in(statement.operands), made)
            check(names_in(statement.attributes), set())
            made |= _texts(statement.results)
        check(self.returned, made)


def _texts(literal: Any) -> set[str]:
    return {name.text for name in names_in(literal)} - {WILDCARD}


def _check_statement(statement: Statement) -> None:
    def refuse_subgraph(leaf: Any) -> None:
        if isinstance(leaf, Body):
            raise MirError("a pattern cannot spell out a subgraph. Capture it, as in body=%body.")

    check_attribute_names(statement)
    map_leaves(statement.attributes, refuse_subgraph)
    if statement.types is not None and len(statement.types) != len(statement.results):
        raise MirError(f"there are {len(statement.results)} results, but {len(statement.types)} types.")


def _refuse_reference(key: str, *_: object) -> Any:
    raise MirError("a pattern spells out its arrays, or captures them.")
