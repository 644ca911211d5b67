"""Foreign ops that came from ONNX go back as they were."""

from __future__ import annotations

import onnx

from mir import Graph, MirError, ops

from ..file.graphs import domain_of, graphs_in
from ..file.schemas import OLDEST_OPSET
from ..foreign import CAPTURED, OPSET, functions_for, node_for, opsets_for
from .emitter import Emitter, Written
from .nodes import OnnxNode, Tensor


def refuse_other_formats(graph: Graph) -> None:
    strangers = {
        op.op_type for op in graph.walk() if isinstance(op, ops.Foreign) and OPSET not in op.properties
    }
    if strangers:
        raise MirError(
            f"ONNX has no form for {', '.join(sorted(strangers))}. Lower each with a rewrite rule first."
        )


def pinned_opset(graph: Graph, wanted: int) -> int:
    """The opset nearest to `wanted` in which every Foreign op still means what it did."""
    foreign = [op for op in graph.walk() if isinstance(op, ops.Foreign)]
    opsets = [*range(wanted, onnx.defs.onnx_opset_version() + 1), *range(wanted - 1, OLDEST_OPSET - 1, -1)]
    return next((opset for opset in opsets if all(_means_the_same(op, opset) for op in foreign)), wanted)


def _nodes_of(op: ops.Foreign) -> list[onnx.NodeProto]:
    """The op's own node, and those of its subgraphs and functions at any depth."""
    nodes = [node_for(op, [], []), *(node for function in functions_for(op) for node in function.node)]
    for node in nodes:
        nodes += [
            inner for attribute in node.attribute for graph in graphs_in(attribute) for inner in graph.node
        ]
    return nodes


def _means_the_same(op: ops.Foreign, opset: int) -> bool:
    source = opsets_for(op).get("", opset)
    return source == opset or all(
        _definition(node.op_type, source) == _definition(node.op_type, opset) != 0
        for node in _nodes_of(op)
        if not node.domain
    )


def _definition(op_type: str, opset: int) -> int:
    """The opset that last changed an op, or 0 where there is no such op."""
    return onnx.defs.get_schema(op_type, opset).since_version if onnx.defs.has(op_type, opset, "") else 0


class ForeignRules(Emitter):
    def visit_Foreign(self, op: ops.Foreign, *operands: Tensor) -> Written:
        opsets = opsets_for(op)
        if strangers := {node.domain for node in _nodes_of(op)} - opsets.keys():
            self.refuse(f"its subgraphs, since their version of {', '.join(sorted(strangers))} was not kept")
        if not self.is_trial and not _means_the_same(op, self.opset):
            raise MirError(
                f"it was written for opset {opsets['']}, and means something else in opset {self.opset}."
            )
        self.domains.update((domain, version) for domain, version in opsets.items() if domain)
        self.functions.update(((domain_of(f), f.name, f.overload), f) for f in functions_for(op))
        results = [Tensor() for _ in op.outputs]
        tensors = {str(number): tensor for number, tensor in enumerate([*operands, *results])}
        proto = node_for(op, list(tensors)[: len(operands)], list(tensors)[len(operands) :])
        inputs, outputs = ([tensors.get(name) for name in names] for names in (proto.input, proto.output))
        attributes = {attribute.name: attribute for attribute in proto.attribute}
        captured = dict(zip(reversed(op.properties.get(CAPTURED, ())), reversed(operands), strict=False))
        self.body.nodes.append(
            OnnxNode(op.op_type, inputs, outputs, attributes, op.name, proto.domain, captured)
        )
        return results
