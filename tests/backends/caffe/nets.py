"""Small Caffe networks written on the spot."""

import numpy as np

from mir.backends.caffe.file.schema import StoredNet


def write_net(folder, shapes, layers, blobs=None, legacy=False):
    """`shapes` is that of the input `x`, or a dict by name. `blobs` holds arrays by layer name."""
    shapes = shapes if isinstance(shapes, dict) else {"x": shapes}
    inputs = [f'input: "{name}"\ninput_shape {{ dim: {list(shape)} }}\n' for name, shape in shapes.items()]
    path = folder / "net.prototxt"
    path.write_text(f"{''.join(inputs)}{layers}\n")
    stored = StoredNet()
    for name, arrays in blobs if isinstance(blobs, list) else (blobs or {"none": []}).items():
        layer = (stored.layers if legacy else stored.layer).add(name=name)
        for array in arrays:
            blob, shape = layer.blobs.add(data=[np.asarray(array, "<f4").tobytes()]), np.shape(array)
            if legacy:
                blob.num, blob.channels, blob.height, blob.width = (1,) * (4 - len(shape)) + shape
            else:
                blob.shape.dim.extend(shape)
    path.with_suffix(".caffemodel").write_bytes(stored.SerializeToString())
    return path


def layer(kind, parameters="", bottoms=("x",), tops=("y",), name="y"):
    wiring = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wiring)} {parameters} }}\n'
