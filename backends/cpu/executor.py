"""The `cpu` executor."""

from __future__ import annotations

from collections.abc import Sequence

from mir.core.errors import MirError
from mir.core.executor import Executor, Feeds, Hook, Timing
from mir.core.feeds import assumes_too_much, bind_inputs
from mir.core.graph import Graph

from .plan import has_unknown_ops, interpreter, make_plan, prepare
from .program import Call, Program
from .runtime import GaveUpError, Workspace, build, runtime_for
from .toolchain import find_toolchain, usable_cores
from .views import Array

_MOST_THREADS = 1024


class CpuExecutor(Executor):
    """Compiles a graph to C for this machine. It may be called from several threads at once."""

    def __init__(self, graph: Graph, *, threads: int | None = None) -> None:
        self._threads = threads or usable_cores()
        super().__init__(graph.copy(), threads=self._threads)
        if threads is not None and threads > _MOST_THREADS:
            raise MirError(f"threads must be at most {_MOST_THREADS}, but it is {threads}.")
        self._toolchain = find_toolchain()
        self._names = tuple(value.name for value in graph.outputs)
        self._programs = {self._names: self._compile(self.graph)}
        self._runtime = runtime_for(self._toolchain)
        self._idle_workspaces: list[Workspace] = []

    def _compile(self, graph: Graph) -> Program:
        if has_unknown_ops(graph):
            interpreter()(graph).run({})  # refuses, listing them all, before it asks for inputs
        program = Program(make_plan(prepare(graph), self._toolchain.target))
        stages = list(program.stages())
        addresses = build(self._toolchain, (routine for stage in stages for routine in stage.routines))
        for stage in stages:
            stage.link(addresses)
        return program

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
        return self._run(feeds, self._names if outputs is None else tuple(outputs), None)

    def profile(self, feeds: Feeds) -> list[Timing]:
        timings: list[Timing] = []
        self._run(feeds, self._names, timings)
        return timings

    def _run(self, feeds: Feeds, names: tuple[str, ...], timings: list[Timing] | None) -> dict[str, Array]:
        computed = self._names + tuple(name for name in dict.fromkeys(names) if name not in self._names)
        if computed not in self._programs:
            graph = self.graph.copy()
            for name in computed[len(self._names) :]:
                graph.output(graph.value(name))
            self._programs[computed] = self._compile(graph)
        arrays, bindings = bind_inputs(self.graph, feeds)
        if not assumes_too_much(self.graph, bindings):
            try:
                workspace = self._idle_workspaces.pop()
            except IndexError:
                workspace = Workspace()
            try:
                call = Call(self._runtime, self._threads, workspace, timings)
                results = dict(
                    zip(computed, self._programs[computed].run(call, list(arrays.values()), bindings))
                )
                return {name: results[name] for name in names}
            except GaveUpError:
                pass
            finally:
                self._idle_workspaces.append(workspace)
        # An empty input, an infinity in a Winograd patch, an index out of range: the reference decides.
        reference = interpreter()(self.graph, threads=self.threads)
        if timings is not None:
            why = "these inputs are beyond the compiled code"
            timings[:] = [
                timing._replace(kernel="interpreter", fallback=why) for timing in reference.profile(feeds)
            ]
        return reference(feeds, names)
