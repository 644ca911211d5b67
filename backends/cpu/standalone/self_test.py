"""A function that runs the model on stored inputs, and compares its outputs with the interpreter's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

import numpy as np

from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.samples import random_inputs

from ..codegen.literals import number, write_array
from ..ir.plan import interpreter
from ..ir.views import C_TYPES, FLOAT, Array

_VECTORS, _CANDIDATES = 2, 8
_STREAMED_STEPS = 32
"""A wrong state shows only once it reaches an output, and wake-word models remember over 20 frames."""
_FLOAT_TOLERANCE = 1e-3
"""Of an output's largest magnitude. Sums in another order stay well within it."""
_STEP_TOLERANCE = 2
"""For quantized outputs that floats lead to, where a tie may fall either way."""


class SelfTest:
    """Its outputs lie in the arena, from `start` on. `is_exact` says that no float is rounded on the way."""

    def __init__(self, graph: Graph, start: int, is_exact: bool) -> None:
        self._graph, self._is_exact = graph, is_exact
        executor = interpreter()(graph)
        candidates = [_candidate(graph, seed) for seed in range(_CANDIDATES)]
        # A saturated output, as a softmax gives for most noise, would hide a wrong number.
        candidates.sort(key=lambda feeds: -sum(len(np.unique(y)) for y in executor(feeds).values()))
        self._feeds = candidates[:_VECTORS]
        run, self._steps = (executor.stream(), _STREAMED_STEPS) if graph.states else (executor, _VECTORS)
        results = [run(self._feeds[step % _VECTORS]) for step in range(self._steps)]
        self._inputs = [np.stack([feeds[x.name] for feeds in self._feeds]) for x in graph.inputs]
        self._expected = [np.stack([outputs[y.name] for outputs in results]) for y in graph.outputs]
        self.constant_bytes = sum(array.nbytes for array in self._inputs + self._expected)
        self._offsets = np.cumsum(
            [start, *(-(-array[0].nbytes // 8) * 8 for array in self._expected)]
        ).tolist()
        self.arena_bytes: int = self._offsets[-1]

    def signature(self, prefix: str) -> str:
        return f"int {prefix}_self_test({'void *state, ' * bool(self._graph.states)}void *arena)"

    def declaration(self, prefix: str) -> str:
        resets = "\n * It resets the state, before and after." * bool(self._graph.states)
        comment = "Runs the model on stored inputs. Returns 0 if its outputs are the stored ones, and else 1."
        return f"\n/* {comment}{resets} */\n{self.signature(prefix)};\n"

    def write(self, out: TextIO, prefix: str) -> None:
        for kind, arrays in (("input", self._inputs), ("output", self._expected)):
            for at, array in enumerate(arrays):
                out.write(f"/* The self-test's {kind}{at}, {len(array)} times over */\n")
                write_array(out, f"test_{kind}{at}", array)
        out.writelines(f"{line}\n" for line in self._lines(prefix))

    def _lines(self, prefix: str) -> Sequence[str]:
        has_state = bool(self._graph.states)
        reset = [f"    {prefix}_reset(state);"] * has_state
        arguments = [f"test_input{at} + step % {_VECTORS} * {x[0].size}" for at, x in enumerate(self._inputs)]
        arguments += [f"output{at}" for at in range(len(self._expected))] + ["state"] * has_state + ["arena"]
        lines = [f"{self.signature(prefix)} {{", "    int failed = 0;"]
        for at, (array, offset) in enumerate(zip(self._expected, self._offsets)):
            kind = C_TYPES[array.dtype]
            lines.append(f"    {kind} *const output{at} = ({kind} *)arena + {offset // array.itemsize};")
        lines += [*reset, f"    for (index_t step = 0; step < {self._steps}; step++) {{"]
        lines.append(f"        failed |= {prefix}_run({', '.join(arguments)});")
        for at, (value, array) in enumerate(zip(self._graph.outputs, self._expected, strict=True)):
            lines += [
                f"        for (index_t i = 0; i < {array[0].size}; i++) {{",
                f"            const {C_TYPES[array.dtype]} a = output{at}[i];",
                f"            const {C_TYPES[array.dtype]} b = test_output{at}[step * {array[0].size} + i];",
                f"            failed |= {self._differs(value, array)};",
                "        }",
            ]
        return [*lines, "    }", *reset, "    return failed;", "}"]

    def _differs(self, value: Value, expected: Array) -> str:
        if expected.dtype.kind == "f":
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-20)
            limit = number(_FLOAT_TOLERANCE * largest, FLOAT)
            return f"!(a == b || (a - b <= {limit} && b - a <= {limit}) || (isnan(a) && isnan(b)))"
        if self._is_exact or value.quantization is None:
            return "a != b"
        return f"a - b > {_STEP_TOLERANCE} || b - a > {_STEP_TOLERANCE}"


def _candidate(graph: Graph, seed: int) -> dict[str, Array]:
    """Made-up inputs. Each seed draws quantized ones from a narrower part of their range."""
    feeds, random = random_inputs(graph, seed=seed), np.random.default_rng(seed)
    for value in graph.inputs:
        if value.quantization is not None and value.quantization.is_per_tensor:
            limits, shape = np.iinfo(value.known_dtype), feeds[value.name].shape
            spread = (limits.max - limits.min) / 2 ** (1 + seed / 2)
            centre = np.clip(value.quantization.zero_point[0], limits.min + spread, limits.max - spread)
            feeds[value.name] = np.asarray(random.uniform(centre - spread, centre + spread, shape)).astype(
                value.known_dtype
            )
    return feeds
