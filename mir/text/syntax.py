"""Text to statements. What they mean is up to the parser, or to a pattern."""

from __future__ import annotations

import difflib
import re
from collections import ChainMap
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mir.base.limits import check_operation_count
from mir.core.operation import OPERATION_CLASSES, USER_OPERATION_CLASSES, Operation, Origin
from mir.core.types import Array, TensorType
from mir.core.weights import LazyArray
from mir.symbolic.condition import Condition
from mir.symbolic.dim import bounds, symbol
from mir.symbolic.text import PLAIN_NAME
from mir.text.literals import CLAUSES, WORD
from mir.text.scanner import STRING, Scanner
from mir.text.tensors import DTYPE, NUMBER, FindArray, TensorReader, absent

_KEYWORD = re.compile(rf"(?:{WORD}|{STRING})\s*+=")
_CALL = re.compile(rf"(?:{PLAIN_NAME}|{STRING})\s*+\(")
_MEMBER = re.compile(r"\.(\w+)")
_IDENTIFIER = re.compile(PLAIN_NAME)
_CONSTANTS = {"None": None, "True": True, "False": False}


@dataclass(frozen=True)
class Name:
    """A value, or in a pattern also a capture. `%` marks a chosen name, `$` a generated one."""

    sigil: str
    """Empty for the result of a nested call, which has no name in the text."""
    text: str
    offset: int

    def __str__(self) -> str:
        return self.sigil + self.text if self.sigil else "a nested result"


Operand = Name | int | float | Array | LazyArray


@dataclass
class Statement:
    offset: int
    results: list[Name]
    kind: type[Operation] | str
    """A class, or the op type of a Foreign op, whose `attributes` are then its properties."""
    operands: list[Operand] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    is_open: bool = False
    """Whether the arguments end in `...`, as a pattern's may."""
    types: list[TensorType] | None = None
    clauses: dict[str, Any] = field(default_factory=dict)


class Requirement(NamedTuple):
    offset: int
    condition: Condition
    source: str


@dataclass
class Body:
    name: str = ""
    inputs: list[tuple[Name, TensorType | None]] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    returned: list[Name] | None = None


class SyntaxReader:
    def __init__(
        self, text: str, find_array: FindArray = absent, builtin_names: Container[str] = OPERATION_CLASSES
    ) -> None:
        self._builtin_names = builtin_names
        self.scanner = Scanner(text)
        self.symbol_sources: dict[str, str] = {}
        self._tensors = TensorReader(self.scanner, find_array)
        self._body = Body()
        self._owner = ""
        self._statement_count = 0

    def read_graph(self) -> Body:
        """A whole text: symbols, then one graph."""
        while self.scanner.accept_word("symbol"):
            self._symbol()
        if not self.scanner.accept_word("graph"):
            raise self.scanner.unexpected("'graph'")
        body = self._graph()
        self._expect_end()
        return body

    def read_statements(self) -> Body:
        """A whole text that is only the inside of a graph, as in a pattern."""
        self._statements()
        self._expect_end()
        return self._body

    def _expect_end(self) -> None:
        if not self.scanner.at_end:
            raise self.scanner.unexpected("the end of the text")

    # Graphs

    def _symbol(self) -> None:
        start = self.scanner.offset
        name = self._symbol_name()
        if name in self._tensors.symbols:
            raise self.scanner.error(f"the symbol '{name}' is declared twice.", start)
        least = self._tensors.integer() if self.scanner.accept(">=") else None
        self._tensors.symbols[name] = symbol(name, least)
        if self.scanner.accept_word("from"):
            self.symbol_sources[name] = self.scanner.string()

    def _symbol_name(self) -> str:
        found = self.scanner.take(_IDENTIFIER)
        return found[0] if found else self.scanner.word_or_string("a symbol's name")

    def _graph(self) -> Body:
        scanner = self.scanner
        around = self._body, self._owner
        body = self._body = Body("" if scanner.sees("(") else scanner.word_or_string("a name or '('"))
        scanner.expect("(")
        body.inputs = scanner.items(self._input, ")")
        scanner.expect("{")
        self._statements()
        if body.returned is None:
            raise scanner.unexpected("'return'")
        scanner.expect("}")
        self._body, self._owner = around
        return body

    def _input(self) -> tuple[Name, TensorType | None]:
        return self._name(), self._tensors.type() if self.scanner.accept(":") else None

    def _statements(self) -> None:
        scanner, body = self.scanner, self._body
        while not scanner.at_end and not scanner.sees("}") and body.returned is None:
            start = scanner.offset
            if scanner.accept_word("return"):
                body.returned = [] if scanner.sees("}") else scanner.separated(self._value)
            elif scanner.accept_word("require"):
                condition = self._tensors.condition()
                source = scanner.string() if scanner.accept_word("from") else "the graph"
                body.requirements.append(Requirement(start, condition, source))
            else:
                self._statement()

    # Ops

    def _statement(self) -> None:
        scanner = self.scanner
        results = []
        if scanner.sees("%", "$"):
            results = scanner.separated(self._name)
            scanner.expect("=")
        self._owner = results[0].text if results else ""
        statement = self._call(results)
        if scanner.accept(":"):
            statement.types = scanner.separated(self._tensors.type)
        while (clause := scanner.next_word()) in CLAUSES and clause != "in":
            if clause in statement.clauses:
                raise scanner.error(f"'{clause}' is given twice.")
            if clause in ("reason", "lowering") and not isinstance(statement.kind, str):
                raise scanner.error(f"only an op whose type is in quotes takes '{clause}'.")
            scanner.expect(clause)
            statement.clauses[clause] = self._clause(clause)

    def _clause(self, clause: str) -> object:
        scanner = self.scanner
        if clause == "defines":
            return tuple(scanner.separated(self._fresh_symbol))
        if clause != "from":
            return scanner.string()
        op_type = scanner.word_or_string("the source's op type")
        name = scanner.string() if scanner.sees('"') and not scanner.peek(_CALL) else ""
        scope = []
        if scanner.accept_word("in"):
            scope = scanner.separated(lambda: scanner.word_or_string("a scope"), "/")
        return Origin(op_type, name, tuple(scope))

    def _fresh_symbol(self) -> str:
        start = self.scanner.offset
        name = self._symbol_name()
        if name not in self.symbol_sources or bounds(self._tensors.symbols[name])[0] > 0:
            raise self.scanner.error(f'declare it before the graph: symbol {name} >= 0 from "its op".', start)
        return name

    def _call(self, results: list[Name]) -> Statement:
        scanner = self.scanner
        start = scanner.offset
        statement = Statement(start, results, scanner.string() if scanner.sees('"') else self._op_class())
        scanner.expect("(")
        scanner.items(lambda: self._argument(statement), ")")
        self._body.statements.append(statement)
        self._statement_count += 1
        check_operation_count(self._statement_count)
        return statement

    def _op_class(self) -> type[Operation]:
        start = self.scanner.offset
        if (found := self.scanner.take(_IDENTIFIER)) is None:
            raise self.scanner.unexpected("an op")
        name, classes = found[0], ChainMap(OPERATION_CLASSES, USER_OPERATION_CLASSES)
        if name == "custom" and (found := self.scanner.take(_MEMBER)):
            name, classes = found[1], ChainMap(USER_OPERATION_CLASSES)
        elif name not in self._builtin_names:
            classes = ChainMap(USER_OPERATION_CLASSES)
        if name not in classes:
            close = difflib.get_close_matches(name[:80], [*classes, *OPERATION_CLASSES], n=1)
            hint = (
                f"Did you mean {close[0]}?"
                if close and close[0] != name
                else "If it is your own, import its class first."
            )
            raise self.scanner.error(f"there is no op '{name[:80]}'. {hint}", start)
        return classes[name]

    def _argument(self, statement: Statement) -> None:
        scanner = self.scanner
        start = scanner.offset
        if scanner.accept("..."):
            statement.is_open = True
        elif scanner.peek(_KEYWORD):
            name = scanner.word_or_string("an attribute")
            if name in statement.attributes:
                raise scanner.error(f"the attribute '{name}' is given twice.", start)
            scanner.expect("=")
            statement.attributes[name] = self._literal()
        elif statement.attributes:
            raise scanner.error("expected name=value: operands come before the attributes.")
        elif scanner.peek(NUMBER):
            statement.operands.append(self._tensors.number())
        elif scanner.peek(DTYPE):
            statement.operands.append(self._tensors.array(self._tensors.dtype(), self._owner))
        else:
            statement.operands.append(self._value())

    def _value(self) -> Name:
        """A name, or a call whose one result is meant."""
        if not self.scanner.peek(_CALL):
            return self._name()
        result = Name("", f"\0{self.scanner.offset}", self.scanner.offset)
        self._call([result])
        return result

    def _name(self) -> Name:
        scanner = self.scanner
        start = scanner.offset
        if not scanner.sees("%", "$"):
            raise scanner.unexpected("a value such as %x")
        return Name(scanner.text[start], scanner.marked_name(), start)

    # Attributes

    def _literal(self) -> Any:
        scanner = self.scanner
        if scanner.peek(NUMBER):
            return self._tensors.number()
        if scanner.sees('"'):
            return scanner.string()
        if scanner.sees("%"):
            return self._name()
        if scanner.accept("("):
            return tuple(scanner.items(self._literal, ")"))
        if scanner.accept("["):
            return scanner.items(self._literal, "]")
        if scanner.accept("{"):
            return dict(scanner.items(self._entry, "}"))
        if scanner.peek(DTYPE):
            dtype = self._tensors.dtype()
            if scanner.sees("("):
                return self._tensors.quantization(dtype)
            return self._tensors.array(dtype, self._owner) if scanner.sees("[") else dtype
        return self._worded_literal()

    def _worded_literal(self) -> Any:
        scanner = self.scanner
        if (word := scanner.next_word()) in _CONSTANTS:
            scanner.expect(word)
            return _CONSTANTS[word]
        if scanner.accept_word("bytes"):
            return self._tensors.hex_bytes()
        if scanner.accept_word("type"):
            return self._tensors.type()
        if scanner.accept_word("graph"):
            return self._graph()
        if scanner.accept_word("size"):
            scanner.expect("(")
            size = self._tensors.size()
            scanner.expect(")")
            return size
        raise scanner.unexpected("a number, a quoted string, a tuple or an array")

    def _entry(self) -> tuple[object, Any]:
        key = self.scanner.string() if self.scanner.sees('"') else self._tensors.number()
        self.scanner.expect(":")
        return key, self._literal()
