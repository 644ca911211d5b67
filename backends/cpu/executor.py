"""The `cpu` executor."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mir.base.cache import collection_paused
from mir.base.cores import usable_cores
from mir.base.errors import MirError, printable
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.importing.cached import remember_import
from mir.runtime.executor import Executor, Feeds, Hook, Timing
from mir.runtime.feeds import bind_inputs
from mir.runtime.stream import Stream

from .compilation import executable_for
from .ir.plan import interpreter
from .ir.views import Array, symbols_of
from .runtime.executable import Executable
from .runtime.library import Workspace, runtime_for
from .runtime.prepared import PreparedCall
from .runtime.sizes import FallbackError
from .runtime.stage import Call
from .runtime.stream import CompiledStream
from .runtime.toolchain import find_toolchain

_MOST_THREADS = 1024
_REPEATS_BEFORE_PREPARING = 2
"""Callers whose shapes keep changing would never use a prepared call, and should not pay for one."""


class CpuExecutor(Executor):
    """Compiles a graph to C for this machine. It may be called from several threads at once."""

    def __init__(self, graph: Graph, *, threads: int | None = None) -> None:
        if threads is not None and threads > _MOST_THREADS:
            raise MirError(f"threads must be at most {_MOST_THREADS}, but it is {threads}.")
        self._threads = threads or usable_cores()
        with collection_paused():
            super().__init__(graph.copy(), threads=self._threads)
        self._toolchain = find_toolchain()
        self._names = tuple(value.name for value in graph.outputs)
        self._executables: dict[tuple[tuple[str, ...], tuple[str, ...]], Executable] = {}
        self._main = self._executable(tuple(dict.fromkeys(self._names)))
        remember_import(graph)
        self._runtime = runtime_for(self._toolchain)
        self._warned: set[tuple[str, ...]] = set()
        self._idle_workspaces: list[Workspace] = []
        self._idle_prepared: list[PreparedCall] = []
        self._repeats = 0  # calls in a row whose inputs were typed like the one before
        self._last_binding: tuple[object, Mapping[str, int]] = None, {}

    def _executable(self, names: tuple[str, ...], zeros: tuple[str, ...] = ()) -> Executable:
        """The build that computes the graph's outputs and then the other `names`, with `zeros` fixed at 0."""
        if (known := self._executables.get((names, zeros))) is not None:
            return known
        inner = [name for name in names if name not in self._names]
        graph = self.graph.copy() if inner else self.graph
        for name in inner:
            graph.output(graph.value(name))
        if zeros:
            graph = _with_zeros(graph, zeros)
        return self._executables.setdefault((names, zeros), executable_for(graph, self._toolchain))

    def stream(self, state: Mapping[str, str] | None = None) -> Stream:
        exposed, _ = self.with_exposed_states()
        assert isinstance(exposed, CpuExecutor)
        if not exposed._main.caches:
            return super().stream(state)
        return CompiledStream(self, state, exposed._main, self._runtime)

    def __call__(self, feeds: Feeds, outputs: Sequence[str] | None = None) -> dict[str, Array]:
        if outputs is None and self._idle_prepared:
            try:
                prepared = self._idle_prepared.pop()
            except IndexError:  # another thread came first
                return self.run(feeds)
            if (results := prepared.run(feeds)) is not None:
                self._idle_prepared.append(prepared)
                return results
            self._repeats = 0
        return self.run(feeds, outputs)

    def _prepare_call(self, inputs: Sequence[Array], symbols: Mapping[str, int]) -> None:
        call = Call(self._runtime, self._threads, Workspace(), itertools.count(), None)
        named = {value.name: array for value, array in zip(self.graph.inputs, inputs)}
        if not self._shared_files and (prepared := self._main.prepare(call, named, symbols, self._names)):
            self._idle_prepared = [prepared]

    def run(
        self,
        feeds: Feeds,
        outputs: Sequence[str] | None = None,
        *,
        seeds: Feeds | None = None,
        hook: Hook | None = None,
    ) -> dict[str, Array]:
        """Each new choice of `outputs` is compiled once, since fusion leaves most inner tensors unstored."""
        if seeds or hook:
            raise MirError("the 'cpu' back end fuses ops, so it takes no seeds or hook. Use the interpreter.")
        if isinstance(outputs, str):
            raise MirError(f"outputs is a list of names. Write [{outputs!r}].")
        self.check_files()
        results = self._run(feeds, self._names if outputs is None else tuple(outputs), None)
        self.check_files()
        return results

    def profile(self, feeds: Feeds) -> list[Timing]:
        timings: list[Timing] = []
        self._run(feeds, self._names, timings)
        return timings

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is compiled anew, for whatever machine unpickles it."""
        return functools.partial(CpuExecutor, threads=self._threads), (self.graph,)

    def _run(self, feeds: Feeds, names: tuple[str, ...], timings: list[Timing] | None) -> dict[str, Array]:
        computed = tuple(dict.fromkeys(self._names + names))
        executable = self._executable(computed)
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = Workspace()
        try:
            call = Call(self._runtime, self._threads, workspace, itertools.count(), timings)
            inputs, symbols = self._bind(feeds)
            if 0 in symbols.values():
                results = self._run_empty(computed, call, inputs, symbols)
            else:
                results = executable.run(call, inputs, symbols)
                if self._repeats == _REPEATS_BEFORE_PREPARING and executable is self._main:
                    self._prepare_call(inputs, symbols)
        except FallbackError as error:
            fallback = error.with_traceback(None)  # its frames hold the call's tensors
        except MemoryError:
            fallback = FallbackError("the arena does not fit in memory")
        else:
            by_name = dict(zip(self._names + computed[len(set(self._names)) :], results))
            return {name: by_name[name] for name in names}
        finally:
            self._idle_workspaces.append(workspace)
        return self._interpret(feeds, names, timings, fallback)

    def _run_empty(
        self, names: tuple[str, ...], call: Call, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> list[Any]:
        """Runs a call in which a symbol is 0. Unless it is a cache's length, that needs its own build."""
        if not (usual := self._executable(names)).refuses_empty(symbols):
            with suppress(FallbackError):
                return usual.run(call, inputs, symbols)
        zeros = tuple(sorted(name for name, size in symbols.items() if not size))
        return self._executable(names, zeros).run(call, inputs, symbols)

    def _interpret(
        self, feeds: Feeds, names: Sequence[str], timings: list[Timing] | None, cause: FallbackError
    ) -> dict[str, Array]:
        """Runs the whole call in the interpreter. If that gives a result and no error, warns once."""
        reference = interpreter()(self.graph, threads=self.threads)
        if timings is not None:
            timings[:] = [
                timing._replace(kernel="interpreter", fallback=str(cause))
                for timing in reference.profile(feeds)
            ]
        results = reference(feeds, names)
        shapes = {v.name: np.shape(feeds[v.name]) for v in self.graph.inputs if not v.type.containers}
        culprits = _inputs_behind(cause, self.graph, shapes)
        if culprits not in self._warned:
            self._warned.add(culprits)
            listed = " and ".join(f"'{printable(name)}' of shape {shapes[name]}" for name in culprits)
            message = (
                f"with input {listed or 'as given'}, the whole call runs in the slower interpreter: {cause}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        return results

    def _bind(self, feeds: Feeds) -> tuple[list[Any], Mapping[str, int]]:
        """The inputs in order, and the symbols. Arrays typed like the last call's need no second check."""
        is_plain = isinstance(feeds, dict) and all(type(array) is np.ndarray for array in feeds.values())
        signature = [(name, array.dtype, array.shape) for name, array in feeds.items()] if is_plain else None
        last_signature, symbols = self._last_binding
        if signature is not None and signature == last_signature:
            self._repeats += 1
            return [feeds[value.name] for value in self.graph.inputs], symbols
        self._repeats = 0
        arrays, symbols = bind_inputs(self.graph, feeds)
        if not self.graph.constraint_set.assumptions_hold(symbols):
            raise FallbackError("the model was compiled for sizes that these are not among")
        if all(array is feeds[name] for name, array in arrays.items()):
            self._last_binding = signature, symbols
        return list(arrays.values()), symbols


def _with_zeros(graph: Graph, symbols: Sequence[str]) -> Graph:
    from mir.passes.empty_inputs import with_input_sizes  # a cached start does without the passes

    try:
        return with_input_sizes(graph, dict.fromkeys(symbols, 0))
    except MirError:
        raise FallbackError("the shapes of empty tensors could not be inferred") from None


def _inputs_behind(
    cause: FallbackError, graph: Graph, shapes: Mapping[str, Sequence[int]]
) -> tuple[str, ...]:
    """The inputs to name in a warning: those that the failed op depends on, else those of symbolic size.

    If some of them are empty, only those are named.
    """
    upstream: set[Value] = set()
    for op in reversed(graph.operations):
        if (op.name or op.outputs[0].name) in cause.op_names or not upstream.isdisjoint(op.outputs):
            upstream.update(op.inputs)
    inputs = [value for value in graph.inputs if value.name in shapes]
    free = [value for value in inputs if value.shape is None or symbols_of(value.shape)]
    suspects = [value for value in inputs if value in upstream] or free or inputs
    empty = [value for value in suspects if 0 in shapes[value.name]]
    return tuple(value.name for value in empty or suspects)
