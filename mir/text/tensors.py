"""Reads numbers, sizes, types and arrays: the inverse of `literals`."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable

import numpy as np

from mir.base.errors import MirError
from mir.base.limits import MAX_FILL_BYTES
from mir.core.quantization import Quantization
from mir.core.types import Array, Container, DType, Shape, TensorType, as_dtype, as_shape, is_float
from mir.core.weights import LazyArray, MissingArray
from mir.symbolic.condition import Condition
from mir.symbolic.dim import Dim, Size, product
from mir.symbolic.parser import parse_condition, parse_size
from mir.text.literals import array_of
from mir.text.scanner import STRING, Scanner

FindArray = Callable[[str, DType, tuple[int, ...]], Array | LazyArray]
"""Gives the array that a text refers to, from its key, dtype and shape."""

_MAX_CONTAINERS = 8
_MAX_BYTES = 1 << 62

NUMBER = re.compile(r"[-+]?(?:(?:inf|nan)\b|((?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)(f?))")
DTYPE = re.compile(r"(?:bool|(?:u?int|b?float|b?complex)[0-9]+[a-z0-9_]*)\b")
_CONTAINER = re.compile(r"(sequence|optional)\s*<")
_SIZE_TOKEN = re.compile(rf'{STRING}|[^"(),\]}}\n#;]+|.', re.DOTALL)
_CONDITION = re.compile(rf'(?:(?!from\s*"){STRING}|(?!from\s*")\w++|[^"\w\n;#}}])*+')
_MAX_DIGITS = 400


class TensorReader:
    def __init__(self, scanner: Scanner, find_array: FindArray) -> None:
        self.symbols: dict[str, Dim] = {}
        self._scanner = scanner
        self._find_array = find_array
        self._sizes: dict[str, Size] = {}
        self._arrays: dict[tuple[str, DType, tuple[int, ...]], Array | LazyArray] = {}
        self._filled_bytes = 0

    # Scalars

    def number(self) -> int | float:
        scanner = self._scanner
        start = scanner.offset
        if (found := scanner.take(NUMBER)) is None:
            raise scanner.unexpected("a number")
        if len(found[0]) > _MAX_DIGITS:
            raise scanner.error("this number is too long.", start)
        if found[2]:
            return float(array_of([float(found[0][:-1])], np.dtype(np.float32))[0])
        if found[0] == "nan" and scanner.sees("("):
            bits = self.hex_bytes()
            if len(bits) != 8:
                raise scanner.error("a NaN has 16 hexadecimal digits.", start)
            return float(struct.unpack(">d", bits)[0])
        return int(found[0]) if found[1] and found[1].isdigit() else float(found[0])

    def integer(self) -> int:
        start = self._scanner.offset
        number = self.number()
        if not isinstance(number, int) or not -(2**63) <= number < 2**63:
            raise self._scanner.error("expected a whole number of at most 64 bits.", start)
        return number

    def hex_bytes(self) -> bytes:
        self._scanner.expect("(")
        start = self._scanner.offset
        try:
            data = bytes.fromhex(self._scanner.string())
        except ValueError:
            raise self._scanner.error("expected pairs of hexadecimal digits.", start) from None
        self._scanner.expect(")")
        return data

    # Sizes, whose own grammar is in mir.symbolic.parser

    def size(self) -> Size:
        scanner = self._scanner
        start, end, depth = scanner.offset, scanner.offset, 0
        while token := _SIZE_TOKEN.match(scanner.text, end):
            if token[0] in ("]", "}", "#", ";") or (depth == 0 and token[0] in (",", ")")):
                break
            if token[0] == '"':
                raise scanner.error("this string has no closing quote on its line.", end)
            depth += (token[0] == "(") - (token[0] == ")")
            end = token.end()
        text = scanner.text[start:end]
        if text not in self._sizes:
            with scanner.at(start):
                self._sizes[text] = parse_size(text, self.symbols)
        scanner.move_to(end)
        return self._sizes[text]

    def condition(self) -> Condition:
        start = self._scanner.offset
        found = self._scanner.take(_CONDITION)
        with self._scanner.at(start):
            return parse_condition(found[0] if found else "", self.symbols)

    def _shape(self) -> Shape | None:
        scanner = self._scanner
        start = scanner.offset
        scanner.expect("[")
        if scanner.accept("*"):
            scanner.expect("]")
            return None
        dims = scanner.items(self.size, "]")
        with scanner.at(start):
            return as_shape(dims)

    # Types

    def dtype(self) -> DType:
        start = self._scanner.offset
        if (found := self._scanner.take(DTYPE)) is None:
            raise self._scanner.unexpected("a dtype such as float32")
        with self._scanner.at(start):
            return as_dtype(found[0])

    def quantization(self, dtype: DType) -> Quantization:
        scanner = self._scanner
        start = scanner.offset
        for sign in ("(", "scale", "="):
            scanner.expect(sign)
        scale = self._parameter(self._scale)
        for sign in (",", "zero_point", "="):
            scanner.expect(sign)
        zero_point = self._parameter(self.integer)
        layout = []
        for name in ("axis", "block_size"):
            if scanner.accept(","):
                scanner.expect(name)
                scanner.expect("=")
                layout.append(self.integer())
        scanner.expect(")")
        with scanner.at(start):
            return Quantization(dtype, scale, zero_point, *layout)

    def _parameter(self, number: Callable[[], float]) -> float | list[float] | Array | LazyArray:
        if self._scanner.peek(DTYPE):
            return self.array(self.dtype(), "")
        return self._scanner.items(number, ")") if self._scanner.accept("(") else number()

    def _scale(self) -> float:
        number = self.number()
        return number if isinstance(number, float) else float(str(number))

    def type(self) -> TensorType:
        scanner = self._scanner
        start = scanner.offset
        containers: list[Container] = []
        while found := scanner.take(_CONTAINER):
            containers.append("sequence" if found[1] == "sequence" else "optional")
            if len(containers) > _MAX_CONTAINERS:
                raise scanner.error(f"containers are nested more than {_MAX_CONTAINERS} deep.", start)
        dtype = None if scanner.accept("?") else self.dtype()
        quantization = self.quantization(dtype) if dtype is not None and scanner.sees("(") else None
        shape = self._shape()
        contents = None
        if scanner.accept("{"):
            contents = tuple(scanner.items(lambda: None if scanner.accept("?") else self.size(), "}"))
            count = 0 if containers else None if shape is None else product(shape)
            if count != len(contents):
                raise scanner.error(f"this type's shape does not hold {len(contents)} elements.", start)
        for _ in containers:
            scanner.expect(">")
        return TensorType(dtype, shape, quantization, tuple(containers), contents)

    # Arrays

    def array(self, dtype: DType, owner: str) -> Array | LazyArray:
        """`[shape]{elements}`. `owner` is the key that `{...}` stands for."""
        scanner = self._scanner
        start = scanner.offset
        dims = self._shape()
        shape = tuple(dim for dim in dims or () if isinstance(dim, int))
        if shape != dims:
            raise scanner.error("an array's dims are whole numbers.", start)
        if math.prod(max(dim, 1) for dim in shape) * dtype.itemsize > _MAX_BYTES:
            raise scanner.error("no array can be this large.", start)
        scanner.expect("{")
        array: Array | LazyArray
        if scanner.sees("...", "@"):
            identity = (owner if scanner.accept("...") else scanner.marked_name(), dtype, shape)
            if identity not in self._arrays:
                with scanner.at(start):
                    self._arrays[identity] = self._find_array(*identity)
            array = self._arrays[identity]
        elif scanner.accept_word("missing"):
            array = MissingArray(dtype, shape, scanner.string())
        elif scanner.accept_word("bytes"):
            data = self.hex_bytes()
            if len(data) != math.prod(shape) * dtype.itemsize:
                raise scanner.error(f"{len(data)} bytes do not fill this shape.", start)
            array = np.frombuffer(data, dtype).reshape(shape)
        else:
            elements = scanner.items(self._element, "}")
            with scanner.at(start):
                return self._shaped(exact_array(elements, dtype), shape)
        scanner.expect("}")
        return array

    def _element(self) -> int | float:
        if self._scanner.accept_word("True"):
            return True
        return False if self._scanner.accept_word("False") else self.number()

    def _shaped(self, flat: Array, shape: tuple[int, ...]) -> Array:
        count = math.prod(shape)
        if flat.size == count:
            return flat.reshape(shape)
        if flat.size != 1:
            raise MirError(f"this shape holds {count} elements, but {flat.size} are given.")
        self._filled_bytes += count * flat.itemsize
        if self._filled_bytes > MAX_FILL_BYTES:
            raise MirError(
                f"arrays filled from one element may take {MAX_FILL_BYTES >> 20} MiB. Use Broadcast."
            )
        return np.full(shape, flat[0], flat.dtype)


def exact_array(numbers: list[int | float], dtype: DType) -> Array:
    """A vector of the numbers. Floats are rounded, but integers and booleans must fit."""
    try:
        with np.errstate(all="ignore"):
            array = array_of(numbers, dtype)
        if is_float(dtype) or dtype.kind == "c" or array.tolist() == numbers:
            return array
    except (OverflowError, ValueError, TypeError):
        pass
    raise MirError(f"a number here does not fit {dtype.name}.")


def absent(key: str, dtype: DType, shape: tuple[int, ...]) -> MissingArray:
    return MissingArray(
        dtype, shape, f"the text form leaves out the weights '{key}'. Save the model as .mir to keep them."
    )
