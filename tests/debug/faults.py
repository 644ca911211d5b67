"""Copies of a graph with one thing changed."""

import mir
from mir import ops


def first(graph, op_class, condition=lambda op: True, skip=0):
    return [op for op in graph.operations if isinstance(op, op_class) and condition(op)][skip]


def rebuilt(graph, remake, keep_names=True):
    """`remake(op, operands, new_graph)` gives each op's twin. Shapes are inferred again."""
    twin = mir.Graph()
    values = {
        x: twin.typed_input(x.name if keep_names else f"in{i}", x.type) for i, x in enumerate(graph.inputs)
    }
    for op in graph.operations:
        new = remake(op, [values[operand] for operand in op.inputs], twin)
        twin.add(new)
        values.update(zip(op.outputs, new.outputs))
        for old in op.outputs:
            if keep_names and old.is_named:
                twin.rename(values[old], old.name)
    for output in graph.outputs:
        twin.output(values[output])
    return twin


def anonymous(graph):
    """No tensor keeps its name."""
    return rebuilt(graph, lambda op, operands, _: op.copy_with_inputs(operands), keep_names=False)


def scrambled(graph):
    """Every tensor has the name of another, as where two exporters both number them."""
    twin = anonymous(graph)
    names = [value.name for op in graph.operations for value in op.outputs if value.is_named]
    for value, name in zip((value for op in twin.operations for value in op.outputs), names[2:]):
        if not twin.has_name(name):
            twin.rename(value, name)
    return twin


def changed(graph, target, **attributes):
    return rebuilt(
        graph, lambda op, operands, _: op.copy_with_inputs(operands, **(attributes if op is target else {}))
    )


def with_weight(graph, target, change):
    def remake(op, operands, _):
        if op is target.weight.producer:
            return ops.Constant(data=change(op.value), quantization=op.quantization)
        return op.copy_with_inputs(operands)

    return rebuilt(graph, remake)


def running_sum(decay=1.0, start=0.0):
    """y = x + the last y, times `decay`."""
    graph = mir.Graph()
    x = graph.input("x", "float32", (4,))
    total = graph.add(ops.ReadState(graph.constant([start] * 4, "float32"), state="total"))
    y = graph.add(ops.Add(x, total, name="sum"))
    graph.add(
        ops.WriteState(graph.add(ops.Mul(y, graph.constant(decay, "float32"), name="decay")), state="total")
    )
    graph.output(y, "y")
    return graph


def without_state(graph):
    """Every step starts from the initial values."""

    def remake(op, operands, _):
        return ops.Identity(*operands) if isinstance(op, ops.StateAccess) else op.copy_with_inputs(operands)

    return rebuilt(graph, remake)
