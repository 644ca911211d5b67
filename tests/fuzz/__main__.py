"""A long run, under a cap on memory and time. Each distinct fault keeps its input and its traceback."""

import argparse
import faulthandler
import itertools
import logging
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from .cap import TooSlow
from .trials import TARGETS, trial


def _place_of(error):
    """The innermost line of mir's own, or of a trial's, behind an error."""
    while error.__cause__ is not None:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    frame = [each for each in frames if not re.search(r"/lib/|^<|/cap\.py", each.filename)][-1]
    return f"{type(error).__name__} at {'/'.join(Path(frame.filename).parts[-3:])}:{frame.lineno}"


def fuzz(target, first_seed, seconds, findings):
    """Gives the number of faults. After a crash, the input is the one folder that has no traceback."""
    outcomes, faults, end = Counter(), Counter(), time.process_time() + seconds
    for seed in itertools.count(first_seed):
        folder = findings / f"{target}-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        try:
            outcomes["accepted" if trial(target, seed, folder) else "refused"] += 1
        except (Exception, TooSlow) as error:
            faults[place := _place_of(error)] += 1
            if faults[place] == 1:
                (folder / "traceback.txt").write_text(traceback.format_exc(), encoding="utf-8")
                print(f"{folder}: {place}: {str(error)[:300]!r}", flush=True)
        if not (folder / "traceback.txt").exists():
            shutil.rmtree(folder)
        if time.process_time() > end:
            print(f"{target}: {dict(outcomes)}, {faults.total()} faults", flush=True)
            return faults.total()


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time a target; 0 tries one seed")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--findings", type=Path, default=Path(tempfile.gettempdir(), "mir-fuzz"))
    chosen = parser.parse_args()
    faulthandler.enable()
    logging.disable()
    faults = [fuzz(target, chosen.seed, chosen.seconds, chosen.findings) for target in chosen.targets]
    sys.exit(any(faults))


if __name__ == "__main__":
    main()
