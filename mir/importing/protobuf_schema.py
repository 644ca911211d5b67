"""Protobuf message classes from a compact schema, for formats that have no bindings on PyPI."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(messages: Mapping[str, str], enums: Mapping[str, str]) -> dict[str, Any]:
    """The proto2 class of each message.

    A message is its fields as `name:type=number`, with `*` after the type of a repeated one. A type is a
    scalar's name, a message or an enum. An enum is its values as `NAME=number`. Numbers that are left out
    count on from the last, which suits what is only ever read as text.
    """
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto")
    for name, values in enums.items():
        # Each enum gets a scope of its own, since several may have a value of the same name.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for value, number in _numbered(values, first=0):
            enum.value.add(name=value, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for declaration, number in _numbered(fields, first=1):
            field_name, kind = declaration.rstrip("*").split(":")
            label = _Field.LABEL_REPEATED if declaration.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in messages:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            elif kind in enums:
                field.type, field.type_name = _Field.TYPE_ENUM, f".{kind}.Value"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}


def _numbered(declarations: str, *, first: int) -> list[tuple[str, int]]:
    numbered: list[tuple[str, int]] = []
    for declaration in declarations.split():
        text, _, number = declaration.partition("=")
        numbered.append((text, int(number) if number else numbered[-1][1] + 1 if numbered else first))
    return numbered
