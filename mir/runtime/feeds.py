"""Checks the arrays given for a run against a graph, and finds the values of its symbols."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mir.base.errors import MirError
from mir.core.types import Array, DType, TensorType, is_float, is_integer, is_numeric
from mir.core.value import Value
from mir.symbolic.condition import equal
from mir.symbolic.constraints.sizes import solve
from mir.symbolic.dim import Dim, bounds

if TYPE_CHECKING:
    from mir.graph.graph import Graph


def bind_inputs(
    graph: Graph, feeds: Mapping[str, Any], needed: Iterable[Value] | None = None
) -> tuple[dict[str, Any], dict[str, int]]:
    """The arrays by input name, and the value of each input symbol.

    Inputs outside `needed` may be left out. If a symbol comes out as 0, the graph's dims and
    constraints do not apply (see `assumes_too_much`), and no constraint is checked.
    """
    _check_names(graph, feeds, graph.inputs if needed is None else list(needed))
    given = [value for value in graph.inputs if value.name in feeds]
    arrays = {v.name: as_operand(f"input '{v.name}'", v.type, feeds[v.name]) for v in given}
    bindings, sources = _bind_symbols([v for v in given if _has_dims(v)], arrays)
    if not assumes_too_much(graph, bindings):
        graph.constraint_set.check(bindings, sources)
    return arrays, bindings


def assumes_too_much(graph: Graph, bindings: Mapping[str, int]) -> bool:
    """Whether an input is empty where its symbol was taken to be at least 1, or a float rounds to
    another size than the one inferred."""
    if not graph.constraint_set.assumptions_hold(bindings):
        return True
    if 0 not in bindings.values():
        return False
    symbols = graph.input_symbols().items()
    return any(bindings.get(name) == 0 and bounds(symbol)[0] > 0 for name, symbol in symbols)


def as_operand(what: str, type: TensorType, given: Any) -> Any:
    """An array of the type's dtype, or a list of them for a sequence, or None for no optional.

    Floats for a quantized type are real numbers, and are quantized.
    """
    if type.containers:
        inner = TensorType(type.dtype, None, containers=type.containers[1:])
        if type.containers[0] == "optional":
            return None if given is None else as_operand(what, inner, given)
        if not isinstance(given, list | tuple):
            raise MirError(f"{what} is a sequence. Give it as a list of arrays.")
        return [as_operand(what, inner, item) for item in given]
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MirError(f"{what} cannot be read as an array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if type.dtype is None or array.dtype == type.dtype:
        return array
    if type.quantization is not None and is_float(array.dtype):
        if np.isnan(array).any():
            raise MirError(f"{what} is quantized, and so cannot hold the NaN that it was given.")
        if type.quantization.fits(array.shape):
            return type.quantization.quantize(array)
    is_plain_python = not hasattr(given, "dtype")
    if is_plain_python and _converts(array, type.dtype):
        return array.astype(type.dtype)
    raise MirError(
        f"{what} must be {type.dtype.name}, but it is {array.dtype.name}. {_dtype_advice(array, type)}"
    )


def _dtype_advice(array: Array, type: TensorType) -> str:
    """A cast is advised only where it keeps what the numbers mean."""
    dtype = type.dtype
    assert dtype is not None
    if (quantization := type.quantization) is not None:
        scale, zero_point = quantization.scale[0], quantization.zero_point[0]
        return (
            f"It is quantized, with scale {scale:.6g} and zero point {zero_point}. "
            f"Give the real numbers as floats, and mir quantizes them; or its integers as {dtype.name}."
        )
    if not is_numeric(array.dtype) or (array.dtype.kind == "c" and dtype.kind != "c"):
        return "Give real numbers."
    cast = f".astype('{dtype.name}')"
    if not survives_cast(array, dtype):
        hint = " If the model is quantized, apply its scale and zero point." * (
            dtype.itemsize <= 2 and is_integer(dtype)
        )
        return f"It holds values that {dtype.name} cannot, so a cast would change them.{hint}"
    if is_float(dtype) and is_integer(array.dtype) and array.dtype.itemsize <= 2:
        return f"If these are pixels or audio samples, scale them as the model was trained. Else use {cast}."
    return f"Convert it with {cast}."


def survives_cast(array: Array, dtype: DType) -> bool:
    """Whether each element keeps its value in `dtype`, but for the rounding of a float."""
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if is_float(dtype) or dtype.kind == "c":
            return np.array_equal(np.isfinite(cast), np.isfinite(array))
        return np.array_equal(cast.astype(array.dtype), array) and np.array_equal(cast < 0, array < 0)


def _converts(array: Array, dtype: DType) -> bool:
    """Python's numbers have no width of their own, so they take any that can hold them."""
    if is_float(dtype) or not array.size:
        return array.dtype.kind in "iuf"
    fits = is_integer(dtype) and array.dtype.kind in "iu"
    return fits and np.array_equal(array.astype(dtype).astype(array.dtype), array)


def _check_names(graph: Graph, feeds: Mapping[str, Any], needed: Sequence[Value]) -> None:
    def listed() -> str:
        return ", ".join(f"'{value.name}' {value.type}" for value in graph.inputs) or "none"

    names = {value.name for value in graph.inputs}
    if not isinstance(feeds, Mapping):
        raise MirError(f"give the inputs as a dict of name to array. The model's are: {listed()}.")
    for name in feeds:
        if name not in names:
            close = difflib.get_close_matches(str(name), names, n=1)
            hint = f" Did you mean '{close[0]}'?" if close else ""
            raise MirError(f"the model has no input {name!r}.{hint} Its inputs are: {listed()}.")
    missing = [f"'{v.name}' {v.type}" for v in needed if v.name not in feeds]
    if missing:
        raise MirError(f"no array was given for input {', '.join(missing)}.")


def _has_dims(value: Value) -> bool:
    return value.shape is not None and not value.type.containers


def _bind_symbols(
    inputs: Sequence[Value], arrays: Mapping[str, Array]
) -> tuple[dict[str, int], dict[str, str]]:
    """Each symbol's value, and the input that it was read from."""
    bindings: dict[str, int] = {}
    sources: dict[str, str] = {}
    pending: list[tuple[Value, Dim, int]] = []
    for value in inputs:
        shape = arrays[value.name].shape
        if len(shape) != value.rank:
            raise _misfit(value, shape, f" It needs {value.rank} dims.")
        for dim, size in zip(value.dims, shape, strict=True):
            if isinstance(dim, Dim):
                pending.append((value, dim, size))
            elif dim != size:
                raise _misfit(value, shape, _shape_advice(value, shape))
    # Lone symbols come first, and then those inside expressions such as 2 * H, one at a time.
    pending.sort(key=lambda entry: (entry[1].name is None, len(entry[1].symbols)))
    for value, dim, size in pending:
        shape = arrays[value.name].shape
        unbound = [name for name in dim.symbols if name not in bindings]
        if len(unbound) == 1:
            if (found := _solve_for(unbound[0], dim, size, bindings)) is None:
                raise _misfit(value, shape, f" No {unbound[0]} makes {dim} equal {size}.")
            bindings[unbound[0]] = found
            sources[unbound[0]] = f"input '{value.name}' has shape {shape}"
        elif not unbound and dim.evaluate(bindings) != size:
            causes = " and ".join(dict.fromkeys(sources[name] for name in sorted(dim.symbols)))
            raise _misfit(value, shape, f" {dim} is {dim.evaluate(bindings)}, since {causes}.")
    return bindings, sources


def _solve_for(name: str, dim: Dim, size: int, bindings: Mapping[str, int]) -> int | None:
    if dim.name is not None:
        return size
    sizes = solve([equal(dim.substitute(bindings), size)], 1)
    candidates = [*(range(1, size + 1) if sizes is None else sizes.nearest(0)), 0]
    return next((x for x in candidates if dim.evaluate({**bindings, name: x}) == size), None)


def _shape_advice(value: Value, shape: tuple[int, ...]) -> str:
    """Resizing the model to an array in the other layout would run, and compute nonsense."""
    axes = list(range(len(shape)))
    for order in ([0, axes[-1], *axes[1:-1]], [0, *axes[2:], 1]) if len(shape) > 2 else ():
        if all(
            isinstance(dim, Dim) or dim == shape[axis] for dim, axis in zip(value.dims, order, strict=True)
        ):
            return f" Its channels seem to be on another axis. Move them with .transpose{tuple(order)}."
    return " To change a fixed dim, use shapes= or --shape."


def _misfit(value: Value, shape: tuple[int, ...], advice: str) -> MirError:
    return MirError(f"input '{value.name}' must have shape {value.shape}, but has {shape}.{advice}")
