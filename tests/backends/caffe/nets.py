"""Small Caffe networks written on the spot."""

import numpy as np

from mir.backends.caffe.schema import StoredNet


def write_net(folder, shape, layers, blobs=None, legacy=False):
    """`layers` is prototxt that reads the input `x`; `blobs` holds arrays by layer name."""
    dims = " ".join(f"dim: {size}" for size in shape)
    path = folder / "net.prototxt"
    path.write_text(f'input: "x"\ninput_shape {{ {dims} }}\n{layers}\n')
    stored = StoredNet()
    for name, arrays in (blobs or {"none": []}).items():
        layer = (stored.layers if legacy else stored.layer).add(name=name)
        for array in arrays:
            blob = layer.blobs.add(data=[np.asarray(array, "<f4").tobytes()])
            if legacy:
                blob.num, blob.channels, blob.height, blob.width = (1,) * (4 - np.ndim(array)) + np.shape(
                    array
                )
            else:
                blob.shape.dim.extend(np.shape(array))
    path.with_suffix(".caffemodel").write_bytes(stored.SerializeToString())
    return path


def layer(kind, parameters="", bottoms=("x",), tops=("y",), name="y"):
    wiring = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wiring)} {parameters} }}\n'
