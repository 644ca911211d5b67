"""A function that runs the model on stored inputs, and compares its outputs with the interpreter's."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.samples import random_inputs

from ..codegen.literals import number, write_array
from ..ir.plan import interpreter
from ..ir.views import C_TYPES, FLOAT, Array
from .state import StateBuffer

_VECTORS, _CANDIDATES = 2, 8
_STREAMED_STEPS = 32
"""A wrong state shows only once it reaches an output, and wake-word models remember over 20 frames."""
_FLOAT_TOLERANCE = 1e-3
"""Of an output's largest magnitude. Sums in another order stay well within it."""
_TOLERANCE_AFTER_TIES = 0.05
"""Where computed floats are rounded, a tie may fall either way, and later layers amplify that step."""


class SelfTest:
    """Picks the inputs, runs the interpreter on them, and writes both as C.

    The graph's last inputs and outputs are the states. The function keeps outputs in the arena, from byte
    `start` on. `is_exact` says that the model computes no float.
    """

    def __init__(self, graph: Graph, state: StateBuffer, start: int, is_exact: bool) -> None:
        self._state, self._is_exact = state, is_exact
        self._has_ties = not is_exact and any(map(_rounds_computed_floats, graph.walk()))
        inputs, self._outputs = (side[: len(side) - len(state)] for side in (graph.inputs, graph.outputs))
        executor = interpreter()(graph)

        def run(feeds: dict[str, Array], states: Sequence[Array]) -> list[Array]:
            results = executor(feeds | {x.name: each for x, each in zip(graph.inputs[len(inputs) :], states)})
            return [results[y.name] for y in graph.outputs]

        # A saturated output, as a softmax gives for most noise, would hide a wrong number.
        candidates = [_candidate(graph, seed) for seed in range(_CANDIDATES)]
        try:
            candidates.sort(key=lambda feeds: -sum(len(np.unique(y)) for y in run(feeds, state.initial)))
        except MirError as error:
            raise MirError(
                f"the model rejects the self-test's made-up inputs, so leave that out: {error}"
            ) from error
        self._steps, self._last_state, results = _STREAMED_STEPS if state else _VECTORS, state.initial, []
        for step in range(self._steps):
            results.append(run(candidates[step % _VECTORS], self._last_state))
            self._last_state = results[-1][len(self._outputs) :]
        self._inputs = [np.stack([feeds[x.name] for feeds in candidates[:_VECTORS]]) for x in inputs]
        self._expected = [np.stack([each[at] for each in results]) for at in range(len(self._outputs))]
        self.constant_bytes = sum(array.nbytes for array in self._inputs + self._expected)
        sizes = (-(-array[0].nbytes // 8) * 8 for array in self._expected)
        *self._offsets, self.arena_bytes = itertools.accumulate(sizes, initial=start)

    def signature(self, prefix: str) -> str:
        return f"int {prefix}_self_test({'void *state, ' * bool(self._state)}void *arena)"

    def declaration(self, prefix: str) -> str:
        resets = "\n * It resets the state, before and after." * bool(self._state)
        comment = "Runs the model on stored inputs. Returns 0 if its outputs are the stored ones, and else 1."
        return f"\n/* {comment}{resets} */\n{self.signature(prefix)};\n"

    def write(self, out: TextIO, prefix: str) -> None:
        for kind, arrays in (("input", self._inputs), ("output", self._expected)):
            for at, array in enumerate(arrays):
                out.write(f"/* The self-test's {kind}{at}, {len(array)} times over */\n")
                write_array(out, f"test_{kind}{at}", array)
        out.writelines(f"{line}\n" for line in self._lines(prefix))

    def _lines(self, prefix: str) -> Sequence[str]:
        has_state = bool(self._state)
        reset = [f"    {prefix}_reset(state);"] * has_state
        arguments = [f"test_input{at} + step % {_VECTORS} * {x[0].size}" for at, x in enumerate(self._inputs)]
        arguments += [f"output{at}" for at in range(len(self._expected))] + ["state"] * has_state + ["arena"]
        lines = [f"{self.signature(prefix)} {{", "    int failed = 0;"]
        for at, (array, offset) in enumerate(zip(self._expected, self._offsets)):
            kind = C_TYPES[array.dtype]
            lines.append(f"    {kind} *const output{at} = ({kind} *)arena + {offset // array.itemsize};")
        lines += [*reset, f"    for (index_t step = 0; step < {self._steps}; step++) {{"]
        lines.append(f"        failed |= {prefix}_run({', '.join(arguments)});")
        for at, (value, array) in enumerate(zip(self._outputs, self._expected, strict=True)):
            lines += [
                f"        for (index_t i = 0; i < {array[0].size}; i++) {{",
                f"            const {C_TYPES[array.dtype]} a = output{at}[i];",
                f"            const {C_TYPES[array.dtype]} b = test_output{at}[step * {array[0].size} + i];",
                f"            failed |= {self._differs(value, array)};",
                "        }",
            ]
        return [*lines, "    }", *self._state_check(), *reset, "    return failed;", "}"]

    def _state_check(self) -> list[str]:
        """Lines that compare a checksum of the last state: a detector outputs 0 for most made-up inputs."""
        if not (self._is_exact and self._state):
            return []
        lines, checksum = ["    uint32_t checksum = 0;"], 0
        for offset, array in zip(self._state.offsets, self._last_state, strict=True):
            element = f"(({C_TYPES[array.dtype]} *)state)[{offset // array.itemsize} + i]"
            lines.append(f"    for (index_t i = 0; i < {array.size}; i++)")
            lines.append(f"        checksum = 31 * checksum + (uint32_t){element};")
            for each in array.reshape(-1).tolist():
                checksum = (31 * checksum + each) % 2**32
        return [*lines, f"    failed |= checksum != {checksum}u;"]

    def _differs(self, value: Value, expected: Array) -> str:
        if expected.dtype.kind == "f":
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-20)
            tolerance = _TOLERANCE_AFTER_TIES if self._has_ties else _FLOAT_TOLERANCE
            limit = number(tolerance * float(largest), FLOAT)
            return f"!(a == b || (a - b <= {limit} && b - a <= {limit}) || (isnan(a) && isnan(b)))"
        if not self._has_ties or value.quantization is None:
            return "a != b"
        steps = round(_TOLERANCE_AFTER_TIES * 256**expected.itemsize)
        return f"a - b > {steps} || b - a > {steps}"


def _rounds_computed_floats(op: Operation) -> bool:
    takes_floats = any(x.producer is not None and x.known_dtype.kind == "f" for x in op.data_operands)
    return op.computes_in_floats or (op.is_discontinuous and takes_floats)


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
