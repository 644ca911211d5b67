"""A model as the CMSIS-NN calls that TFLite Micro would make, without the cost of its interpreter.

Ops that CMSIS-NN lacks become memcpy, a lookup table or a plain loop, which is less than TFLite Micro spends.
"""

from __future__ import annotations

import math
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

import mir
from mir import ops
from mir.backends.cpu.ir.arena import Lifetimes
from mir.backends.cpu.ir.views import INT8, Buffer
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.graph import Graph
from mir.graph.states import expose_states
from mir.integer.fixed_point import CommonScale, Multiplier, mean_multiplier, mul_multiplier, scaling_of
from mir.integer.lstm import LstmScaling
from mir.integer.rescaling import rescaling_of
from mir.integer.tables import SoftmaxTable
from mir.ops.activation import bounds_of

from . import board

_SCRATCH_BYTES = 1 << 17


def build_library(checkout: Path, core: str, folder: Path) -> Path:
    """The integer kernels at -O2. An archive that is already there is kept."""
    archive = folder / "libcmsis.a"
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        skipped = ("f16", "f32", "flt", "_s4", "svdf", "transpose_conv", "batch_matmul")
        sources = [
            str(p) for p in checkout.glob("Source/*/*.c") if not any(word in p.name for word in skipped)
        ]
        subprocess.run(
            [*board.gcc(core), "-O2", f"-I{checkout}/Include", "-c", *sources], cwd=folder, check=True
        )
        subprocess.run(["arm-none-eabi-ar", "rcs", archive, *folder.glob("*.o")], check=True)
    return archive


def write(graph: Graph, folder: Path, has_helium: bool) -> None:
    """net.c and net.h, with the functions that mir exports. `graph` is int8, in TFLite Micro's rounding."""
    initial = (
        mir.run(
            graph,
            {x.name: np.zeros(_shape(x), x.dtype) for x in graph.inputs},
            [s.initial.name for s in graph.states],
        )
        if graph.states
        else {}
    )
    exposed = expose_states(graph)[0] if graph.states else graph
    calls = _Calls(mir.optimize(exposed, ["dead_code", "shapes", "constants"]), len(graph.states), has_helium)
    state = b"".join(
        initial[s.initial.name].tobytes().ljust(_bytes(s.read) + 3 & ~3, b"\0") for s in graph.states
    )
    tensors = [f"const void *input{at}" for at in range(len(graph.inputs))]
    tensors += [f"void *output{at}" for at in range(len(graph.outputs))]
    run = f"int net_run({', '.join([*tensors, *['void *state'] * bool(state), 'void *arena'])})"
    macros = f"#define NET_ARENA_BYTES {calls.arena_bytes}\n#define NET_STATE_BYTES {len(state)}\n"
    (folder / "net.h").write_text(f"{macros}{run};\nvoid net_reset(void *state);\n")
    # The initial state is left out of the flash that is counted.
    reset = f"uint8_t initial[] = {{{','.join(map(str, state or b'0'))}}};\n"
    reset += f"void net_reset(void *state) {{ memcpy(state, initial, {len(state)}); }}"
    opening = f"{run} {{\ncmsis_nn_context scratch = {{arena, {_SCRATCH_BYTES}}};\nint status = 0;"
    includes = ['#include "arm_nnfunctions.h"', '#include "arm_nnsupportfunctions.h"']
    (folder / "net.c").write_text(
        "\n".join([*includes, *calls.constants, reset, opening, *calls.lines, "return status; }\n"])
    )


def _shape(value: Value) -> list[int]:
    return [int(str(size)) for size in value.dims]


def _bytes(value: Value) -> int:
    return math.prod(_shape(value)) * value.known_dtype.itemsize


def _braces(*members: Any) -> str:
    return "{" + ", ".join(map(str, members)) + "}"


def _struct(kind: str, *members: Any) -> str:
    return f"&(cmsis_nn_{kind}){_braces(*members)}"


def _dims(*sizes: int) -> str:
    return _struct("dims", *[1] * (4 - len(sizes)), *sizes)


def _zero(value: Value) -> int:
    return scaling_of(value).zero_point


def _pair(multiplier: Multiplier) -> str:
    return f"{int(multiplier.mantissa.item())}, {int(multiplier.shift.item())}"


def _is_fused(op: Operation) -> bool:
    return isinstance(op, ops.Relu | ops.Clip) and op.x.quantization == op.output.quantization


def _bounds(op: Operation) -> tuple[int, int]:
    user = next(iter(op.output.uses)).operation if op.output.uses else None
    return (
        scaling_of(op.output).clip_bounds(*bounds_of(user))
        if isinstance(user, ops.Relu | ops.Clip) and _is_fused(user)
        else (-128, 127)
    )


class _Calls(Visitor[None]):
    def __init__(self, graph: Graph, states: int, has_helium: bool) -> None:
        self.constants: list[str] = []
        self.lines: list[str] = []
        self.has_helium = has_helium
        steps = [op for op in graph.operations if not isinstance(op, ops.Constant)]
        buffers = {value: Buffer(INT8, _bytes(value)) for value in graph.inputs}
        for op in steps:
            is_alias = _is_fused(op) or isinstance(op, ops.View | ops.Bitcast)
            buffers |= {y: buffers[op.inputs[0]] if is_alias else Buffer(INT8, _bytes(y)) for y in op.outputs}
        touched = [[buffers[x] for x in op.inputs + op.outputs if x in buffers] for op in steps]
        lifetimes = Lifetimes([*touched, [buffers[y] for y in graph.outputs]], set(buffers.values()))
        offsets, size = lifetimes.place({buffer: _bytes(value) for value, buffer in buffers.items()})
        self.arena_bytes = _SCRATCH_BYTES + size
        places = {
            buffer: f"(int8_t *)arena + {_SCRATCH_BYTES + offset}" for buffer, offset in offsets.items()
        }
        starts = np.cumsum([0, *(_bytes(x) + 3 & ~3 for x in graph.inputs[len(graph.inputs) - states :])])
        in_state = [f"(int8_t *)state + {start}" for start in starts[:-1]]
        inputs = [f"(int8_t *)input{at}" for at in range(len(graph.inputs) - states)] + in_state
        outputs = [f"(int8_t *)output{at}" for at in range(len(graph.outputs) - states)]
        places |= {buffers[x]: place for x, place in zip(graph.inputs + graph.outputs, inputs + outputs)}
        self.places = {value: places[buffer] for value, buffer in buffers.items()}
        for op in steps:
            if buffers[op.outputs[0]] is not buffers.get(op.inputs[0]):
                self.visit(op)
        for y, place in zip(graph.outputs[len(outputs) :], in_state):
            self.lines.append(f"memcpy({place}, {self.at(y)}, {_bytes(y)});")

    def at(self, value: Value) -> str:
        return self.places.get(value) or self.array(np.asarray(value.constant))

    def array(self, data: Array, dtype: Any = None) -> str:
        kind, name = f"{np.dtype(dtype or data.dtype)}_t", f"c{len(self.constants)}"
        self.constants.append(
            f"static const {kind} {name}[] __attribute__((aligned(4))) = {_braces(*data.ravel().tolist())};"
        )
        return f"({kind} *){name}"

    def call(self, function: str, *arguments: Any) -> None:
        self.lines.append(f"status |= {function}({', '.join(map(str, arguments))});")

    def visit_Operation(self, op: Operation, *arguments: Any) -> None:
        raise NotImplementedError(f"no CMSIS-NN call for {op.label}")

    def _per_channel(self, op: Operation, count: int) -> list[str]:
        return [
            self.array(np.broadcast_to(part, count), np.int32)
            for part in Multiplier.of(rescaling_of(op).factors)
        ]

    def visit_Conv2D(self, op: ops.Conv2D) -> None:
        weight, x, y = np.asarray(op.weight.constant), _shape(op.x), _shape(op.output)
        rows, columns = op.static_geometry(x[1:3], weight.shape[2:])
        is_depthwise = weight.shape[1] == 1 and op.groups > 1
        weight = weight.transpose((1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1))
        tiles = [
            _braces(getattr(columns, name), getattr(rows, name)) for name in ("stride", "before", "dilation")
        ]
        settings = [
            -_zero(op.x),
            _zero(op.output),
            *[y[3] // x[3]] * is_depthwise,
            *tiles,
            _braces(*_bounds(op)),
        ]
        self.call(
            "arm_depthwise_conv_wrapper_s8" if is_depthwise else "arm_convolve_wrapper_s8",
            "&scratch",
            _struct("dw_conv_params" if is_depthwise else "conv_params", *settings),
            _struct("per_channel_quant_params", *self._per_channel(op, y[3])),
            *(_dims(*x), self.at(op.x), _dims(*weight.shape), self.array(weight)),
            *(_dims(y[3]), self.at(op.bias) if op.bias else "NULL", _dims(*y), self.at(op.output)),
        )

    def visit_FullyConnected(self, op: ops.FullyConnected) -> None:
        weight, factors = np.asarray(op.weight.constant), rescaling_of(op).factors
        (outputs, depth), rows = weight.shape, math.prod(_shape(op.x)[:-1])
        bias = np.zeros(outputs, np.int32) if op.bias is None else np.asarray(op.bias.constant)
        sums = self.array(bias - _zero(op.x) * weight.sum(1), np.int32) if self.has_helium else "NULL"
        is_one = len(factors) == 1
        self.call(
            "arm_fully_connected_s8" if is_one else "arm_fully_connected_per_channel_s8",
            _struct("context", sums, 0),
            _struct("fc_params", -_zero(op.x), 0, _zero(op.output), _braces(*_bounds(op))),
            _struct("per_tensor_quant_params", _pair(Multiplier.of(factors)))
            if is_one
            else _struct("per_channel_quant_params", *self._per_channel(op, outputs)),
            *(_dims(rows, 1, 1, depth), self.at(op.x), _dims(depth, 1, 1, outputs), self.array(weight)),
            *(_dims(outputs), "NULL" if self.has_helium else self.array(bias)),
            *(_dims(rows, 1, 1, outputs), self.at(op.output)),
        )

    def visit_WindowPool(self, op: ops.WindowPool) -> None:
        rows, columns = op.static_geometry(_shape(op.x)[1:3], op.window_size)
        tiles = (
            _braces(columns.stride, rows.stride),
            _braces(columns.before, rows.before),
            _braces(*_bounds(op)),
        )
        self.call(
            "arm_avgpool_s8" if op.averages else "arm_max_pool_s8",
            *("&scratch", _struct("pool_params", *tiles), _dims(*_shape(op.x)), self.at(op.x)),
            *(_dims(*op.window_size, 1), _dims(*_shape(op.output)), self.at(op.output)),
        )

    def visit_Add(self, op: ops.Add | ops.Mul) -> None:
        a, b, result = map(scaling_of, (op.a, op.b, op.output))
        run, size = min(map(_bytes, op.inputs)), _bytes(op.output)
        if run not in (size, _shape(op.output)[-1]):
            self.visit_Operation(op)
        first, second, target = (self.at(x) + " + i" * (_bytes(x) == size) for x in (*op.inputs, op.output))
        self.lines.append(f"for (int i = 0; i < {size}; i += {run})")
        if isinstance(op, ops.Add):
            common = CommonScale.of(a, b)
            operands = [-a.zero_point, _pair(common.a), -b.zero_point, _pair(common.b), common.left_shift]
            multiplier = common.to(result)
        else:
            operands, multiplier = [-a.zero_point, -b.zero_point], mul_multiplier(a, b, result)
        self.call(
            f"arm_elementwise_{op.type_name.lower()}_s8",
            *(first, second, *operands, target, result.zero_point),
            *(_pair(multiplier), *_bounds(op), run),
        )

    visit_Mul = visit_Add

    def visit_Softmax(self, op: ops.Softmax) -> None:
        table, length = SoftmaxTable.of(float(scaling_of(op.x).scale)), _shape(op.x)[-1]
        arguments = f"{_bytes(op.x) // length}, {length}, {_pair(table.multiplier)}, {-table.radius}"
        self.lines.append(f"arm_softmax_s8({self.at(op.x)}, {arguments}, {self.at(op.output)});")

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> None:
        scaling, (batches, steps, inputs), cells = LstmScaling(op), _shape(op.x), _shape(op.initial_cell)[1]
        gates = []
        for gate in (2, 0, 3, 1):  # forget, input, cell, output
            rows, parts = slice(gate * cells, (gate + 1) * cells), []
            for weight, bias, operand, factors in (
                (op.weight, np.asarray(op.bias.constant)[rows], op.x, scaling.from_input),
                (op.recurrence, 0, op.initial_hidden, scaling.from_hidden),
            ):
                matrix = np.asarray(weight.constant)[rows]
                sums = self.array(bias - _zero(operand) * matrix.sum(1), np.int32)
                parts += [_pair(Multiplier.of(factors[rows][0])), self.array(matrix), sums]
            gates.append(_braces(*parts, "NULL", "ARM_TANH" if gate == 3 else "ARM_SIGMOID"))
        settings = [
            0,
            batches,
            steps,
            inputs,
            cells,
            -_zero(op.x),
            _pair(scaling.kept),
            _pair(scaling.update),
        ]
        settings += [
            scaling.cell_limit or 32767,
            scaling.cell_bits - 15,
            _pair(scaling.to_hidden),
            _zero(op.initial_hidden),
        ]
        self.constants.append(f"static const cmsis_nn_lstm_params lstm = {_braces(*settings, *gates)};")
        buffers = _struct("lstm_context", *(f"(char *)arena + {at * _SCRATCH_BYTES // 4}" for at in range(3)))
        self.call("arm_lstm_unidirectional_s8", self.at(op.x), self.at(op.outputs[0]), "&lstm", buffers)

    def visit_Pad(self, op: ops.Pad) -> None:
        sides = (_dims(*np.asarray(side.constant)) for side in (op.before, op.after))
        self.call("arm_pad_s8", self.at(op.x), self.at(op.output), _zero(op.x), _dims(*_shape(op.x)), *sides)

    def visit_Transpose(self, op: ops.Transpose) -> None:
        order = _struct("transpose_params", 4, f"(const uint32_t[]){_braces(*op.permutation)}")
        self.call(
            "arm_transpose_s8",
            self.at(op.x),
            self.at(op.output),
            _dims(*_shape(op.x)),
            _dims(*_shape(op.output)),
            order,
        )

    def visit_ReduceMean(self, op: ops.ReduceMean) -> None:
        axes, source = op.reduced_axes(op.x.rank), scaling_of(op.x)
        count, inner = (
            math.prod(_shape(op.x)[axis] for axis in axes),
            math.prod(_shape(op.x)[max(axes) + 1 :]),
        )
        multiplier = _pair(mean_multiplier(source, scaling_of(op.output), count))
        self.lines += [
            f"for (int i = 0; i < {_bytes(op.output)}; i++) {{ int32_t sum = {-count * source.zero_point};",
            f"const int8_t *x = {self.at(op.x)} + i / {inner} * {count * inner} + i % {inner};",
            f"for (int k = 0; k < {count}; k++) sum += x[k * {inner}];",
            f"sum = arm_nn_requantize(sum, {multiplier}) + {_zero(op.output)};",
            f"({self.at(op.output)})[i] = CLAMP(sum, 127, -128); }}",
        ]

    def visit_Unary(self, op: ops.Unary | ops.Requantize) -> None:
        (table,) = mir.compile(op.output.graph, "interpreter").evaluate(
            op, [np.arange(256).astype(op.x.known_dtype)]
        )
        element = f"({self.array(table)})[(uint8_t)({self.at(op.x)})[i]]"
        self.lines.append(f"for (int i = 0; i < {_bytes(op.x)}; i++) ({self.at(op.output)})[i] = {element};")

    visit_Requantize = visit_Unary

    def visit_Concat(self, op: ops.Concat | ops.Split) -> None:
        whole, parts = (op.output, op.inputs) if isinstance(op, ops.Concat) else (op.x, op.outputs)
        runs, start = math.prod(_shape(whole)[: op.axis]), 0
        for part in parts:
            size = _bytes(part) // runs
            places = (
                f"{self.at(whole)} + i * {_bytes(whole) // runs} + {start}",
                f"{self.at(part)} + i * {size}",
            )
            to, source = places if isinstance(op, ops.Concat) else places[::-1]
            self.lines.append(f"for (int i = 0; i < {runs}; i++) memcpy({to}, {source}, {size});")
            start += size

    visit_Split = visit_Concat

    def visit_Slice(self, op: ops.Slice) -> None:
        positions = np.arange(_bytes(op.x)).reshape(_shape(op.x))
        for axis, *bounds in zip(op.axes, *(np.asarray(x.constant).tolist() for x in op.inputs[1:])):
            positions = positions[(*[slice(None)] * axis, slice(*bounds))]
        if np.ptp(positions) >= positions.size:
            self.visit_Operation(op)
        self.lines.append(
            f"memcpy({self.at(op.output)}, {self.at(op.x)} + {positions.min()}, {positions.size});"
        )
