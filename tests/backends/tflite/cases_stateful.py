"""Recurrent layers, subgraphs and variables."""

import numpy as np

from .cases import case
from .models import BOOL, FLOAT, INT32, RELU, TANH, VALID, Spec

_FEATURES = ["plain", "coupled", "peephole", "projection", "norm", "coupled+peephole+norm", "norm+projection"]
INPUTS, CELLS, BATCH, STEPS = 5, 8, 3, 6
SOURCE, UNPROJECTED = Spec("int8", 0.02, -9), Spec("int8", 0.008, -3)


def state(g, size, spec=FLOAT):
    return g.tensor(spec, (BATCH, size), isVariable=True)


def lstm_weights(g, features, scheme="float"):
    """Inputs 1 to 17 of an LSTM, the gains of its normalisation, and the size of its hidden state."""
    outputs = 4 if "projection" in features else CELLS

    def weights(shape, dtype="int8", reach=0.8):
        if scheme == "float":
            return g.weights(FLOAT, shape, reach / 2)
        dtype = dtype if scheme == "int8" else "int8"
        return g.weights(
            Spec(dtype, g.random.uniform(0.5, 1) * reach / (127 if dtype == "int8" else 32767)), shape
        )

    def bias(size, weight, operand_scale):
        if scheme != "int8":
            return g.weights(FLOAT, (size,))
        scale = g.table.tensors[weight].quantization.scale * operand_scale
        return g.constant(g.random.uniform(-0.5, 0.5, size) / scale, Spec("int32", scale))

    def gates(make, count=4):
        return [-1 if gate == 0 and "coupled" in features else make(gate) for gate in range(count)]

    def gain(gate):
        return weights((CELLS,), "int16", 2) if scheme == "int8" else g.weights(FLOAT, (CELLS,))

    gains = gates(gain) if "norm" in features else [-1] * 4
    tensors = gates(lambda _: weights((CELLS, INPUTS))) + gates(lambda _: weights((CELLS, outputs)))
    tensors += gates(lambda _: weights((CELLS,), "int16"), 3) if "peephole" in features else [-1] * 3
    scaled, scale = (gains, 2**-10) if "norm" in features else (tensors, SOURCE.scale)
    tensors += gates(lambda gate: bias(CELLS, scaled[gate], scale))
    if "projection" not in features:
        return [*tensors, -1, -1], gains, outputs
    projection = weights((outputs, CELLS), reach=0.3)
    return [*tensors, projection, bias(outputs, projection, UNPROJECTED.scale)], gains, outputs


@case(scheme=["float", "hybrid", "int8"], features=_FEATURES, time_major=[False, True])
def sequence_lstm(g, scheme, features, time_major):
    source = hidden = cell = FLOAT
    intermediates = None
    if scheme == "int8":
        source, hidden, cell = SOURCE, Spec("int8", 0.0085, 5), Spec("int16", 2**-12)
        inner = UNPROJECTED if "projection" in features else hidden
        intermediates = [g.tensor(Spec("int16", g.random.uniform(2e-4, 4e-4))) for _ in range(4)] + [
            g.tensor(inner)
        ]
    x = g.input(source, (STEPS, BATCH, INPUTS) if time_major else (BATCH, STEPS, INPUTS))
    tensors, gains, outputs = lstm_weights(g, features, scheme)
    inputs = [x, *tensors, state(g, outputs, hidden), state(g, CELLS, cell), *gains]
    options = {
        "timeMajor": time_major,
        "fusedActivationFunction": TANH,
        "asymmetricQuantizeInputs": time_major,
    }
    options |= {"cellClip": 0.9, "projClip": 0.5} if time_major else {}
    return g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, hidden, "UnidirectionalSequenceLSTM", intermediates, **options
    )


@case(activation=[TANH, RELU])
def lstm_steps_that_share_their_state(g, activation):
    rest = [*lstm_weights(g, "plain")[0], state(g, CELLS), state(g, CELLS)]
    inputs = [g.input(FLOAT, (BATCH, INPUTS)) for _ in range(2)]
    return [g.op("LSTM", [x, *rest], FLOAT, "LSTM", fusedActivationFunction=activation) for x in inputs]


@case(merged=[False, True])
def bidirectional_lstm(g, merged):
    inputs = [g.input(FLOAT, (STEPS, BATCH, INPUTS) if merged else (BATCH, STEPS, INPUTS))]
    inputs += lstm_weights(g, "peephole")[0] + lstm_weights(g, "plain")[0]
    inputs += [state(g, CELLS) for _ in range(4)] + [-1] * 9
    options = {"mergeOutputs": merged, "timeMajor": merged, "fusedActivationFunction": TANH}
    return g.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [FLOAT] * (2 - merged), "BidirectionalSequenceLSTM", **options
    )


def rnn_weights(g):
    return [
        *(g.weights(FLOAT, shape, 0.4) for shape in ((CELLS, INPUTS), (CELLS, CELLS), (CELLS,))),
        state(g, CELLS),
    ]


@case(time_major=[False, True])
def sequence_rnn(g, time_major):
    x = g.input(FLOAT, (STEPS, BATCH, INPUTS) if time_major else (BATCH, STEPS, INPUTS))
    options = {"timeMajor": time_major, "fusedActivationFunction": TANH if time_major else RELU}
    both = [x, *rnn_weights(g), *rnn_weights(g), -1, -1, -1]
    return [
        g.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn_weights(g)], FLOAT, "SequenceRNN", **options),
        *g.op("BIDIRECTIONAL_SEQUENCE_RNN", both, [FLOAT] * 2, "BidirectionalSequenceRNN", **options),
    ]


@case()
def rnn_steps(g):
    rest, inputs = rnn_weights(g), [g.input(FLOAT, (BATCH, INPUTS)) for _ in range(2)]
    return [g.op("RNN", [x, *rest], FLOAT, "RNN", fusedActivationFunction=TANH) for x in inputs]


@case(scheme=["float", "hybrid", "int8"])
def svdf_steps(g, scheme):
    source = result = memory = FLOAT
    features = over_time = FLOAT if scheme == "float" else Spec("int8", 0.011)
    bias = g.weights(FLOAT, (4,))
    if scheme == "int8":
        source, result = SOURCE, Spec("int8", 0.09, -20)
        memory, over_time = Spec("int16", 9e-4), Spec("int16", 3e-5)
        bias = g.constant(g.random.randint(-(2**25), 2**25, 4), Spec("int32", 2.7e-8))
    rest = [g.weights(features, (8, INPUTS)), g.weights(over_time, (8, 3)), bias, state(g, 24, memory)]
    inputs = [g.input(source, (BATCH, INPUTS)) for _ in range(4)]
    return [g.op("SVDF", [x, *rest], result, "SVDF", rank=2, fusedActivationFunction=RELU) for x in inputs]


@case(flag=[False, True])
def branches(g, flag):
    def branch(op):
        inner = g.model.subgraph()
        return inner.output(inner.op(op, [inner.input(FLOAT, (2, 3)), inner.input(FLOAT, (3,))]))

    inputs = [g.input(BOOL, (1,), flag), g.input(FLOAT, (2, 3)), g.input(FLOAT, (3,))]
    return g.op("IF", inputs, FLOAT, "If", thenSubgraphIndex=branch("ADD"), elseSubgraphIndex=branch("MUL"))


@case(trips=[0, 3], grows=[False, True])
def loop(g, trips, grows):
    condition, body = g.model.subgraph(), g.model.subgraph()
    count, _ = condition.input(INT32, ()), condition.input(FLOAT, (2, 3))
    condition.output(condition.op("GREATER", [count, condition.constant(0)], BOOL))
    count, x = body.input(INT32, ()), body.input(FLOAT, (2, 3))
    first, second = body.op("SPLIT", [body.constant(0), x], [FLOAT] * 2, "Split", numSplits=2)
    parts = [body.op("TANH", [second]), first, *[x] * grows]
    body.output(
        [
            body.op("SUB", [count, body.constant(1)], INT32),
            body.op("CONCATENATION", parts, FLOAT, "Concatenation"),
        ]
    )
    inputs = [g.input(INT32, (), trips), g.input(FLOAT, (2, 3))]
    return g.op(
        "WHILE",
        inputs,
        [INT32, FLOAT],
        "While",
        condSubgraphIndex=condition.index,
        bodySubgraphIndex=body.index,
    )


@case()
def composite(g):
    inner = g.model.subgraph()
    inner.output(inner.op("TANH", [inner.input(FLOAT, (2, 3))]))
    options = {"name": "squash", "decompositionSubgraphIndex": inner.index, "compositeAttributes": [0]}
    once = g.op("STABLEHLO_COMPOSITE", [g.input(FLOAT, (2, 3))], FLOAT, "StableHLOComposite", **options)
    return g.op("STABLEHLO_COMPOSITE", [once], FLOAT, "StableHLOComposite", **options)


@case()
def variable(g):
    def handle(subgraph):
        return subgraph.op("VAR_HANDLE", [], subgraph.tensor(INT32, type=13), "VarHandle", sharedName="total")

    start = g.model.subgraph()
    start.op("ASSIGN_VARIABLE", [handle(start), start.weights(FLOAT, (3,))], [])
    g.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    total = handle(g)
    before = g.op("READ_VARIABLE", [total], g.tensor(FLOAT, (3,)))
    g.op("ASSIGN_VARIABLE", [total, g.op("ADD", [before, g.input(FLOAT, (3,))])], [])
    return g.op("NEG", [g.op("READ_VARIABLE", [total], g.tensor(FLOAT, (3,)))])


@case(taken=[False, True])
def variable_in_subgraphs(g, taken):
    """The loop is given the handle, and the branches name the variable themselves."""

    def handle(subgraph):
        return subgraph.op("VAR_HANDLE", [], subgraph.tensor(INT32, type=13), "VarHandle", sharedName="total")

    def read(subgraph, total):
        return subgraph.op("READ_VARIABLE", [total], subgraph.tensor(FLOAT, (3,)))

    def update(subgraph, total, op_type):
        changed = subgraph.op(op_type, [read(subgraph, total), subgraph.weights(FLOAT, (3,))])
        subgraph.op("ASSIGN_VARIABLE", [total, changed], [])

    def carried(subgraph):
        subgraph.table.inputs = [subgraph.tensor(INT32, type=13), subgraph.tensor(INT32)]
        return subgraph.table.inputs

    condition, body, *branches = (g.model.subgraph() for _ in range(4))
    condition.output(condition.op("LESS", [carried(condition)[1], condition.constant(3)], BOOL))
    total, count = carried(body)
    update(body, total, "ADD")
    body.output([total, body.op("ADD", [count, body.constant(1)], body.tensor(INT32))])
    for branch, op_type in zip(branches, ("MUL", "SUB")):
        update(branch, handle(branch), op_type)
        branch.output(branch.op("NEG", [branch.input(FLOAT, (3,))], branch.tensor(FLOAT, (3,))))

    total, x = handle(g), g.input(FLOAT, (3,))
    g.op("ASSIGN_VARIABLE", [total, x], [])
    results = [g.tensor(INT32, type=13), g.tensor(INT32)]
    g.op("WHILE", [total, g.constant(0)], results, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    y = g.op(
        "IF",
        [g.input(BOOL, (), taken), x],
        g.tensor(FLOAT, (3,)),
        "If",
        thenSubgraphIndex=3,
        elseSubgraphIndex=4,
    )
    return g.op("ADD", [read(g, total), y])


@case()
def streaming_convolution(g):
    """As in a wake-word model: the last frames wait in a variable."""
    spec, frames = Spec("int8", 0.1, -7), (1, 3, 1, 4)

    def handle(subgraph):
        return subgraph.op(
            "VAR_HANDLE", [], subgraph.tensor(INT32, type=13), "VarHandle", sharedName="frames"
        )

    start = g.model.subgraph()
    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(np.full(frames, -7), spec)], [])
    g.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    variable = handle(g)
    parts = [g.op("READ_VARIABLE", [variable], g.tensor(spec, frames)), g.input(spec, (1, 2, 1, 4))]
    window = g.op("CONCATENATION", parts, spec, "Concatenation", axis=1)
    kept = g.op("SLICE", [window, g.constant([0, 2, 0, 0]), g.constant(frames)], g.tensor(spec, frames))
    g.op("ASSIGN_VARIABLE", [variable, kept], [])
    layer = [window, g.weights(Spec("int8", 0.004), (6, 5, 1, 4)), g.weights(Spec("int32", 0.0004), (6,))]
    return g.op("CONV_2D", layer, Spec("int8", 0.2), "Conv2D", padding=VALID, strideH=1, strideW=1)
