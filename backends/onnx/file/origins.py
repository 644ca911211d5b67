"""Which module of the source network a node came from."""

from __future__ import annotations

import re

from onnx import NodeProto

_DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"


def module_path(node: NodeProto) -> tuple[str, ...]:
    for entry in node.metadata_props:
        if entry.key == _DYNAMO_SCOPES:
            # As in "['', 'encoder', 'encoder.layer.0', 'add']": full paths, then the node's own name.
            paths = re.findall(r"'([^']*)'", entry.value)[:-1]
            return tuple(path.removeprefix(f"{outer}.") for outer, path in zip(["", *paths], paths) if path)
    # As in "/encoder/layer.0/Add". A converter that merges nodes joins their names with semicolons.
    return tuple(part for part in node.name.partition(";")[0].split("/")[:-1] if part)
