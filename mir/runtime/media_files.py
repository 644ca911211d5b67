"""Pictures and sound as a model's input: decoded, resized and laid out, but not yet in its dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mir.base.errors import MirError
from mir.core.types import Array, Shape
from mir.core.value import Value
from mir.runtime.sample_sizes import sample_sizes
from mir.symbolic.dim import Dim, evaluate

IMAGE_SUFFIXES = frozenset(
    [".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)
AUDIO_SUFFIXES = frozenset([".flac", ".mp3", ".ogg", ".wav"])
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # Others may start outside programs.
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
_FEWEST_AUDIO_SAMPLES = 16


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
    """Pixels from 0 to 255 in the input's shape, and the axis of their channels."""
    from PIL import Image, ImageOps

    channel_axis, (rows, columns) = _image_axes(value)
    channels = 1 if channel_axis is None else evaluate(value.dims[channel_axis], {})
    try:
        with Image.open(path, formats=_IMAGE_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # Converting would clip 16 bits, not scale them.
                image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
            elif image.mode == "F":
                raise MirError("its pixels are floats, of no known range. Save them with numpy.save.")
            image = image.convert("RGBA" if image.mode == "P" else image.mode).convert(_MODES[channels])
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, too large, or no picture"
        raise MirError(f"cannot read {path}: {cause}.") from error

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
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box))
    if preprocessing.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    if channels > 1 and channel_axis is not None and channel_axis < rows:
        pixels = pixels.transpose(2, 0, 1)
    one = [size if axis in (channel_axis, rows, columns) else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(pixels.reshape(one), shape).copy(), channel_axis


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


def read_audio(path: Path, value: Value, preprocessing: Preprocessing) -> tuple[Array, int]:
    """Mono samples from -1 to 1, as a stack of windows that each have the input's shape; and their rate.

    An input of a fixed length gets consecutive windows, of which the last is padded with silence.
    """
    import soundfile

    shape = value.shape or ()
    axes = [axis for axis, dim in enumerate(shape) if dim != 1 and (axis or len(shape) == 1)]
    if len(axes) != 1 or (isinstance(length := shape[axes[0]], int) and length < _FEWEST_AUDIO_SAMPLES):
        raise MirError(
            f"input '{value.name}' is {value.type}, which is no row of audio samples. "
            "If it takes features such as a spectrogram, compute those and give them as an array."
        )
    try:
        with path.open("rb") as file:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, RuntimeError, ValueError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or no sound file"
        raise MirError(f"cannot read {path}: {cause}.") from error
    if not channels.size:
        raise MirError("it holds no sound.")
    samples = channels.mean(axis=1)
    if preprocessing.sample_rate not in (None, rate):
        from scipy.signal import resample_poly

        samples, rate = resample_poly(samples, preprocessing.sample_rate, rate), preprocessing.sample_rate
    window = _shape_near(value, {axes[0]: len(samples)})
    size = window[axes[0]]
    count = math.ceil(len(samples) / size) if isinstance(length, int) else 1
    samples = np.pad(samples, (0, max(count * size - len(samples), 0)))[: count * size]
    one = [size if axis == axes[0] else 1 for axis in range(len(window))]
    return np.broadcast_to(samples.astype(np.float32).reshape(count, *one), (count, *window)), rate
