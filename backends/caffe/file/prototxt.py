"""Reads a .prototxt into the layers that run at test time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from mir import MirError

from .schema import IGNORED_BLOCKS, IGNORED_FIELDS, V1_TYPES, TextNet

_TEST = 1
_STRING = r""" "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' """
_SPACE = r"(?: \s | \#.*\n )*"
_TOKENS = re.compile(
    rf"""
    (?P<engine> \b engine \s*:\s* (?: \w+ | {_STRING} ) (?: \s*[,;] )? )
    | (?P<open> (?P<ignored> \b (?: {"|".join(IGNORED_BLOCKS)} ) \s* (?: :\s* )? )? [{{<\[] )
    | (?P<close> [}}>\]] (?: {_SPACE} [,;] )? )
    | \#.* | {_STRING}
    """,
    re.VERBOSE,
)
_UNKNOWN_FIELD = re.compile(r'has no field named "(.*?)"')


@dataclass(frozen=True)
class LayerText:
    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    blocks: dict[str, dict[str, Any]]
    """The fields of each `NAME_param` block, by NAME."""
    blob_names: list[str]
    """Layers share the blobs to which they give the same name. An empty one stands for none."""
    is_training: bool
    """Whether its own `phase` holds it in training, whatever that of the network."""
    unknown_field: str | None
    """A field that our schema lacks. It may change the result, so the layer cannot be run."""


@dataclass(frozen=True)
class NetText:
    name: str
    inputs: dict[str, list[int] | None]
    layers: list[LayerText]


def read_prototxt(path: Path) -> NetText:
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")  # a comment may hold any bytes
    net = TextNet()
    parsed: list[tuple[Any, str | None]] = []
    for first_line, piece in _top_level_pieces(_without_ignored_parts(text)):
        part, unknown_field = _parse(piece, first_line)
        parsed += [(layer, unknown_field) for layer in (*part.layer, *part.layers)]
        net.MergeFrom(part)
    if not parsed:
        raise MirError("it has no layers. Give the network's .prototxt, often named deploy.prototxt.")
    layers = [
        _layer_text(layer, unknown) for layer, unknown in parsed if _runs_at_test_time(layer, net.state)
    ]
    return NetText(net.name, _declared_inputs(net), layers)


def _without_ignored_parts(text: str) -> str:
    """The text less `engine` and the ignored blocks, whatever they hold. Lines keep their numbers."""
    kept: list[str] = []
    depth = position = 0  # the depth within an ignored block, and the end of what is in `kept`
    for token in _TOKENS.finditer(text):
        if not depth and not (token["engine"] or token["ignored"]):
            continue
        if not depth:
            kept.append(text[position : token.start()])
            position = token.start()
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            kept.append(" " + "\n" * text.count("\n", position, token.end()))
            position = token.end()
    return "".join(kept) + text[position:]


def _top_level_pieces(text: str) -> Iterator[tuple[int, str]]:
    """The text cut after each outermost block, so that a fork's field affects only its own layer."""
    depth = start = line = 0
    for token in _TOKENS.finditer(text):
        depth += bool(token["open"]) - bool(token["close"])
        if token["close"] and depth == 0:
            yield line, text[start : token.end()]
            line += text.count("\n", start, token.end())
            start = token.end()
    yield line, text[start:]


def _parse(piece: str, first_line: int) -> tuple[Any, str | None]:
    try:
        return text_format.Parse(piece, TextNet()), None
    except text_format.ParseError as error:
        unknown = _UNKNOWN_FIELD.search(str(error))
        if unknown is None or 'type "Net"' in str(error):
            raise _syntax_error(error, first_line) from None
    try:
        return text_format.Parse(piece, TextNet(), allow_unknown_field=True), unknown[1]
    except text_format.ParseError as error:
        raise _syntax_error(error, first_line) from None


def _syntax_error(error: text_format.ParseError, first_line: int) -> MirError:
    problem = re.sub(r"^\d+(:\d+)? : ", "", str(error)).rstrip(".")[:300]
    line = first_line + (error.GetLine() or 1)
    return MirError(
        f"line {line} is not part of a Caffe network: {problem}. Give the deploy .prototxt, saved as UTF-8."
    )


def _declared_inputs(net: Any) -> dict[str, list[int] | None]:
    dims = list(net.input_dim)
    shapes = [list(shape.dim) for shape in net.input_shape] or [
        dims[i : i + 4] for i in range(0, len(dims), 4)
    ]
    if not shapes:
        return dict.fromkeys(net.input)
    if len(shapes) != len(net.input) or len(dims) % 4:
        raise MirError("each input needs one input_shape, or four input_dim.")
    return dict(zip(net.input, shapes, strict=True))


def _runs_at_test_time(layer: Any, state: Any) -> bool:
    def applies(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == _TEST)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    return any(map(applies, layer.include)) if layer.include else not any(map(applies, layer.exclude))


def _layer_text(layer: Any, unknown_field: str | None) -> LayerText:
    fields = _fields(layer)
    kind = fields.get("type", "")
    blocks = {name.removesuffix("_param"): block for name, block in fields.items() if name.endswith("_param")}
    if not isinstance(layer.type, str):
        kind = V1_TYPES.get(kind, "")
    if not kind:
        raise MirError(
            f"the layer '{layer.name}' has no type. Run Caffe's upgrade_net_proto_text on a V0 network."
        )
    return LayerText(
        name=layer.name,
        type=kind,
        bottoms=list(layer.bottom),
        tops=list(layer.top),
        blocks=blocks,
        blob_names=[each if isinstance(each, str) else each.name for each in layer.param],
        is_training=fields.get("phase") == "TRAIN",
        unknown_field=unknown_field,
    )


def _fields(message: Any) -> dict[str, Any]:
    """The fields that are set, as plain values. A shape is its dims, and an enum its name."""

    def plain(field: Any, value: Any) -> Any:
        if field.message_type is not None:
            return tuple(value.dim) if field.message_type.name == "BlobShape" else _fields(value)
        if field.enum_type is not None:
            return field.enum_type.values_by_number[value].name
        return value

    return {
        field.name: tuple(plain(field, item) for item in value)
        if hasattr(value, "extend")
        else plain(field, value)
        for field, value in message.ListFields()
        if field.name not in IGNORED_FIELDS
    }
