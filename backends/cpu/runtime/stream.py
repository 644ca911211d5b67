"""A stream whose caches grow in place, so that a step costs Python the same however many there are."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.executor import Feeds, Timing
from mir.runtime.feeds import assumes_too_much, bind_inputs
from mir.runtime.stream import Stream
from mir.symbolic.dim import Dim, Size, evaluate

from ..ir.plan import CAPACITY_NAME, Cache
from ..ir.views import Array, paged_empty, symbols_of
from .executable import Executable
from .library import Runtime, Workspace
from .sizes import FallbackError
from .stage import Call, Pinned

if TYPE_CHECKING:
    from mir.runtime.executor import Executor

_LEAST_CAPACITY = 256
"""Entries of a cache, so that a short text is never moved."""


class CompiledStream(Stream):
    """Appends to its caches in place. A step that cannot falls back to a plain call, which copies them."""

    def __init__(
        self, executor: Executor, state: Mapping[str, str] | None, executable: Executable, runtime: Runtime
    ) -> None:
        """`executable` is that of the executor with exposed states."""
        super().__init__(executor, state)
        graph = self.executor.graph
        self._executable, self._caches = executable, executable.caches
        self._call = Call(runtime, self.executor.threads or 1, Workspace(), itertools.count(), None)
        self._growth = _growth_of(graph, self._caches, self.pairs)
        self._cache_names = {cache.input_name for cache in self._caches}
        self._fed = [value for value in graph.inputs if value.name not in self._cache_names]
        known = graph.input_symbols().keys()
        self._conditions = [each.condition for each in graph.constraints if each.condition.symbols <= known]
        self._input_names = [value.name for value in graph.inputs]
        positions = {value.name: at for at, value in enumerate(graph.outputs)}
        carried = set(self.pairs.values())
        self._signature = [(value.name, value.dtype, _simple_dims(value)) for value in self._fed]
        self._returned = {name: at for name, at in positions.items() if name not in carried}
        self._carried = {
            name: positions[out] for name, out in self.pairs.items() if name not in self._cache_names
        }
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._store: _CacheStore | None = None
        self._appends = bool(self._growth)

    def held(self) -> dict[str, Array] | None:
        return self._held if self._store is None else (self._held or {}) | self._store.filled()

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        if (results := self._in_place(feeds, None)) is None:
            results = super().__call__(feeds)
            self._store, self._appends = None, False
        return results

    def profile(self, feeds: Feeds) -> list[Timing]:
        timings: list[Timing] = []
        return super().profile(feeds) if self._in_place(feeds, timings) is None else timings

    def _in_place(self, feeds: Feeds, timings: list[Timing] | None) -> dict[str, Array] | None:
        """The step's results, or None if it needs a plain call. With `timings` the state stays as it is."""
        if not self._appends:
            return None
        self.check_feeds(feeds)
        self.executor.check_files()
        try:
            store, others = self._store, self._held or {}
            if store is None:
                state = self.initial_state(feeds) if self._held is None else self._held
                store = _CacheStore(self.executor.graph, self._caches, state)
                others = {name: state[name] for name in self._carried}
            arrays, symbols = self._bind({**feeds, **others}, store)
            lengths = {name: evaluate(size, symbols) for name, size in self._growth.items()}
            store.reserve(max(lengths.values()))
            call = self._call._replace(iterations=itertools.count(), timings=timings, pinned=store.pinned)
            inputs = list(map(arrays.get, self._input_names))
            results = self._executable.run(call, inputs, symbols | {CAPACITY_NAME: store.capacity})
        except (FallbackError, MirError, MemoryError):
            return None
        self.executor.check_files()
        if timings is None:
            store.symbols |= lengths
            self._store = store
            self._carry_over(others, {name: results[at] for name, at in self._carried.items()})
        return {name: results[at] for name, at in self._returned.items()}

    def _bind(self, feeds: Feeds, store: _CacheStore) -> tuple[dict[str, Array], dict[str, int]]:
        graph = self.executor.graph
        arrays, fed = self._bind_quickly(feeds) or bind_inputs(graph, feeds, needed=self._fed)
        symbols = store.symbols | fed
        if not symbols.items() >= store.symbols.items() or self._executable.refuses_empty(symbols):
            raise FallbackError("the inputs do not fit the caches, or are empty")
        # As in `bind_inputs`, the graph's constraints do not apply while a cache is empty.
        is_allowed = all(each.holds(symbols) for each in self._conditions) or assumes_too_much(graph, symbols)
        if not is_allowed or not graph.constraint_set.assumptions_hold(symbols):
            raise FallbackError("the model does not take these sizes")
        return arrays, symbols

    def _bind_quickly(self, feeds: Feeds) -> tuple[dict[str, Array], dict[str, int]] | None:
        """The fast path of `bind_inputs`. None unless all arrays are well typed and all dims are simple."""
        sizes: dict[str, int] = {}
        for name, dtype, dims in self._signature:
            array = feeds.get(name)
            if (
                dims is None
                or type(array) is not np.ndarray
                or (array.dtype, array.ndim) != (dtype, len(dims))
            ):
                return None
            for dim, size in zip(dims, array.shape):
                if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim):
                    return None
        return (dict(feeds), sizes) if len(feeds) == len(self._signature) else None


def _simple_dims(value: Value) -> list[int | str | None] | None:
    """Each dim as a number or a symbol's name, and None for an expression. None if it has no dims."""
    if value.shape is None or value.type.containers:
        return None
    return [dim.name if isinstance(dim, Dim) else dim for dim in value.dims]


class _CacheStore:
    """The caches, each with room to grow. Only what has been filled takes up memory."""

    def __init__(self, graph: Graph, caches: tuple[Cache, ...], state: Mapping[str, Array]) -> None:
        self._caches = caches
        self._arrays, self.symbols = bind_inputs(
            graph, {c.input_name: state[c.input_name] for c in caches}, needed=()
        )
        for cache in caches:
            if self._arrays[cache.input_name].shape != self._shape(cache):
                raise FallbackError("the caches differ in size")
        self.capacity = 0
        self.pinned = Pinned({}, {})

    def _shape(self, cache: Cache) -> tuple[int, ...]:
        if not all(isinstance(size, int) or size.symbols <= self.symbols.keys() for size in cache.past.shape):
            raise FallbackError("a cache's size follows another input")
        return tuple(evaluate(size, self.symbols) for size in cache.past.shape)

    def _filled(self, cache: Cache) -> tuple[slice, ...]:
        return tuple(map(slice, self._shape(cache)))

    def filled(self) -> dict[str, Array]:
        return {
            cache.input_name: self._arrays[cache.input_name][self._filled(cache)] for cache in self._caches
        }

    def reserve(self, length: int) -> None:
        if self.capacity and length <= self.capacity:
            return
        capacity, self.capacity = (
            max(2 * length, _LEAST_CAPACITY),
            0,
        )  # so that it starts again if memory runs out
        self.pinned = Pinned({}, {})
        for cache in self._caches:  # one at a time, so that only one is ever held twice
            shape, part = list(self._shape(cache)), self._filled(cache)
            shape[cache.axis] = capacity
            larger = paged_empty(shape, cache.past.dtype)
            larger[part] = self._arrays[cache.input_name][part]
            self._arrays[cache.input_name] = larger
            self.pinned.arrays.update({cache.past.buffer: larger, cache.present.buffer: larger})
        self.capacity = capacity


def _growth_of(graph: Graph, caches: tuple[Cache, ...], pairs: Mapping[str, str]) -> dict[str, Size]:
    """For each symbol that is a cache's length, its value after a step. Empty unless all grow in place."""
    growth: dict[str, Size] = {}
    carried = list(pairs.values())
    for cache in caches:
        if pairs.get(cache.input_name) != cache.output_name or carried.count(cache.output_name) > 1:
            return {}
        grown = cache.present.shape[cache.axis]
        # The compiled graph has one name for lengths that the model names apart.
        for length in (graph.value(cache.input_name).dims[cache.axis], cache.past.shape[cache.axis]):
            name = length.name if isinstance(length, Dim) else None
            if name is None or growth.setdefault(name, grown) != grown:
                return {}
    # Only the growing axis has spare capacity, so no other may follow a length.
    others = [size for c in caches for axis, size in enumerate(c.past.shape) if axis != c.axis]
    return growth if symbols_of(others).isdisjoint(growth) else {}
