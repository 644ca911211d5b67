"""Small changes that keep a file's outer syntax, so that the damage reaches the code behind the parser."""

import copy
import io
import json
import math
import re
import zipfile

import flatbuffers
import numpy as np
from circle_schema import circle
from google.protobuf.message import Message

_INTEGERS = [0, 1, 2, 3, -1, -2, 7, 33, 1000, 10**5, 10**7, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, math.inf, math.nan]
_STRINGS = ["", "größe 1", '"<b>\\', "\x1b[31m\n"]
_TOKENS = ["9" * 30, "1e999", "nan", "None", "...", "%_", "()", '"', "\0", "\n", "int4", "?", "*"]


def mutate_bytes(data, rng):
    spot = rng.randrange(len(data))
    if rng.random() < 0.2:
        return data[:spot]
    byte = rng.choice([0, 1, 2, 127, 128, 255, data[spot] ^ 1 << rng.randrange(8)])
    return data[:spot] + bytes([byte]) + data[spot + 1 :]


def mutate_text(text, rng):
    """One number, word, sign or line is changed, mostly for another of its kind."""
    kind = rng.choice([r"-?\b\d+\b"] * 4 + [r"[A-Za-z_][\w.]*"] * 2 + [r"\w+|\S", r".+\n?"])
    tokens = list(re.finditer(kind, text))
    if not tokens:
        return text
    token = rng.choice(tokens)
    choices = [rng.choice(tokens)[0]] * 4 + ["", token[0] * 2, rng.choice(_TOKENS)]
    if re.fullmatch(r"-?\d+", token[0]):
        choices += [str(_another(int(token[0]), [], rng))] * 8
    return text[: token.start()] + rng.choice(choices) + text[token.end() :]


def mutate_json(data, rng):
    document = json.loads(data)
    _mutate_tree(document, rng, is_typed=False)
    return json.dumps(document).encode()


def mutate_protobuf(message_class, data, rng):
    message = message_class.FromString(data)
    _mutate_tree(message, rng)
    return message.SerializeToString()


def mutate_flatbuffer(data, rng):
    model = circle.Model.ModelT.InitFromPackedBuf(bytearray(data))
    _mutate_tree(model, rng)
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), file_identifier=data[4:8])
    except (TypeError, OverflowError):  # The number is too wide for its field.
        return mutate_flatbuffer(data, rng)
    return bytes(builder.Output())


def mutate_zip(data, rng, mutate_member=mutate_bytes):
    """One member is changed, and its checksum is right again."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    weights = [len(content) * name.endswith(".json") + 20 for name, content in members.items()]
    for name in rng.choices(list(members), weights) if members else ():
        mutate = mutate_json if name.endswith(".json") else mutate_member
        members[name] = members[name] and mutate(members[name], rng)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def mutate_container(data, rng):
    """The graph's text in a .mir file, or now and then the table of its arrays."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    if rng.random() < 0.9:
        header["__metadata__"]["mir.graph"] = mutate_text(header["__metadata__"]["mir.graph"], rng)
    else:
        _mutate_tree(header, rng, is_typed=False)
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data[end:]


# JSON, protobuf messages and flatbuffer tables are all trees of records and lists.


def _mutate_tree(root, rng, is_typed=True):
    places = list(_places(root))
    if not places:
        return
    # A field is chosen before one of its instances, or names and dims would draw nearly every change.
    field = rng.choice(sorted({field for field, *_ in places}))
    peers = [place for place in places if place[0] == field]
    _, holder, key, value = rng.choice(peers)
    chance = rng.random()
    if not is_typed and chance < 0.05:
        holder[key] = rng.choice([None, "", [], {}, [[1]], 1.5, 2**70])
    elif chance < 0.15 or not isinstance(value, int | float | str | bytes | np.ndarray):
        _drop_or_double(holder, key, rng)
    else:
        changed = _another(value, [peer[-1] for peer in peers], rng)
        try:
            setattr(holder, key, changed) if _is_record(holder) else holder.__setitem__(key, changed)
        except (TypeError, ValueError):  # The field cannot hold it.
            _mutate_tree(root, rng, is_typed)


def _is_record(node):
    return isinstance(node, Message) or type(node).__module__.startswith("circle_schema")


def _places(node, field=""):
    """Each (field, holder, key, value) below a node."""
    if isinstance(node, Message):
        children = [(each.name, value) for each, value in node.ListFields()]
    elif _is_record(node) or isinstance(node, dict):
        children = (node if isinstance(node, dict) else vars(node)).items()
    elif hasattr(node, "append"):
        children = enumerate(node)
    else:
        return
    for key, child in children:
        name = f"{field}[]" if isinstance(key, int) else key
        if child is not None:
            yield name, node, key, child
            yield from _places(child, name)


def _drop_or_double(holder, key, rng):
    if isinstance(holder, Message):
        holder.ClearField(key)
    elif _is_record(holder):
        setattr(holder, key, getattr(type(holder)(), key))
    elif isinstance(key, int) and rng.random() < 0.5:
        holder.append(copy.deepcopy(holder[key]))
    else:
        del holder[key]


def _another(value, peers, rng):
    """A name taken from a peer makes cycles, double definitions and dangling references."""
    if len(peers) > 1 and rng.random() < (0.8 if isinstance(value, str) else 0.25):
        return rng.choice(peers)
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([value + 1, value - 1, -value, *rng.sample(_INTEGERS, 4)])
        case float():
            return rng.choice(_FLOATS)
        case str():
            return rng.choice([*_STRINGS, mutate_text(value, rng)])
        case bytes():
            return value and mutate_bytes(value, rng)
    if value.size == 0 or rng.random() < 0.2:
        return np.resize(value, rng.choice([0, max(value.size - 1, 0), value.size + 1]))
    changed, spot = value.copy(), rng.randrange(value.size)
    with np.errstate(all="ignore"):
        changed[spot] = np.array(_another(value[spot].item(), [], rng)).astype(value.dtype)
    return changed
