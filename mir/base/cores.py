"""How many threads this process can keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that it may run on, or its container's CPU quota, rounded up, if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for each of Linux's control groups that holds the process and has one. Elsewhere none."""
    try:
        lines = (root / "proc/self/cgroup").read_bytes().splitlines()
    except OSError:
        return
    for line in map(os.fsdecode, lines):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):  # a container sees its own group as the top one
            folder = root / "sys/fs/cgroup" / controllers / level
            with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                quota, period = map(int, b" ".join((folder / name).read_bytes() for name in names).split())
                if quota > 0 and period > 0:
                    yield quota / period
