"""Runs a model step after step, carrying its state over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mir.base import registry
from mir.base.errors import MirError
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.cache_names import cache_pairs, is_cache, is_placeholder
from mir.runtime.feeds import bind_inputs
from mir.symbolic.dim import Dim, maximum

if TYPE_CHECKING:
    from mir.runtime.executor import Executor, Feeds, Timing


class Stream:
    """Call it with each step's feeds. A step that fails leaves the state as it was."""

    def __init__(self, executor: Executor, state: Mapping[str, str] | None = None) -> None:
        self.graph = executor.graph
        self._paired = cache_pairs(self.graph) if state is None else _checked(self.graph, state)
        self.executor, self._declared = executor.with_exposed_states()
        self.pairs = self._declared | self._paired
        """For each input of `self.executor` that is carried over, the output that feeds it."""
        self._held: dict[str, Array] | None = None

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        inputs = self.with_state(feeds)
        results = self.executor(inputs)
        self._carry_over(inputs, {name: results[output] for name, output in self.pairs.items()})
        carried = set(self.pairs.values())
        return {name: array for name, array in results.items() if name not in carried}

    def profile(self, feeds: Feeds) -> list[Timing]:
        """Where the time of the next step would go. The state stays as it is."""
        return self.executor.profile(self.with_state(feeds))

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next step will read, by name. It is empty before the first step.

        Assign such a copy to go on from where it was taken.
        """
        return {name: array.copy() for name, array in (self.held() or {}).items()}

    @state.setter
    def state(self, arrays: Mapping[str, Array]) -> None:
        if not isinstance(arrays, Mapping) or (arrays and arrays.keys() != self.pairs.keys()):
            raise MirError(f"the state is a dict of arrays with these names: {', '.join(self.pairs)}.")
        checked, _ = bind_inputs(self.executor.graph, arrays, needed=())
        self.reset()
        self._held = {name: array.copy() for name, array in checked.items()} or None

    def held(self) -> dict[str, Array] | None:
        """The state, not copied, or None before the first step."""
        return self._held

    def with_state(self, feeds: Feeds) -> dict[str, Array]:
        """All the inputs of `self.executor` for the next step."""
        self.check_feeds(feeds)
        held = self.held()
        return {**feeds, **(self.initial_state(feeds) if held is None else held)}

    def _carry_over(self, before: Mapping[str, Array], after: Mapping[str, Array]) -> None:
        """Takes a step's updates as the state. Both mappings go by the inputs' names."""
        self._held = {name: before[name] if is_placeholder(name, new) else new for name, new in after.items()}

    def reset(self) -> None:
        """Go back to the initial state."""
        self._held = None

    def check_feeds(self, feeds: Feeds) -> None:
        if not isinstance(feeds, Mapping):
            raise MirError("give the inputs as a dict of name to array.")
        for name in feeds.keys() & self.pairs.keys():
            raise MirError(f"'{name}' is state, which the stream feeds itself. Leave it out.")

    def initial_state(self, feeds: Feeds) -> dict[str, Array]:
        """The graph's own initial values; zeros for a paired input, and nothing for a cache that grows."""
        graph = self.graph
        fed = [value for value in graph.inputs if value.name not in self._paired]
        arrays, sizes = bind_inputs(graph, feeds, needed=fed)
        batches = [np.shape(array)[0] for array in arrays.values() if np.ndim(array) > 1]
        state = {
            name: _zeros(graph.value(name), graph.value(output), sizes, batches)
            for name, output in self._paired.items()
        }
        if names := [each.initial.name for each in graph.states]:
            initial = registry.get("executors", "interpreter")(graph)({**feeds, **state}, names)
            state |= {name: initial[source] for name, source in zip(self._declared, names, strict=True)}
        return state


def _checked(graph: Graph, pairs: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(pairs, Mapping):
        raise MirError("state is a dict of input name to the name of the output that feeds it.")
    inputs, outputs = ({value.name: value for value in values} for values in (graph.inputs, graph.outputs))
    for name, output_name in pairs.items():
        for kind, wanted, values in (("input", name, inputs), ("output", output_name, outputs)):
            if wanted not in values:
                raise MirError(
                    f"state names the {kind} {wanted!r}, but the {kind}s are: {', '.join(values)}."
                )
        taken, given = inputs[name], outputs[output_name]
        if given.dtype is not None and (taken.dtype, taken.quantization) != (given.dtype, given.quantization):
            raise MirError(
                f"output '{output_name}' {given.type} cannot feed input '{name}' {taken.type}: "
                "they need one dtype and one scale."
            )
    return dict(pairs)


def _zeros(value: Value, update: Value, sizes: dict[str, int], batches: list[int]) -> Array:
    """A paired input's first value: real zeros. Adds the symbols that no other input has to `sizes`."""
    for axis, dim in enumerate(value.dims):
        if isinstance(dim, Dim):
            for name in dim.symbols - sizes.keys():
                sizes[name] = _first_size(name, value, update, axis, sizes, batches)
    shape = [dim if isinstance(dim, int) else dim.evaluate(sizes) for dim in value.dims]
    zeros = np.zeros(shape, value.known_dtype)
    if (quantization := value.quantization) is not None:
        np.moveaxis(np.atleast_1d(zeros), quantization.axis or 0, -1)[...] = quantization.zero_point
    return zeros


def _first_size(
    symbol: str, value: Value, update: Value, axis: int, sizes: dict[str, int], batches: list[int]
) -> int:
    """The value of a symbol that only a paired input has, in the first step.

    It is 0 along an axis that grows. Else it is the update's size, or the batch of the other inputs, or 1.
    """
    after = update.dims[axis] if update.shape is not None and update.rank == value.rank else value.dims[axis]
    if isinstance(fixed := value.graph.constraint_set.simplify(value.dims[axis]), int):
        return fixed
    if axis and is_cache(value.name):
        return 0
    if isinstance(after, Dim) and after != value.dims[axis] and symbol in after.symbols:
        other = after.substitute({symbol: 1})
        if after != maximum(value.dims[axis], other):
            return 0
        after = other  # the state does not grow, but is broadcast to this size
    if isinstance(after, int) or after.symbols <= sizes.keys():
        return after if isinstance(after, int) else after.evaluate(sizes)
    for size in batches:
        try:
            value.graph.constraint_set.check({**sizes, symbol: size}, {})
        except MirError:
            continue
        return size
    return 1
