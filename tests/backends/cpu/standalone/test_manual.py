"""docs/microcontrollers.md, followed as it is written."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from mir import demo
from tests.test_docs import CODE_BLOCK, read

from ..embedded.test_kernels import needs_qemu


@pytest.mark.frameworks
@needs_qemu
def test_from_onnx_to_qemu(tmp_path):
    shutil.copy(demo.MODEL, tmp_path)
    (tmp_path / "digits").mkdir()
    np.save(tmp_path / "digits" / "samples.npy", np.random.default_rng(0).random((100, 1, 8, 8), np.float32))
    script = ['mir() { "$PYTHON" -m mir "$@"; }']
    for block in CODE_BLOCK.finditer(read("docs/microcontrollers.md")):
        if block["language"] == "c":
            (tmp_path / re.match(r"/\* (\w+\.c) \*/", block["code"])[1]).write_text(block["code"])
        else:
            script.append(block["code"])
    done = subprocess.run(
        ["sh", "-ec", "\n".join(script)],
        cwd=tmp_path,
        env=os.environ | {"PYTHON": sys.executable},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "The self-test passed." in done.stdout
