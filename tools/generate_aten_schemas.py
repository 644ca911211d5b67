"""Writes the pnnx reader's table of ATen's arguments: `python -m tools.generate_aten_schemas`."""

import json
from typing import Any

import torch

from mir.backends.pnnx.ops.leftovers import SCHEMAS_FILE
from mir.backends.pytorch.rules import FUNCTIONS

_KINDS = {"TensorType": "tensor", "ListType": "list", "BoolType": "bool"}
_KINDS |= {"StringType": "text", "DeviceObjType": "text"}


def _kind(type: Any) -> str:
    if type.kind() == "OptionalType":
        return f"{_kind(type.getElementType())}?"
    return _KINDS.get(type.kind(), "number")


def _overloads(name: str) -> dict[str, str]:
    """Those on tensors. pnnx leaves the in-place mark out of a name, also where no other form exists."""
    schemas = [torch._C._jit_get_schemas_for_operator(f"aten::{each}") for each in (f"{name}_", name)]
    overloads = {}
    for schema in schemas[1] + schemas[0]:
        if "Tensor" in str(schema).partition("(")[2] and not any(each.is_out for each in schema.arguments):
            signature = " ".join(f"{each.name}:{_kind(each.type)}" for each in schema.arguments)
            overloads.setdefault(schema.overload_name or "default", signature)
    return overloads


def schemas_text() -> str:
    lines = [f"{json.dumps(name)}: {json.dumps(_overloads(name))}" for name in sorted(FUNCTIONS)]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    SCHEMAS_FILE.write_text(schemas_text())
