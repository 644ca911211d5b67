"""Subgraphs, sequences and functions."""

import numpy as np
import pytest

import mir
from mir import ops

from .models import check_model, f32, floats, parse

BRANCHES = """g (bool c, float[N,3] x, float[3] z) => (y) <float[3] w = {1, 2, 3}> {
    y = If (c) <
        then_branch = yes () => (a) { a = Mul(x, w) },
        else_branch = no () => (b) {
            b = If (c) <then_branch = never () => (d) { d = Neg(x) },
                else_branch = inner () => (e) { t = Add(x, z) e = Sub(t, w) }>
        }>
}"""


@pytest.mark.parametrize("condition", [True, False])
def test_branches_capture_values_from_any_depth(condition):
    check_model(parse(BRANCHES), {"c": np.array(condition), "x": floats(2, 3), "z": floats(3)})


def test_captured_constants_share_their_array_and_are_no_operands():
    graph = mir.load(parse(BRANCHES))
    branch = graph.outputs[0].producer
    assert {value.name for value in branch.captured} == {"c", "x", "z"}
    assert np.shares_memory(branch.then_branch.value("w").constant, graph.value("w").constant)


def test_a_branch_on_a_static_dim_is_resolved():
    model = parse("""g (float[N,1] x) => (y) <int64[1] one = {1}> {
        last = Shape <start = -1> (x)
        c = Equal(last, one)
        y = If (c) <then_branch = a () => (s) { s = Squeeze(x, one) },
            else_branch = b () => (i) { i = Identity(x) }>
    }""")
    assert str(check_model(model, {"x": floats(4, 1)}).outputs[0].shape) == "(N,)"


def test_branches_of_different_rank_leave_later_nodes_to_run_time():
    model = parse("""g (bool c, float[2,1,3] x) => (y) <int64[1] one = {1}> {
        v = If (c) <then_branch = a () => (s) { s = Squeeze(x, one) },
            else_branch = b () => (i) { i = Identity(x) }>
        t = Transpose(v)
        y = Softmax(t)
    }""")
    for condition in (True, False):
        check_model(model, {"c": np.array(condition), "x": floats(2, 1, 3)})


def test_a_branch_that_cannot_run_fails_only_when_taken():
    model = parse("""g (bool c, float[6] x) => (y) <int64[2] to = {4, -1}> {
        y = If (c) <then_branch = a () => (r) { r = Reshape(x, to) },
            else_branch = b () => (n) { n = Neg(x) }>
    }""")
    graph, x = mir.load(model), floats(6)
    assert mir.run(graph, {"c": np.array(False), "x": x})["y"].tolist() == (-x).tolist()
    with pytest.raises(mir.MirError, match="Reshape"):
        mir.run(graph, {"c": np.array(True), "x": x})


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_carried_tensor_may_grow(trips):
    """The halves are cut at the size of each iteration, not at that of the first."""
    model = parse("""g (int64 n, float[2] x) => (y) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool again, float[?] w) {
            again = Identity(c)
            left, right = Split <num_outputs = 2> (v)
            w = Concat <axis = 0> (right, x, left)
        }>
    }""")
    check_model(model, {"n": np.array(trips), "x": f32(1, 2)})


def test_a_loop_without_a_condition_ignores_that_of_its_body():
    """The spec's table of loop modes says so. ONNX Runtime stops after one iteration."""
    model = parse("""g (int64 n, float[1] x) => (y) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Not(c)
            w = Add(v, v)
        }>
    }""")
    assert mir.run(mir.load(model), {"n": np.array(3), "x": f32(1)})["y"] == 8


def test_a_while_loop_with_a_carried_counter():
    model = parse("""g (float limit) => (last, all) <int64 start = {1}, bool yes = {1}> {
        last, all = Loop ("", yes, start) <body = b (int64 i, bool c, int64 v) => (again, w, f) {
            w = Add(v, v)
            f = Cast <to = 1> (w)
            again = Less(f, limit)
        }>
    }""")
    check_model(model, {"limit": np.array(20, np.float32)})


def test_a_loop_collects_tensors_of_different_sizes_in_a_sequence():
    model = parse("""g (int64 n, float[5] x) => (y, count) <int64[1] zero = {0}> {
        empty = SequenceEmpty()
        parts = Loop (n, "", empty) <body = b (int64 i, bool c, seq(float[?]) s) => (again, t) {
            again = Identity(c)
            stop = Unsqueeze(i, zero)
            head = Slice(x, zero, stop)
            t = SequenceInsert(s, head)
        }>
        y = ConcatFromSequence <axis = 0> (parts)
        count = SequenceLength(parts)
    }""")
    check_model(model, {"n": np.array(4), "x": floats(5)})


def test_sequence_map_sees_outer_values():
    model = parse("""g (float[4,2] x, float[2] z) => (y) {
        rows = SplitToSequence(x)
        moved = SequenceMap (rows) <body = b (float[1,2] row) => (float[1,2] sum) { sum = Add(row, z) }>
        y = ConcatFromSequence <axis = 0> (moved)
    }""")
    assert mir.run(mir.load(model), {"x": np.ones((4, 2), "f"), "z": f32(1, 2)})["y"].tolist() == [[2, 3]] * 4


SCAN_BODY = (
    "body = b (float[2] s, float[2] row) => (float[2] t, float[2] u) { t = Add(s, row) u = Mul(t, z) }"
)


def test_scan_axes_and_directions():
    model = parse(f"""g (float[2] start, float[2,T] x, float[2] z) => (last, all) {{
        last, all = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1], {SCAN_BODY}>
    }}""")
    graph = check_model(model, {"start": floats(2), "x": floats(2, 5), "z": f32(2, 3)})
    assert str(graph.outputs[1].shape) == "(2, T)"


def test_scan_8_has_a_batch_axis():
    text = f"""g (float[3,2] start, float[3,4,2] x, float[2] z) => (last, all) {{
        last, all = Scan ("", start, x) <num_scan_inputs = 1, directions = [1], {SCAN_BODY}>
    }}"""
    check_model(parse(text, opset=8), {"start": floats(3, 2), "x": floats(3, 4, 2), "z": f32(2, 3)})


FUNCTIONS = """g (float[N,3] x) => (y, z) {
    [first] y = local.Block <slope = 0.5> (x)
    [second] z = local.Block(y)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Block <slope: float = 0.25> (a) => (b) {
    t = local.Leak <alpha: float = @slope> (a)
    b = Softmax(t)
}
<domain: "local", opset_import: ["": 21]>
Leak <alpha> (a, low) => (b) {
    t = LeakyRelu <alpha: float = @alpha> (a)
    b = Clip(t, low)
}"""


def test_local_functions_are_expanded_with_their_attributes():
    graph = check_model(parse(FUNCTIONS), {"x": floats(2, 3)})
    leaks = [op for op in graph.operations if isinstance(op, ops.LeakyRelu)]
    assert [(op.alpha, op.origin.scope[0]) for op in leaks] == [(0.5, "first"), (0.25, "second")]


def chain_of_functions(count, calls, last="Relu"):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    text = "g (float[1] x) => (y) { y = local.F0(x) }"
    for index in range(count):
        callee = f"local.F{index + 1}" if index + 1 < count else last
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        text += f"\n{header} F{index} (v0) => (v{calls}) {{ {body} }}"
    return parse(text)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain_of_functions(3, 1, last="local.F0"), "'F0' calls itself"),
        (chain_of_functions(500, 1), "nest more than 32 deep"),
        (chain_of_functions(25, 3), "expand to more than 1,000,000 nodes"),
    ],
)
def test_functions_that_never_end_are_refused(model, message):
    with pytest.raises(mir.MirError, match=message):
        mir.load(model)


def nested_ifs(depth):
    model = parse("g (bool c, float[1] x) => (y0) { }")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        other = node.attribute.add(name="else_branch", type="GRAPH").g
        other.node.add(op_type="Identity", input=["x"], output=[f"z{level}"])
        other.output.add(name=f"z{level}")
        graph = node.attribute.add(name="then_branch", type="GRAPH").g
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
    return model


def test_nesting_has_a_limit():
    assert mir.run(mir.load(nested_ifs(20)), {"c": np.array(True), "x": f32(1)})["y0"] == -1
    with pytest.raises(mir.MirError, match="nest more than 32 deep"):
        mir.load(nested_ifs(40))


def test_nested_loops_that_grow_have_a_limit():
    nodes = "w12 = Concat <axis = 0> (v12, v12)"
    for k in range(12, 0, -1):
        body = f"b (i{k}, c{k}, v{k}) => (c{k}, w{k}) {{ {nodes} }}"
        nodes = f'w{k - 1} = Loop (n, "", v{k - 1}) <body = {body}>'
    with pytest.raises(mir.MirError, match="change shape nest more than 6 deep"):
        mir.load(parse(f"g (int64 n, float[1] v0) => (w0) {{ {nodes} }}"))


def test_nested_loops_that_hand_a_shape_from_variable_to_variable_have_a_limit():
    """Each needs five passes, so six of them would need 15,625."""
    nodes = "y6 = Relu (x)"
    for k in range(5, -1, -1):
        nodes += f" w{k} = Concat <axis = 0> (p{k}, y{k + 1})"
        body = f"b (i{k}, c{k}, p{k}, q{k}, r{k}, s{k}) => (c{k}, w{k}, p{k}, q{k}, r{k}) {{ {nodes} }}"
        nodes = f'y{k}, t{k}, u{k}, v{k} = Loop (n, "", x, x, x, x) <body = {body}>'
    with pytest.raises(mir.MirError, match="more than 64 passes"):
        mir.load(parse(f"g (int64 n, float[1] x) => (y0) {{ {nodes} }}"))


@pytest.mark.parametrize(
    "question",
    [
        "c = Greater (n, zero)",
        "e = Equal (n, zero) c = Not (e)",
        "c = Cast <to = 9> (n)",
        "f = Cast <to = 1> (n) c = Cast <to = 9> (f)",
        "m = Min (n, one) c = Equal (m, one)",
    ],
)
@pytest.mark.parametrize("length", [0, 2])
def test_a_branch_for_an_empty_input_is_kept(question, length):
    model = parse(f"""g (float[N] past, float[1] x) => (y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        n = Size (past) {question}
        y = If (c) <then_branch = a () => (t) {{ t = Neg (x) }}, else_branch = b () => (u) {{ u = Abs (x) }}>
    }}""")
    check_model(model, {"past": np.ones(length, np.float32), "x": f32(3)})


def test_a_loop_counter_declared_as_a_vector_is_one():
    model = parse("""
        g (int64[1] n, bool[1] go) => (int64[A, 1] js, bool[A, 1] fs) {
            js, fs = Loop(n, go)<body = step (int64[1] i, bool[1] c) => (bool[1] d, int64[1] j, bool[1] f) {
                d = Identity(c)  j = Identity(i)  f = Identity(c)
            }>
        }
    """)
    check_model(model, {"n": np.int64([3]), "go": np.array([True])})
