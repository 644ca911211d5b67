import pytest

import mir
from mir import ops
from mir.rewrite import Rule, apply_rules, rule


def parse(body, inputs="%x: float32[N, 4]"):
    return mir.parse(f"graph({inputs}) {{\n{body}\n}}")


def kinds(graph):
    return [op.type_name for op in graph.walk()]


@rule(ops.Neg)
def double_negation(op, rewriter):
    if not isinstance(op.x.producer, ops.Neg):
        rewriter.decline("its operand is no Neg")
    rewriter.replace(op, op.x.producer.x)


@rule(ops.Identity)
def identity(op, rewriter):
    rewriter.replace(op, op.x)


def swap(old, new, **options):
    return rule(old, name=f"to_{new.__name__}", **options)(
        lambda op, rewriter: rewriter.replace(op, new(op.x))
    )


def test_names_and_origins_survive_and_dead_ops_go():
    graph = parse('%a = Relu(Neg(Neg(%x))) from Act "act" in net; %y = Exp(%a); return %y')
    report = apply_rules(graph, [double_negation, swap(ops.Relu, ops.Abs)])
    graph.verify()
    assert kinds(graph) == ["Abs", "Exp"]
    made = graph.value("a").producer
    assert (made.name, made.origin.op_type, made.origin.scope) == ("act", "Act", ("net",))
    assert report.fired == {"double_negation": 1, "to_Abs": 1}
    assert report.declined == []


def test_the_report_says_why_a_rule_did_not_fire():
    report = apply_rules(parse('%y = Neg(%x) named "minus"; return %y'), [double_negation])
    assert not report.changed
    assert str(report) == "double_negation: not at Neg 'minus': its operand is no Neg"


def test_priority_decides_and_then_order():
    rules = [
        swap(ops.Relu, ops.Abs),
        swap(ops.Activation, ops.Exp, priority=1),
        swap(ops.Relu, ops.Neg, priority=1),
    ]
    graph = parse("return Relu(%x)")
    apply_rules(graph, rules)
    assert kinds(graph) == ["Exp"]


def test_a_rule_class_rooted_at_a_foreign_type_refines_types_downstream():
    class Lower(Rule):
        roots = ("my::relu",)

        def match_and_rewrite(self, op, rewriter):
            rewriter.replace_all_uses(op.output, rewriter.add(ops.Relu(*op.inputs)))

    graph = parse('%y = Exp("my::relu"(%x)); %z = "my::other"(%x); return %y, %z')
    assert apply_rules(graph, [Lower()]).fired == {"Lower": 1}
    assert kinds(graph) == ["Relu", "Exp", "my::other"]
    assert graph.value("y").type == graph.value("x").type


@pytest.mark.parametrize(
    "body", ["%y = Neg(Neg(%x)); return %y", "%a = Exp(%x); %y = Neg(Neg(%a)); return %a, %y"]
)
def test_an_output_replaced_by_an_input_or_an_output_settles_on_one_identity(body):
    graph = parse(body)
    names = [value.name for value in graph.outputs]
    assert apply_rules(graph, [double_negation, identity]).fired == {"double_negation": 1}
    graph.verify()
    assert kinds(graph)[-1] == "Identity"
    assert [value.name for value in graph.outputs] == names


def test_rules_reach_into_subgraphs():
    branch = "graph(%a) { return Exp(Neg(Neg(%a))) }"
    graph = parse(
        f"return If(%c, %x, then_branch={branch}, else_branch={branch})", "%c: bool[], %x: float32[2]"
    )
    seen = []
    apply_rules(graph, [double_negation], on_rewrite=lambda rule, op: seen.append((str(rule), kinds(graph))))
    assert seen == [
        ("double_negation", ["If", "Exp", "Neg", "Neg", "Exp"]),
        ("double_negation", ["If", "Exp", "Exp"]),
    ]


def test_an_abandoned_attempt_leaves_neither_ops_nor_constraints():
    @rule(ops.Relu)
    def hesitant(op, rewriter):
        rewriter.reshape(op.x, [8, -1])
        assert rewriter.graph.constraints

    graph = parse("%y = Relu(%x); return %y")
    before = str(graph)
    assert not apply_rules(graph, [hesitant]).changed
    assert str(graph) == before


def test_an_ill_typed_replacement_names_its_rule_and_changes_nothing():
    graph = parse("%y = Relu(%x); return %y")
    before = str(graph)
    with pytest.raises(
        mir.MirError, match=r"rule 'to_Shape' at Relu: 'y' is float32\[N, 4\], so .* int64\[2\]"
    ):
        apply_rules(graph, [swap(ops.Relu, ops.Shape)])
    assert str(graph) == before


def test_the_cap_names_only_the_rules_that_loop():
    rules = [double_negation, swap(ops.Relu, ops.Abs), swap(ops.Abs, ops.Relu)]
    with pytest.raises(mir.MirError, match="did not settle") as error:
        apply_rules(parse("return Relu(Neg(Neg(%x)))"), rules)
    assert "'to_Abs'" in str(error.value)
    assert "'to_Relu'" in str(error.value)
    assert "double_negation" not in str(error.value)


def test_work_is_linear_even_when_rewrites_travel_upstream():
    attempts = []

    @rule(ops.Relu)
    def spread(op, rewriter):
        attempts.append(op)
        if any(isinstance(user, ops.Abs) for user, _ in op.output.uses):
            rewriter.replace(op, ops.Abs(op.x))

    graph = mir.Graph()
    value = graph.input("x", "float32", (2,))
    for _ in range(3000):
        value = graph.add(ops.Relu(value))
    graph.output(graph.add(ops.Abs(value)))
    apply_rules(graph, [spread])
    assert set(kinds(graph)) == {"Abs"}
    assert len(attempts) <= 3 * 3000


def test_mistakes_in_registering_are_explained():
    with pytest.raises(mir.MirError, match="needs roots"):
        rule(lambda op, rewriter: None)
    with pytest.raises(mir.MirError, match="is not a Rule"):
        apply_rules(mir.Graph(), [Rule])
