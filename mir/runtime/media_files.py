"""Pictures and sound as a model's input: decoded, resized and laid out, but not yet in its dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mir.base.errors import MirError, reading
from mir.base.limits import MAX_SOUND_SAMPLES
from mir.core.types import Array, Shape
from mir.core.value import Value
from mir.runtime.sample_sizes import sample_sizes
from mir.symbolic.dim import Dim, evaluate

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = frozenset(
    [".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)
AUDIO_SUFFIXES = frozenset([".flac", ".mp3", ".ogg", ".wav"])
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # Others may start outside programs.
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
# How to turn a picture upright, for each orientation in the EXIF standard.
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_FEWEST_AUDIO_SAMPLES = 16  # A shorter row holds features: this is a millisecond of speech.
_SPEECH_RATE = 16_000
MAX_SAMPLE_RATE = 768_000
"""The highest that recorders offer. The resampling filter grows with the rate."""


@dataclass(frozen=True)
class Preprocessing:
    """How pictures and sound are made into numbers."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    """Both are in the model's channel order. They are for pixels from 0 to 1, or to 255 if one exceeds 1."""
    bgr: bool = False
    crop: float | None = None
    """Keeps this share of the largest middle part that has the input's proportions. None stretches."""
    sample_rate: int | None = None
    """The model's. None takes only sound of 16 kHz, the rate of most speech models."""

    @property
    def normalizes(self) -> bool:
        return self.mean is not None or self.std is not None

    def normalized(self, pixels: Array, channel_axis: int | None) -> Array:
        """Real numbers for pixels from 0 to 255."""
        channels = 1 if channel_axis is None else pixels.shape[channel_axis]
        shape = [-1 if axis == channel_axis else 1 for axis in range(pixels.ndim)]
        mean, std = np.array(self.mean or [0], np.float32), np.array(self.std or [1], np.float32)
        for option, numbers in (("--mean", mean), ("--std", std)):
            if numbers.size not in (1, channels):
                raise MirError(f"{option} has {numbers.size} numbers, but the input has {channels} channels.")
        white = pixel_unit(mean, std)
        return np.asarray((pixels.astype(np.float32) / white - mean.reshape(shape)) / std.reshape(shape))


def pixel_unit(mean: Array, std: Array) -> int:
    """The pixel value that is 1 to this mean and deviation: 255, unless one of them exceeds 1."""
    return 1 if max(np.abs(mean).max(), std.max()) > 1 else 255


def read_image(path: Path, value: Value, preprocessing: Preprocessing) -> tuple[Array, int | None]:
    """Pixels from 0 to 255 in the input's shape, and the axis of their channels.

    They are uint8, or float32 from a grey picture of 16 bits.
    """
    from PIL.Image import Resampling

    channel_axis, (rows, columns) = _image_axes(value)
    channels = 1 if channel_axis is None else evaluate(value.dims[channel_axis], {})
    with reading(path, "it is damaged, too large, or no picture."):
        image = _decoded(path, _MODES[channels])
    shape = _shape_near(value, _own_size(value.dims, rows, columns, image.height, image.width))
    height, width = shape[rows], shape[columns]
    box = None
    if preprocessing.crop is not None:
        scale = preprocessing.crop * min(image.width / width, image.height / height)
        left, top = (image.width - scale * width) / 2, (image.height - scale * height) / 2
        box = (
            max(left, 0),
            max(top, 0),
            min(image.width - left, image.width),
            min(image.height - top, image.height),
        )
    pixels = np.asarray(image.resize((width, height), Resampling.BILINEAR, box))
    if image.mode == "F":
        grey = pixels / np.float32(65535 / 255)
        pixels = np.stack([grey, grey, grey, np.full_like(grey, 255)][:channels], -1)
    if preprocessing.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    if channels > 1 and channel_axis is not None and channel_axis < rows:
        pixels = pixels.transpose(2, 0, 1)
    one = [size if axis in (channel_axis, rows, columns) else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(pixels.reshape(one), shape).copy(), channel_axis


def _decoded(path: Path, mode: str) -> Image:
    """The first frame, upright and in this mode. 16-bit grey becomes floats: converting would clip it."""
    from PIL import ExifTags, Image

    with Image.open(path, formats=_IMAGE_FORMATS) as stored:
        stored.load()
        # Pillow's own exif_transpose writes all the tags again, and fails on those of some cameras.
        turn = _UPRIGHT.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
        if stored.mode == "F" or (stored.mode == "I" and stored.format == "TIFF"):
            raise MirError("its pixels are numbers of no known range. Save them with numpy.save.")
        if stored.mode.startswith("I"):
            image = Image.fromarray(np.asarray(stored, np.float32))
        else:
            image = (stored.convert("RGBA") if stored.mode == "P" else stored).convert(mode)
    return image if turn is None else image.transpose(Image.Transpose[turn])


def _image_axes(value: Value) -> tuple[int | None, tuple[int, int]]:
    """The axis of the channels, if there is one, and those of the rows and the columns."""
    shape = value.shape or ()
    rank = len(shape)
    if rank in (3, 4):
        for channels in _MODES:
            if shape[-3] == channels and shape[-1] == channels > 1:
                break
            if shape[-1] == channels:
                return rank - 1, (rank - 3, rank - 2)
            if shape[-3] == channels:
                return rank - 3, (rank - 2, rank - 1)
    if (rank == 3 and isinstance(shape[0], Dim)) or (
        rank == 2 and isinstance(shape[0], int) and shape[0] > 1
    ):
        return None, (rank - 2, rank - 1)
    raise MirError(
        f"input '{value.name}' is {value.type}, in which no one axis can be a picture's channels. "
        "Fix its dims with --shape, or give it an array."
    )


def _own_size(shape: Shape, rows: int, columns: int, height: int, width: int) -> dict[int, int]:
    """The picture's size. If the model fixes one side, the other keeps the proportions."""
    fixed_height, fixed_width = shape[rows], shape[columns]
    scale = 1.0
    if isinstance(fixed_height, int):
        scale = fixed_height / height
    elif isinstance(fixed_width, int):
        scale = fixed_width / width
    return {rows: max(round(height * scale), 1), columns: max(round(width * scale), 1)}


def _shape_near(value: Value, wanted: dict[int, int]) -> list[int]:
    """The shape that the model accepts whose free dims, by axis, are nearest to those wanted."""
    near = {}
    for axis, size in wanted.items():
        if isinstance(dim := value.dims[axis], Dim) and len(dim.symbols) == 1:
            (name,) = dim.symbols
            first, second = (dim.evaluate({name: count}) for count in (1, 2))  # It may be 32 * K.
            near[name] = max(round(1 + (size - first) / max(second - first, 1)), 1)
    sizes = sample_sizes(value.graph, near=near)
    return [evaluate(dim, sizes) for dim in value.dims]


def read_audio(path: Path, value: Value, preprocessing: Preprocessing) -> Array:
    """Mono samples from -1 to 1, as a stack of windows that each have the input's shape.

    An input of a fixed length gets consecutive windows, of which the last is padded with silence.
    """
    shape = value.shape or ()
    axes = [axis for axis, dim in enumerate(shape) if dim != 1 and (axis or len(shape) == 1)]
    if len(axes) != 1 or (isinstance(length := shape[axes[0]], int) and length < _FEWEST_AUDIO_SAMPLES):
        raise MirError(
            f"input '{value.name}' is {value.type}, which is no row of audio samples. "
            "If it takes features such as a spectrogram, compute those and give them as an array."
        )
    samples = _mono_samples(path, preprocessing.sample_rate)
    window = _shape_near(value, {axes[0]: len(samples)})
    size = window[axes[0]]
    count = math.ceil(len(samples) / size) if isinstance(length, int) else 1
    samples = np.pad(samples, (0, max(count * size - len(samples), 0)))[: count * size]
    one = [size if axis == axes[0] else 1 for axis in range(len(window))]
    return np.broadcast_to(samples.astype(np.float32).reshape(count, *one), (count, *window))


def _mono_samples(path: Path, model_rate: int | None) -> Array:
    import soundfile

    with (
        reading(path, "it is damaged, or no sound file."),
        path.open("rb") as file,
        soundfile.SoundFile(file) as sound,
    ):
        rate = sound.samplerate
        if rate > MAX_SAMPLE_RATE:
            raise MirError(f"it is sampled at {rate:,} Hz, and the limit is {MAX_SAMPLE_RATE:,}.")
        if model_rate is None and rate != _SPEECH_RATE:
            raise MirError(
                f"it is sampled at {rate} Hz, and a model does not say which rate it expects. "
                f"Give that as --sample-rate: {_SPEECH_RATE} for most speech models."
            )
        if sound.frames * max(sound.channels, (model_rate or rate) / rate) > MAX_SOUND_SAMPLES:
            raise MirError(f"it has more than {MAX_SOUND_SAMPLES:,} samples, which is the limit. Cut it up.")
        samples: Array = sound.read(sound.frames, "float32", always_2d=True).mean(axis=1)
    if not samples.size:
        raise MirError("it holds no sound.")
    if model_rate not in (None, rate):
        from scipy.signal import resample_poly

        samples = resample_poly(samples, model_rate, rate)
    if not np.isfinite(samples).all():
        raise MirError("it holds samples that are NaN or infinite.")
    return samples
