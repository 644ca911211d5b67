"""A damaged data file gives the array that it holds, or one message that names it."""

import functools
import io
import json
import warnings

import numpy as np
import soundfile
from PIL import Image

import mir
from mir import demo
from mir.runtime.datasets import Dataset
from mir.runtime.input_files import read_inputs
from mir.runtime.media_files import Preprocessing
from tests.cli.support import succeed

from .mutations import mutate_bytes, mutate_json, mutate_text, mutate_zip


def _damage_bytes(data, rng):
    """Half of the changes fall on the header."""
    for _ in range(rng.randint(1, 3)):
        end = rng.choice([64, len(data)])
        data = data and mutate_bytes(data[:end], rng) + data[end:]
    return data


def _damage_npy(data, rng):
    """Mostly a token of the header, whose stored length is then right again."""
    if rng.random() < 0.3:
        return _damage_bytes(data, rng)
    end = 10 + int.from_bytes(data[8:10], "little")
    header = mutate_text(data[10:end].decode(), rng).encode()
    return data[:8] + len(header).to_bytes(2, "little") + header + data[end:]


def _arrays_read(path, shape, rng, **options):
    """What a run or a calibration gets for a float input of this shape, or None if the file is refused."""
    graph, preprocessing = mir.Graph(), Preprocessing(**options)
    graph.output(graph.input("x", "float32", shape))
    try:
        with warnings.catch_warnings(action="ignore"):
            if rng.random() < 0.5:
                return [read_inputs(path, graph.inputs, preprocessing)["x"]]
            return [sample["x"] for sample in Dataset(graph, [path], preprocessing)]
    except mir.MirError as error:
        # numpy's names an array. That of `file.read(n)` is bare, and that memory is never touched.
        if isinstance(error.__cause__, MemoryError) and str(error.__cause__):
            raise
        assert str(path) in str(error), "the message names no file"
        return None


def _check_elements(arrays, expected):
    actual = np.concatenate([array.ravel() for array in arrays])
    np.testing.assert_array_equal(actual, np.asarray(expected).astype(np.float32).ravel(), strict=True)


def _stack(rng):
    array = np.arange(24).reshape(4, 2, 3).astype(rng.choice(["<f4", ">f4", "<f8", "<i8", ">i4", "<f2"]))
    return rng.choice([np.asarray, np.asfortranarray])(array)


def _npy_trial(folder, rng):
    np.save(path := folder / "x.npy", _stack(rng))
    path.write_bytes(_damage_npy(path.read_bytes(), rng))
    if (arrays := _arrays_read(path, ("N", 2, 3), rng)) is not None:
        _check_elements(arrays, np.load(path))
    return arrays is not None


def _npz_trial(folder, rng):
    rng.choice([np.savez, np.savez_compressed])(path := folder / "x.npz", x=_stack(rng), labels=[1, 2, 3, 4])
    mutate = rng.choice([_damage_bytes, functools.partial(mutate_zip, mutate_member=_damage_npy)])
    path.write_bytes(mutate(path.read_bytes(), rng))
    if (arrays := _arrays_read(path, ("N", 2, 3), rng)) is not None:
        with np.load(path) as archive:
            _check_elements(arrays, archive["x"])
    return arrays is not None


def _damage_json(content, rng):
    text = json.dumps(content)
    return rng.choice([mutate_text(text, rng).encode(), mutate_json(text.encode(), rng)])


def _json_trial(folder, rng):
    rows = (np.arange(12).reshape(2, 2, 3) / rng.choice([1, 8])).tolist()
    (path := folder / "x.json").write_bytes(_damage_json(rng.choice([rows, {"x": rows, "id": 7}]), rng))
    if (arrays := _arrays_read(path, ("N", 2, 3), rng)) is not None:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict):
            content = content["x"] if "x" in content else next(x for x in content.values() if x != 7)
        _check_elements(arrays, content)
    return arrays is not None


_PICTURES = [
    *(("png", mode) for mode in ("RGB", "RGBA", "P", "LA", "1", "I;16")),
    *(("jpeg", mode) for mode in ("RGB", "L", "CMYK")),
    *(("tiff", mode) for mode in ("RGB", "P", "CMYK", "I;16")),
    *(("bmp", mode) for mode in ("RGB", "P")),
    *[("gif", "P"), ("webp", "RGB"), ("webp", "RGBA"), ("ppm", "RGB"), ("ppm", "I;16")],
]


def _picture_trial(folder, rng):
    format, mode = rng.choice(_PICTURES)
    image = Image.frombytes("RGB", (7, 5), rng.randbytes(105))
    exif, stream = Image.Exif(), io.BytesIO()
    exif.update({0x0112: rng.randint(1, 8), 0x010F: "camera", 0x011A: 72.0})
    (image.convert("L") if mode == "I;16" else image).convert(mode).save(stream, format, exif=exif)
    (path := folder / f"x.{format}").write_bytes(_damage_bytes(stream.getvalue(), rng))
    shape = rng.choice([(1, 3, 4, 4), (1, 6, 6, 1), (4, 8, 6)])
    arrays = _arrays_read(path, shape, rng, crop=rng.choice([None, 0.875]))
    assert all(array.shape == shape and 0 <= array.min() <= array.max() <= 1 for array in arrays or ())
    return arrays is not None


_SOUNDS = [
    *(("wav", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT", "IMA_ADPCM")),
    *[("flac", "PCM_16"), ("flac", "PCM_24"), ("ogg", "VORBIS"), ("mp3", "MPEG_LAYER_III")],
]


def _sound_trial(folder, rng):
    suffix, subtype = rng.choice(_SOUNDS)
    samples = np.sin(np.arange(400).reshape(-1, rng.randint(1, 2)) / 5) / 2
    soundfile.write(path := folder / f"x.{suffix}", samples, rng.choice([8000, 16000, 44100]), subtype)
    path.write_bytes(_damage_bytes(path.read_bytes(), rng))
    arrays = _arrays_read(path, rng.choice([(1, 256), ("N", "T")]), rng, sample_rate=16000)
    assert all(array.ndim == 2 and np.isfinite(array).all() for array in arrays or ())
    return arrays is not None


def _command_accepts(path, *arguments):
    try:
        printed = succeed(*arguments, path)
    except mir.MirError as error:
        assert str(path) in str(error), "the message names no file"
        return False
    except AssertionError as error:  # Status 1: the model has operators that the list lacks.
        printed = str(error)
        assert "does not allow" in printed
    assert printed.replace("\n", "").isprintable(), "a control character reaches the terminal"
    return True


def _damage_list(names, folder, rng):
    content = rng.choice([None, None, names, {"id2label": dict(enumerate(names))}])
    text = "\n".join(names)
    path = folder / ("names.txt" if content is None else "names.json")
    lines = rng.choice([mutate_text(text, rng).encode(), _damage_bytes(text.encode(), rng)])
    path.write_bytes(lines if content is None else _damage_json(content, rng))
    return path


def _labels_trial(folder, rng):
    path = _damage_list([f"digit {index}" for index in range(10)], folder, rng)
    return _command_accepts(path, "run", demo.MODEL, "--random", "--top", 10, "--labels")


def _allow_trial(folder, rng):
    path = _damage_list(["Conv", "Relu", "MaxPool", "Flatten", "Gemm", "Softmax"], folder, rng)
    return _command_accepts(path, "info", demo.MODEL, "--allow")


TARGETS = {
    "npy": _npy_trial,
    "npz": _npz_trial,
    "json": _json_trial,
    "picture": _picture_trial,
    "sound": _sound_trial,
    "labels": _labels_trial,
    "allow": _allow_trial,
}
QUICK_TRIALS = {"npy": 40, "npz": 40, "json": 40, "picture": 30, "sound": 15, "labels": 6, "allow": 6}
