"""Paddle 3's JSON. Tensor lists and in-place ops end here: both only give a variable another id."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from mir.base.errors import MirError
from mir.core.types import as_dtype

from .program import Block, OpDesc, Operand, Program, Result, Variable, check_nesting, damaged, scope_of

Json = dict[str, Any]

_DIALECTS = {"0": "builtin.", "1": "", "2": "cf.", "3": "custom_op.", "4": "pd_dist."}
_DTYPES = {
    "0.t_bool": "bool",
    "0.t_bf16": "bfloat16",
    "0.t_f16": "float16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
    "0.t_i8": "int8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_ui8": "uint8",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
}
# Where and whether to train, which no result depends on.
_BOOKKEEPING = {"place", "struct_name", "stop_gradient", "persistable", "trainable", "op_callstack"}
# The operand that an op whose name ends in `_` overwrites with its first result, unless it is the first.
_OVERWRITTEN = {"assign_out_": 1, "batch_norm_": None, "sync_batch_norm_": None, "rnn_": None}


def parse(path: Path) -> Program:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise MirError("it is not UTF-8 text, as Paddle's JSON is. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        damaged(f"it is not valid JSON ({error})")
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise MirError("this JSON is not a Paddle program. Give the file that `paddle.jit.save` wrote.")
    try:
        return _Parser(header["version"]).parse(document["program"]["regions"][0]["blocks"][0])
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        damaged(f"a part of the program is missing or malformed ({type(error).__name__}: {error})")


class _Parser:
    def __init__(self, version: int) -> None:
        self.program = Program((3, max(version - 1, 0)))  # Paddle 3.0 writes version 1, and 3.3 version 4
        self.operands: dict[int, Operand] = {0: None}  # what each id stands for
        self.creations: dict[str, OpDesc] = {}  # of tensor arrays, which learn their dtype from a write
        self.fetches: list[tuple[int, str, str]] = []

    def parse(self, main: Json) -> Program:
        self.read_block(main, self.program.main, 0)
        for _, name, key in sorted(self.fetches, key=lambda fetch: fetch[0]):
            self.program.output_names.append(name)
            self.program.main.yields.append(key)
        return self.program

    def read_block(self, source: Json, block: Block, depth: int) -> Block:
        check_nesting(depth)
        block.arguments += (self.tensor(argument["#"], argument["TT"]) for argument in source["args"])
        for op in source["ops"]:
            if op["#"] == "p":
                self.add_parameter(op["A"][3], op["O"])
            else:
                self.read_op(op, block, depth)
        return block

    def read_op(self, op: Json, block: Block, depth: int) -> None:
        dialect, _, name = op["#"].partition(".")
        name = _DIALECTS.get(dialect, f"{dialect}.") + name
        attributes = _attributes(op.get("A", ()))
        operands = [self.operand(entry["%"], name) for entry in op.get("I", ())]
        results = op.get("O", ())
        if name in ("data", "feed"):
            if any(_attributes(op.get("OA", ())).get("persistable", ())):
                self.add_parameter(attributes["name"], results[0])
            else:
                block.arguments.append(self.named(attributes["name"], results[0]))
        elif name == "fetch":
            self.fetches.append((attributes["col"], _text(attributes["name"]), _text(operands[0])))
        elif name == "cf.yield":
            block.yields = [_text(key) for key in operands]
        elif name == "builtin.combine":
            self.operands[results[0]["%"]] = [_text(key) for key in operands]
        elif name in ("builtin.split", "builtin.slice") and isinstance(keys := operands[0], list):
            keys = keys if name == "builtin.split" else [keys[attributes["index"]]]
            self.operands.update(zip((result["%"] for result in results), keys, strict=True))
        elif name != "builtin.shadow_output":
            desc = OpDesc(name.removesuffix("_"), name, operands, [self.result(each) for each in results])
            desc.scope = scope_of(attributes.get("struct_name", ""))
            desc.attributes = {key: value for key, value in attributes.items() if key not in _BOOKKEEPING}
            if name.endswith("_") and (position := _OVERWRITTEN.get(name, 0)) is not None and results:
                self.overwrite(desc, results[0]["%"], operands[position])
            for region in op.get("regions", ()):
                desc.blocks += (self.read_block(each, Block(), depth + 1) for each in region["blocks"])
            _carry_outer_writes(desc)
            block.ops.append(desc)
            if name == "create_array":
                self.creations[desc.writes[0].key] = desc
            elif name == "array_write_" and (creation := self.creations.get(desc.writes[0].key)):
                creation.attributes["dtype"] = _DTYPES.get(results[0]["TT"]["D"][0]["#"])

    def operand(self, number: int, reader: str) -> Operand:
        if number not in self.operands:
            damaged(f"{reader} reads %{number}, which nothing before it makes")
        return self.operands[number]

    def overwrite(self, desc: OpDesc, number: int, target: Operand) -> None:
        if isinstance(target, str) and isinstance(result := desc.results[0], Variable):
            desc.results[0] = result._replace(key=target)
            self.operands[number] = target

    def result(self, source: Json) -> Result:
        number, declared = source["%"], source["TT"]
        if number == 0:
            return None
        if declared["#"] != "0.t_vec":
            return self.tensor(number, declared)
        variables = [_variable(f"%{number}.{index}", item) for index, item in enumerate(declared["D"])]
        self.operands[number] = [variable.key for variable in variables]
        return variables

    def tensor(self, number: int, declared: Json) -> Variable:
        if number in self.operands:
            damaged(f"two tensors have the id {number}")
        self.operands[number] = f"%{number}"
        return _variable(f"%{number}", declared)

    def named(self, name: str, source: Json) -> Variable:
        variable = self.tensor(source["%"], source["TT"])
        self.program.names[variable.key] = _text(name)
        return variable

    def add_parameter(self, name: str, source: Json) -> None:
        if name in self.program.parameters:
            self.operands[source["%"]] = self.program.parameters[name].key
        else:
            self.program.parameters[name] = self.named(name, source)


def _carry_outer_writes(desc: OpDesc) -> None:
    """What a block changes in place around it becomes one more of its results."""
    changed = {
        variable.key: variable
        for block in desc.blocks
        for inner in block.ops
        for variable in inner.writes
        if variable.key in block.captured
    }
    desc.results += changed.values()
    arguments = list(changed.values()) if desc.op_type == "while" else []
    desc.operands += (variable.key for variable in arguments)
    desc.blocks = [
        Block(block.arguments + arguments, block.ops, [*block.yields, *changed]) for block in desc.blocks
    ]


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a name or one tensor, not {value!r}")
    return value


def _variable(key: str, declared: Json) -> Variable:
    if declared["#"] != "0.t_dtensor":
        return Variable(key)
    element, dims = declared["D"][:2]
    if any(type(dim) is not int for dim in dims):
        raise TypeError(f"the dims {dims} are not whole numbers")
    name = _DTYPES.get(element["#"])
    return Variable(key, as_dtype(name) if name else None, tuple(dims))


def _attributes(entries: list[Json]) -> dict[str, Any]:
    return {_text(entry["N"]): _attribute(entry["AT"]) for entry in entries}


def _attribute(tagged: Json) -> Any:
    if "VD" in tagged:  # NaN, INF or -INF
        return float(tagged["VD"])
    data = tagged.get("D")
    if tagged["#"] == "0.a_array":
        return tuple(_attribute(item) for item in tagged["D"])
    if tagged["#"] == "1.a_scalar":
        return tagged["D"][1]
    if isinstance(data, dict):
        return json.dumps(data)
    return tuple(data) if isinstance(data, list) else data
