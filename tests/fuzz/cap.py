"""A cap on this process, so that a hang or a huge allocation is an exception."""

import resource
import signal
from contextlib import contextmanager

import psutil


class TooSlow(BaseException):
    """Not an Exception, which a reader would report as damage."""


@contextmanager
def capped(gigabytes=2, seconds=15):
    """On top of the memory that is in use already. The seconds are CPU time."""

    def interrupt(*_):
        raise TooSlow(f"more than {seconds} s of CPU time")

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (gigabytes << 30), limits[1])
    )
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
