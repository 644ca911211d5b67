"""Writes small ncnn models, and runs any in the `ncnn` package. Nothing here uses mir."""

import numpy as np

TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}


def weight_bytes(spec, rng):
    """`t54` is 54 floats with a tag, `h54` halves, `i54` int8 and `q54` picks from a table.

    `r6` is 6 floats without a tag, `p6` positive ones, and `s6` int8 scales.
    """
    kind, count = spec[0], int(spec[1:])
    normal = (rng.normal(size=count) / 2).astype("<f4")
    if kind in "rps":
        return {"r": normal, "p": abs(normal) + 0.5, "s": abs(normal) * 20 + 40}[kind].tobytes()
    if kind == "q":
        data = rng.normal(size=256).astype("<f4").tobytes() + rng.bytes(count)
        return b"\1\0\0\0" + data + bytes(-len(data) % 4)
    array = {"t": normal, "h": normal.astype("<f2"), "i": rng.integers(-127, 128, count, np.int8)}[kind]
    return TAGS[array.dtype.name].to_bytes(4, "little") + array.tobytes() + bytes(-array.nbytes % 4)


def input_line(name, shape):
    ids = {0: [], 1: [0], 2: [1, 0], 3: [2, 1, 0], 4: [2, 11, 1, 0]}[len(shape)]
    return f"Input {name} 0 1 {name} " + " ".join(f"{id}={size}" for id, size in zip(ids, shape))


def write_net(folder, layers, shapes, weights="", name="net"):
    """`layers` is lines of `Type bottoms > tops parameters`, or of `Type parameters` for the next in a chain.

    The inputs are a, b, c...
    """
    inputs = list("abcd"[: len(shapes)])
    lines, last = [input_line(*pair) for pair in zip(inputs, shapes)], inputs
    for index, layer in enumerate(layers.split(";")):
        kind, *words = layer.split()
        blobs, items = [w for w in words if "=" not in w], [w for w in words if "=" in w]
        bottoms, tops = last, [f"y{index}"]
        if ">" in blobs:
            bottoms, tops = blobs[: blobs.index(">")] or last, blobs[blobs.index(">") + 1 :]
        bottoms = [] if kind == "MemoryData" else bottoms
        lines.append(
            " ".join([kind, f"layer{index}", f"{len(bottoms)} {len(tops)}", *bottoms, *tops, *items])
        )
        last = tops
    path, rng = folder / f"{name}.param", np.random.default_rng(0)
    blob_count = sum(int(line.split()[3]) for line in lines)
    path.write_text("\n".join(["7767517", f"{len(lines)} {blob_count}", *lines]) + "\n")
    path.with_suffix(".bin").write_bytes(b"".join(weight_bytes(spec, rng) for spec in weights.split()))
    return path


def run_ncnn(path, blobs, names=None, *, bfloat16=False):
    """Blobs by name, without a batch axis. By default, those that ncnn takes for the outputs."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.use_bf16_storage = bfloat16
    assert net.load_param(str(path)) == 0
    assert net.load_model(str(path.with_suffix(".bin"))) == 0
    results = {}
    with net.create_extractor() as extractor:
        for name, array in blobs.items():
            array = np.array(array, order="C")
            assert extractor.input(name, ncnn.Mat(array).clone()) == 0
        for name in names or net.output_names():
            status, mat = extractor.extract(name)
            assert status == 0
            results[name] = np.array(mat)
    return results
