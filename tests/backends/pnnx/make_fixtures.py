"""Writes fixtures/ with PyTorch and pnnx: `python -m tests.backends.pnnx.make_fixtures [NAME...]`."""

import shutil
import sys
import tempfile
from pathlib import Path

from ..pytorch.cases import OTHER_SIZES
from ..pytorch.support import save_arrays
from .cases import CASES, convert_case

FIXTURES = Path(__file__).with_name("fixtures")


def main(names):
    FIXTURES.mkdir(exist_ok=True)
    for name in names or CASES:
        case = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            graph = convert_case(case, Path(folder), dynamic=True)
            for suffix in (".param", ".bin"):
                shutil.copy(graph.with_suffix(suffix), FIXTURES / f"{name}.pnnx{suffix}")
        save_arrays(FIXTURES / f"{name}.npz", case.example(OTHER_SIZES).values(), case.expected(OTHER_SIZES))


if __name__ == "__main__":
    main(sys.argv[1:])
