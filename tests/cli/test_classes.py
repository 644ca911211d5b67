"""mir run --top, from a picture to a name."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.support import refuse, succeed
from tests.support.checks import run_onnxruntime

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n"),
        ("config.json", json.dumps({"id2label": dict(reversed(list(enumerate(NAMES))))})),
    ],
)
def test_the_best_classes_of_a_picture_are_named(name, content):
    image = np.load("image.npy")[0, 0]
    pixels = np.rint(image / image.max() * 255).astype(np.uint8)
    Image.fromarray(pixels).save("digit.png")
    Path(name).write_bytes(content.encode())
    (scores,) = run_onnxruntime("digits.onnx", {"image": np.float32(pixels / 255)[None, None]}).values()
    printed = succeed("run", "digits.onnx", "--input", "digit.png", "--top", "2", "--labels", name)
    assert [line.split()[-1] for line in printed.splitlines()[-2:]] == [
        NAMES[i] for i in np.argsort(-scores[0])[:2]
    ]


def test_labels_of_another_number_are_refused():
    Path("labels.txt").write_text("\n".join(["background", *NAMES]))
    assert "11 labels" in refuse("run", "digits.onnx", "--random", "--labels", "labels.txt")
