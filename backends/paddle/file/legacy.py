"""The protobuf program of Paddle 1 and 2, restated in PIR's terms."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from mir.base.errors import MirError

from . import schema
from .legacy_ops import FUSIONS, HINTS, SIGNATURES, UNREAD, Signature
from .program import (
    Block,
    Immediate,
    OpDesc,
    Operand,
    Program,
    Result,
    Variable,
    check_nesting,
    damaged,
    scope_of,
)

Slots = dict[str, list[str]]


def parse(path: Path) -> Program:
    try:
        message = schema.ProgramMessage.FromString(path.read_bytes())
    except DecodeError:
        damaged("it is not a Paddle program, or it is cut short")
    if not message.blocks:
        damaged("it holds no Paddle program")
    return _Parser(message).parse()


class _Op:
    """An op's message as dicts, without its empty slots."""

    def __init__(self, message: Any) -> None:
        self.type = _text(message.type)
        self.inputs, self.outputs = _slots(message.inputs), _slots(message.outputs)
        self.attributes: dict[str, Any] = {}
        for attribute in message.attributes:
            name, field = _text(attribute.name), schema.ATTRIBUTE_FIELDS.get(attribute.kind)
            if field is None:
                damaged(f"the attribute '{name}' of {self.type} is of no known kind")
            value = getattr(attribute, field)
            if field.startswith("variable"):  # a tensor in an attribute's place
                self.inputs[name] = [_text(key) for key in ([value] if field == "variable" else value)]
            elif name != "op_callstack":
                self.attributes[name] = _plain(field, value)

    def only(self, slots: Slots, name: str) -> str:
        if len(slots.get(name, ())) != 1:
            damaged(f"{self.type} needs one tensor as its {name}")
        return slots[name][0]


class _Parser:
    def __init__(self, message: Any) -> None:
        self.blocks = [[_Op(op) for op in block.ops] for block in message.blocks]
        self.creations = [_array_creations(block) for block in message.blocks]
        self.unvisited = set(range(len(self.blocks)))
        self.program = Program(divmod(message.version.number // 1000, 1000))  # 2.6.2 is 2006002
        self.variables: dict[str, Variable] = {}
        for block in message.blocks:
            for variable in block.variables:
                self.declare(variable)
        self.defined = set(self.program.parameters)
        # How often each variable is read other than as the result of a branch.
        self.plain_reads = Counter(
            key
            for block in self.blocks
            for op in block
            if op.type != "select_input"
            for keys in op.inputs.values()
            for key in keys
        )

    def declare(self, message: Any) -> None:
        name = _text(message.name)
        if message.type.kind == schema.DENSE_TENSOR:
            tensor = message.type.dense.tensor
            self.variables.setdefault(name, Variable(name, schema.dtype_of(tensor.dtype), tuple(tensor.dims)))
            self.program.names[name] = name
            if message.persistable:
                self.program.parameters[name] = self.variables[name]

    def variable(self, name: str) -> Variable:
        return self.variables.get(name) or Variable(name)

    def parse(self) -> Program:
        def ends(op_type: str) -> list[_Op]:
            found = [op for op in self.blocks[0] if op.type == op_type]
            return sorted(found, key=lambda op: op.attributes.get("col", 0))

        inputs = [self.variable(op.only(op.outputs, "Out")) for op in ends("feed")]
        self.defined.update(variable.key for variable in inputs)
        self.program.output_names = [op.only(op.inputs, "X") for op in ends("fetch")]
        self.program.main = Block(inputs, self.read_block(0, 0), list(self.program.output_names))
        return self.program

    def read_block(self, index: object, depth: int) -> list[OpDesc]:
        check_nesting(depth)
        if not isinstance(index, int) or index not in self.unvisited:
            damaged(f"the block {index} is missing or used twice")
        self.unvisited.remove(index)
        ops = self.creations[index]
        self.defined.update(desc.writes[0].key for desc in ops)
        branches: dict[str, list[OpDesc]] = {}  # for each variable that a select_input will read
        for op in self.blocks[index]:
            if op.type == "conditional_block" and self.is_branch(op):
                branch = self.read_block(op.attributes.get("sub_block"), depth + 1)
                branches.update(dict.fromkeys(op.outputs.get("Out", ()), branch))
            elif op.type == "select_input" and len(op.inputs.get("X", ())) == 2:
                self.add_selection(op, branches, ops)
            elif op.type == "while":
                ops.append(self.loop(op, depth))
            elif op.type not in ("feed", "fetch"):
                ops.append(self.read_op(op))
            self.defined.update(key for keys in op.outputs.values() for key in keys)
        return ops

    def is_branch(self, op: _Op) -> bool:
        """Whether the block's only effect is through select_input, as `cond` writes it."""
        index = op.attributes.get("sub_block")
        if not isinstance(index, int) or index not in self.unvisited:
            return False
        inside = Counter(key for each in self.blocks[index] for keys in each.inputs.values() for key in keys)
        return all(self.plain_reads[key] <= inside[key] for key in op.outputs.get("Out", ()))

    def add_selection(self, op: _Op, branches: dict[str, list[OpDesc]], ops: list[OpDesc]) -> None:
        """The select_inputs that follow two conditional blocks make one `if`."""
        mask, keys = op.only(op.inputs, "Mask"), op.inputs["X"][::-1]
        bodies = [branches.get(key, []) for key in keys]
        last = ops[-1] if ops else None
        if not (
            last
            and (last.source_type, last.operands) == (op.type, [mask])
            and all(block.ops is body or not body for block, body in zip(last.blocks, bodies))
        ):
            ops.append(OpDesc("if", op.type, [mask], [], blocks=[Block(ops=body) for body in bodies]))
        ops[-1].results.append(self.variable(op.only(op.outputs, "Out")))
        for block, key in zip(ops[-1].blocks, keys):
            block.yields.append(key)

    def loop(self, op: _Op, depth: int) -> OpDesc:
        condition = op.only(op.inputs, "Condition")
        keys = [key for key in op.outputs.get("Out", ()) if key in self.defined]
        carried = [self.variable(key) for key in dict.fromkeys([condition, *keys])]
        keys = [variable.key for variable in carried]
        body = Block(carried, self.read_block(op.attributes.get("sub_block"), depth + 1), [condition, *keys])
        return OpDesc("while", op.type, [condition, *keys], [*carried], blocks=[body])

    def read_op(self, op: _Op) -> OpDesc:
        scope = scope_of(str(op.attributes.get("struct_name") or op.attributes.get("op_namescope", "")))
        attributes = {
            name: value
            for name, value in op.attributes.items()
            if name not in HINTS and name not in UNREAD.get(op.type, ()) and (value or name not in FUSIONS)
        }
        signature = SIGNATURES.get(op.type)
        desc = OpDesc(op.type, op.type, [], [], attributes, scope=scope)
        if signature is None:
            desc.problem = "mir does not know this op"
        else:
            self.restate(op, signature, desc)
        if signature and op.inputs:
            desc.problem = f"its input {', '.join(op.inputs)} is not supported"
        desc.operands += op.inputs.values()
        # The other results are statistics and masks for training, some under the name of an operand.
        listed = {*desc.reads, *(variable.key for variable in desc.writes)} if signature else set()
        desc.results += (
            self.variable(key) for keys in op.outputs.values() for key in keys if key not in listed
        )
        return desc

    def restate(self, op: _Op, signature: Signature, desc: OpDesc) -> None:
        """Fill in `desc`, and take the inputs that it uses out of `op`."""
        attributes = desc.attributes
        _modernise(op, attributes)
        desc.op_type = signature.op_type
        desc.operands = [_operand(choices, op.inputs, attributes) for choices in signature.operands.split()]
        desc.results = [self.result(slot, op.outputs) for slot in signature.results.split()]
        desc.attributes = {
            (signature.renamed or {}).get(name, name): item for name, item in attributes.items()
        }

    def result(self, slot: str, outputs: Slots) -> Result:
        variables = [self.variable(key) for key in outputs.get(slot.removesuffix("[]"), ())]
        return variables if slot.endswith("[]") else next(iter(variables), None)


def _array_creations(block: Any) -> list[OpDesc]:
    """No op makes a tensor array: it is empty where its block begins."""
    return [
        OpDesc(
            "create_array",
            "create_array",
            [],
            [Variable(_text(each.name))],
            {"dtype": each.type.array.tensor.dtype},
        )
        for each in block.variables
        if each.type.kind == schema.TENSOR_ARRAY
    ]


def _modernise(op: _Op, attributes: dict[str, Any]) -> None:
    """Restate the attributes that differ from PIR's in more than their names."""
    if op.type in ("dropout", "batch_norm", "sync_batch_norm", "rnn", "rrelu") and "is_test" in op.attributes:
        attributes["is_test"] = op.attributes["is_test"]
    if digits := attributes.pop("str_value", ""):  # `value` is only a float32
        try:
            attributes["value"] = int(digits) if digits.lstrip("-").isdigit() else float(digits)
        except (ValueError, AttributeError):
            damaged(f"{op.type} holds {digits!r} in place of a number")
    for name in [name for name in attributes if name.endswith("_values")]:  # one list for each dtype
        if values := attributes.pop(name):
            attributes["values"] = values
    if "_interp" in op.type and "data_layout" in attributes:
        attributes["data_format"] = attributes.pop("data_layout")
    if op.type.endswith("_interp"):
        attributes["recompute_scale"] = True
    if op.type == "write_to_array":
        op.inputs["Array"] = op.outputs.get("Out", [])


def _operand(choices: str, inputs: Slots, attributes: dict[str, Any]) -> Operand:
    found: list[Operand] = []
    for choice in choices.split("|"):
        name = choice.removesuffix("[]")
        if keys := inputs.pop(name, None):
            found.append(keys if choice != name or len(keys) > 1 else keys[0])
        if name in attributes:
            found.append(Immediate(attributes.pop(name)))
    return found[0] if found else None


def _slots(messages: Any) -> Slots:
    return {_text(slot.name): [_text(key) for key in slot.variables] for slot in messages if slot.variables}


def _plain(field: str, value: Any) -> Any:
    if field.endswith("s"):
        return tuple(_plain(field[:-1], item) for item in value)
    if field == "scalar":
        if value.kind not in schema.SCALAR_FIELDS:
            raise MirError("it holds a complex constant, which mir cannot read from this format.")
        return getattr(value, schema.SCALAR_FIELDS[value.kind])
    return value


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # as protobuf gives what is not UTF-8
        damaged(f"the name {name!r} is not UTF-8")
    return name
