"""Pictures, sound and arrays as people have them."""

import json
import tracemalloc
import wave
import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image, ImageOps

import mir
from mir import MirError, ops
from mir.runtime.datasets import Dataset
from mir.runtime.input_files import read_inputs
from mir.runtime.media_files import Preprocessing

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def taking(shape, dtype="float32", quantization=None, **others):
    graph = mir.Graph()
    graph.output(graph.input("x", dtype, shape, quantization=quantization))
    for name, (other_dtype, other_shape) in others.items():
        graph.output(graph.input(name, other_dtype, other_shape))
    return graph


def read(path, graph, **options):
    return read_inputs(path, graph.inputs, Preprocessing(**options))["x"]


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "Bild 1.PNG")
    return tmp_path / "Bild 1.PNG"


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (("N", 3, "H", "W"), PIXELS.transpose(2, 0, 1)[None]),
        ((2, 6, 8, 3), np.stack([PIXELS] * 2)),
        ((3, 6, 8), PIXELS.transpose(2, 0, 1)),
    ],
)
def test_a_picture_is_laid_out_for_the_input(picture, shape, expected):
    np.testing.assert_allclose(read(picture, taking(shape)), expected / 255, atol=1e-7)
    np.testing.assert_array_equal(read(picture, taking(shape, "uint8")), expected)


def test_mean_and_deviation_follow_the_channel_order_in_either_unit(picture):
    graph = taking((1, 6, 8, 3))
    torch_style = read(picture, graph, mean=(0.1, 0.2, 0.3), std=(0.5,))
    np.testing.assert_allclose(torch_style[0], (PIXELS / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    caffe_style = read(picture, graph, mean=(104, 117, 123), bgr=True)
    np.testing.assert_array_equal(caffe_style[0], PIXELS[..., ::-1] - np.array([104, 117, 123]))


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was turned a quarter clockwise.
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(
        read(tmp_path / "a.png", taking(("H", "W", 3), "uint8")), np.rot90(PIXELS, -1)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
def test_every_orientation_is_read_as_pillow_reads_it(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored))
    assert expected.shape == ((8, 6, 3) if orientation > 4 else (6, 8, 3))
    np.testing.assert_array_equal(read(path, taking(("H", "W", 3), "uint8")), expected)


def test_an_exif_tag_of_the_wrong_type_does_no_harm(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 3, 0x010F: "camera"})
    text_as_a_count = exif.tobytes().replace(b"\x01\x0f", b"\x01\x28")
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=text_as_a_count)
    np.testing.assert_array_equal(read(tmp_path / "a.png", taking((6, 8, 3), "uint8")), PIXELS[::-1, ::-1])


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("png", "<u2"), ("pgm", "<u2"), ("tif", "<u2"), ("tif", ">u2")]
)
def test_grey_of_16_bits_keeps_them(tmp_path, suffix, dtype):
    depths = np.array([[0, 1], [100, 300], [40_000, 65_535]], dtype)
    Image.fromarray(depths).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read(path, taking((1, 3, 3, 2)))[0], [depths / 65_535] * 3, rtol=1e-6)
    np.testing.assert_array_equal(read(path, taking((1, "H", "W"), "uint8"))[0], [[0, 0], [0, 1], [156, 255]])
    with pytest.raises(MirError, match="8 or 16 bits"):
        read(path, taking((1, "H", "W"), "uint16"))


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palette_gives_its_colours_and_its_alpha(tmp_path, suffix):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([9, 8, 7, 200, 100, 50])
    image.save(path := tmp_path / f"a.{suffix}", transparency=0)
    assert read(path, taking((1, 1, 2, 3), "uint8")).ravel().tolist() == [9, 8, 7, 200, 100, 50]
    assert read(path, taking((4, "H", "W"), "uint8"))[3].tolist() == [[0, 255]]


@pytest.mark.parametrize(
    ("mode", "color", "suffix"),
    [
        ("L", 51, "png"),
        ("RGBA", (51, 51, 51, 255), "png"),
        ("LA", (51, 255), "png"),
        ("CMYK", (0, 0, 0, 204), "jpg"),
        ("I;16", 51 * 257, "png"),
        ("CMYK", (0, 0, 0, 204), "tif"),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_any_mode_gives_the_same_grey(tmp_path, mode, color, suffix, channels):
    Image.new(mode, (9, 7), color).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read(tmp_path / f"a.{suffix}", taking((1, channels, 5, 5))), 0.2, atol=1e-6)


def test_a_crop_keeps_the_middle(picture):
    np.testing.assert_array_equal(read(picture, taking((6, 6, 3), "uint8"), crop=1.0), PIXELS[:, 1:7])


def test_a_free_size_moves_to_the_nearest_that_the_model_accepts(picture):
    graph = mir.Graph()
    graph.output(graph.add(ops.PixelUnshuffle(graph.input("x", "float32", (1, 3, "H", "W")), factor=7)))
    assert read(picture, graph).shape == (1, 3, 7, 7)


@pytest.mark.parametrize("scale", [1 / 255, 1.0])
def test_a_picture_fills_a_quantized_input_of_either_usual_range(picture, scale):
    graph = taking((1, 6, 8, 3), "int8", mir.Quantization("int8", scale, -128))
    np.testing.assert_array_equal(read(picture, graph)[0], PIXELS.astype(int) - 128)


def test_floats_are_quantized_for_an_input_that_onnx_dequantizes(tmp_path):
    graph = mir.Graph()
    x = graph.input("x", "int8", (2,))
    graph.output(graph.add(ops.Dequantize(x, graph.constant(0.5, "float32"), graph.constant(3, "int8"))))
    np.save(tmp_path / "a.npy", [1.0, -2.0])
    assert read(tmp_path / "a.npy", graph).tolist() == [5, -1]


def write_wave(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def test_sound_is_mixed_to_mono_and_cut_into_windows(tmp_path):
    ramp = np.arange(40) * 100
    write_wave(tmp_path / "a.wav", np.stack([ramp - 50, ramp + 50], axis=1))
    np.testing.assert_array_equal(read(tmp_path / "a.wav", taking(("N", "T"))), [ramp / 32768])
    windows = [sample["x"][0] for sample in Dataset(taking((1, 16), "int16"), [tmp_path])]
    np.testing.assert_array_equal(np.concatenate(windows), [*ramp, *[0] * 8])


@pytest.mark.parametrize(
    ("name", "subtype", "step"),
    [
        ("a.WAV", "PCM_24", 1e-6),
        ("a.wav", "PCM_U8", 1e-2),
        ("a.wav", "FLOAT", 1e-6),
        ("a.flac", "PCM_24", 1e-6),
    ],
)
@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_tone_keeps_its_pitch_and_its_loudness(tmp_path, name, subtype, step, rate):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate) / 2

    soundfile.write(tmp_path / name, np.stack([tone(rate)] * 2, axis=1), rate, subtype)
    (samples,) = read(tmp_path / name, taking((1, "T")), sample_rate=16000)
    ripple = 1e-3 * (rate != 16000)
    np.testing.assert_allclose(samples[50:-50], tone(16000)[50:-50], atol=step + ripple)


def test_an_input_quantized_in_whole_steps_takes_pcm(tmp_path):
    write_wave(tmp_path / "a.wav", ramp := np.arange(-8, 8)[:, None] * 1000)
    graph = taking((1, 16), "int16", mir.Quantization("int16", 1.0, 0))
    np.testing.assert_array_equal(read(tmp_path / "a.wav", graph), ramp.T)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        ([0.0, np.nan], 16000, "NaN"),
        ([0.0], 2**30 + 1, "limit"),
        (np.zeros(20_000), 1, "limit"),
        ([], 16000, "no sound"),
    ],
)
def test_sound_that_no_recorder_makes_is_refused(tmp_path, samples, rate, cause):
    soundfile.write(tmp_path / "a.wav", samples, rate, "FLOAT")
    with pytest.raises(MirError, match=f"a.wav.*{cause}"):
        read(tmp_path / "a.wav", taking((1, "T")), sample_rate=16000)


def test_sound_of_another_rate_needs_the_models(tmp_path):
    for rate in (8000, 16000):
        write_wave(tmp_path / f"{rate}.wav", np.zeros((rate // 10, 1)), rate)
    with pytest.raises(MirError, match=r"8000\.wav.*--sample-rate"):
        list(Dataset(taking((1, "T")), [tmp_path]))
    samples = Dataset(taking((1, "T")), [tmp_path], Preprocessing(sample_rate=16000))
    assert [sample["x"].shape for sample in samples] == [(1, 1600)] * 2


def save_with_notes(path, x):
    np.savez(path, x=x)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("README.txt", "notes")


def save_twice(path):
    with path.open("wb") as file:
        np.save(file, np.zeros((1, 2, 3)))
        np.save(file, np.ones((1, 2, 3)))


WRITERS = {
    "big-endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "notes.npz": save_with_notes,
    "float64.npy": lambda path, x: np.save(path, x.astype(np.float64)),
    "unbatched.npy": lambda path, x: np.save(path, x[0]),
    "unnamed.npz": lambda path, x: np.savez(path, x),
    "extra.npz": lambda path, x: np.savez(path, x=x, y=x + 1, names=np.array([{}])),
    "misnamed.npz": lambda path, x: np.savez(path, images=x, labels=[3]),
    "list.json": lambda path, x: path.write_text(json.dumps(x.astype(int).tolist()), "utf-8-sig"),
    "flat.json": lambda path, x: path.write_text(json.dumps({"x": x.ravel().tolist(), "note": "text"})),
    "raw.bin": lambda path, x: x.tofile(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_with_one_sensible_reading_is_taken(tmp_path, name):
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    WRITERS[name](tmp_path / name, x)
    np.testing.assert_array_equal(read(tmp_path / name, taking(("N", 2, 3))), x, strict=True)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("two.npz", lambda path: np.savez(path, a=np.zeros((1, 2, 3)), b=np.zeros((1, 2, 3))), "unclear"),
        ("double.bin", lambda path: np.zeros(6).tofile(path), "48 bytes.*24 bytes"),
        ("bytes.npy", lambda path: np.save(path, np.zeros((1, 2, 3), np.uint8)), "pixels"),
        ("ragged.json", lambda path: path.write_text("[[1], [2, 3]]"), "equal lengths"),
        ("null.json", lambda path: path.write_text('{"x": [1, null], "y": [[1.0,2,3],[4,5,6]]}'), "'x'"),
        ("twice.json", lambda path: path.write_text('{"x": 1, "x": 2}'), "two entries"),
        ("twice.npy", save_twice, "more bytes after its array"),
        ("empty.npz", np.savez, "no arrays"),
        ("objects.npz", lambda path: np.savez(path, x=np.array([{}])), "pickled"),
        ("counts.tif", lambda path: Image.new("I", (2, 2), -5).save(path), "no known range"),
        ("cut.png", lambda path: path.write_bytes(b"\x89PNG\r\n"), "damaged"),
    ],
)
def test_any_other_is_refused_by_name(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(MirError, match=f"{name}.*{cause}"):
        read(tmp_path / name, taking(("N", 2, 3)))


@pytest.mark.parametrize(
    ("name", "content", "graph", "cause"),
    [
        ("pcm.raw", bytes(64), taking(("N", "T")), "free dims"),
        ("four.bin", bytes(8), taking((1, 2), "int8", mir.Quantization("int8", 0.1, 0)), "2 bytes a sample"),
        ("whole.json", b"[[1, 0]]", taking((1, 2), "int8", mir.Quantization("int8", 0.1, 0)), "as floats"),
    ],
)
def test_a_file_with_two_readings_is_refused(tmp_path, name, content, graph, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MirError, match=f"{name}.*{cause}"):
        read(tmp_path / name, graph)


def test_labels_are_not_taken_for_a_mask(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[4, 5]], labels=[[5, 6]])
    graph = taking(("N", "T"), "int64", attention_mask=("int64", ("N", "T")))
    assert list(read_inputs(tmp_path / "a.npz", graph.inputs, Preprocessing())) == ["x"]


def test_linked_folders_are_read_once_and_a_pattern_may_match_folders(tmp_path):
    for name in ("cats", "dogs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "up").symlink_to(tmp_path)
        np.save(tmp_path / name / "a.npy", [[1.0]])
    for source in (tmp_path, tmp_path / "*s"):
        assert len(list(Dataset(taking((1, 1)), [source]))) == 2


def test_samples_that_fill_no_batch_are_reported(tmp_path, caplog):
    np.save(tmp_path / "a.npy", np.zeros((5, 3)))
    with caplog.at_level("INFO", "mir"):
        assert len(list(Dataset(taking((2, 3)), [tmp_path]))) == 2
    assert "the last 1 samples" in caplog.text
    with pytest.raises(MirError, match="5 samples for 'x', which takes 8"):
        list(Dataset(taking((8, 3)), [tmp_path]))


def test_a_folder_gives_its_pictures_in_order_and_nothing_hidden(tmp_path):
    folder = tmp_path / "photos [2024]"
    (folder / "b").mkdir(parents=True)
    for name, shade in (("b/1.png", 2), ("a.PNG", 1), ("c.bmp", 3)):
        Image.new("L", (4, 4), shade).save(folder / name)
    for junk in ("._a.png", "labels.json", "Thumbs.db"):
        (folder / junk).write_text("junk")
    graph = taking((1, 1, 4, 4), "uint8")
    assert [sample["x"].max() for sample in Dataset(graph, [folder])] == [1, 2, 3]
    assert [sample.source for sample in Dataset(graph, [f"{tmp_path}/*/*.bmp"])] == [str(folder / "c.bmp")]


@pytest.mark.parametrize("shape", [(5, 2, 3), (5, 1, 2, 3)])
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_stacked_samples_are_taken_one_by_one(tmp_path, shape, save):
    stack = np.arange(30.0).reshape(shape)
    save(tmp_path / "stack", np.asfortranarray(stack) if len(shape) == 3 else stack)
    samples = [sample["x"] for sample in Dataset(taking((1, 2, 3)), [tmp_path])]
    np.testing.assert_array_equal(samples, stack.reshape(5, 1, 2, 3).astype(np.float32), strict=True)


def test_inputs_go_side_by_side_and_a_setting_goes_with_all(tmp_path):
    graph = taking(("N", 2), mask=("int64", ("N", 2)), rate=("int64", ()))
    np.savez(tmp_path / "both.npz", x=np.arange(6.0).reshape(3, 2), mask=np.ones((3, 2), np.int32))
    np.save(tmp_path / "rate.npy", 8000)
    samples = list(Dataset(graph, [tmp_path / "both.npz", f"rate={tmp_path / 'rate.npy'}"]))
    assert [(s["x"][0, 0], s["mask"].shape, s["rate"]) for s in samples] == [
        (x, (1, 2), 8000) for x in (0, 2, 4)
    ]
    assert "both.npz, sample 2" in samples[2].source


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_memory_does_not_grow_with_a_stack(tmp_path, save):
    save(tmp_path / "stack", np.zeros((200, 10_000), np.float32))
    dataset = Dataset(taking((1, 10_000)), [tmp_path])
    tracemalloc.start()
    count, peak = sum(1 for _ in dataset), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200 and peak < 1e6


def test_an_option_that_would_be_ignored_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((1, 2)))
    with pytest.raises(MirError, match="for pictures"):
        Dataset(taking((1, 2)), [tmp_path], Preprocessing(mean=(0.5,)))


def test_tokens_get_their_mask_their_positions_and_an_empty_cache(tmp_path):
    graph = mir.Graph()
    ids, mask, positions = (
        graph.input(name, "int64", ("N", "T")) for name in ("ids", "attention_mask", "position_ids")
    )
    entries = graph.add(ops.Gather(graph.constant(np.eye(9), "float32"), ids, axis=0))
    past = graph.input("past_key_values.0.key", "float32", ("N", "P", 9))
    graph.output(graph.add(ops.Concat(past, entries, axis=1)), "present.0.key")
    graph.output(graph.add(ops.Add(mask, positions)))
    np.savez(tmp_path / "a.npz", ids=[[4, 5, 6]])
    (sample,) = Dataset(graph, [tmp_path])
    assert (sample["attention_mask"].tolist(), sample["position_ids"].tolist()) == ([[1, 1, 1]], [[0, 1, 2]])
    assert sample["past_key_values.0.key"].shape == (1, 0, 9)
