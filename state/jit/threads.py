"""The threads on which kernels run side by side. A result must never depend on how many there are."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

CGROUP = Path("/sys/fs/cgroup")
MAX_THREADS = 64
MAX_DEFAULT_THREADS = 8  # each holds a workspace, and one thread could not send the lists of more


def usable_cores() -> int:
    """Those that this process may run on, within its container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2, and 1
        with suppress(OSError, ValueError):  # `max` is no limit
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in files).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "kernels")


class Threads:
    def __init__(self) -> None:
        self.count = min(usable_cores(), MAX_DEFAULT_THREADS)  # the caller's included

    def run(self, jobs: Sequence[Callable[[], T]], alone: bool = False) -> list[T]:
        """Each thread takes the next job, so none waits for a helper that has not been given a core."""
        if alone or min(self.count, len(jobs)) < 2:
            return [job() for job in jobs]
        waiting, results = deque(enumerate(jobs)), list[Any]([None] * len(jobs))

        def work() -> None:
            while True:
                try:
                    n, job = waiting.popleft()
                except IndexError:
                    return
                results[n] = job()

        helpers = [_helpers(self.count - 1).submit(work) for _ in range(min(self.count, len(jobs)) - 1)]
        try:
            work()
        finally:
            waiting.clear()
            failures = [helper.exception() for helper in helpers if not helper.cancel()]
        for failure in filter(None, failures):
            raise failure
        return results


threads = Threads()
