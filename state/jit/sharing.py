"""Compiles on several cores. numba compiles one thing at a time in a process, so other processes fill the cache too.

A kernel's argument types are known only when it is called, so the work is shared out as jobs that call kernels. The
processes agree through locks in the cache, and so also share it with any that were started beside them.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, cast

from freshrecall.state.jit.cache import KernelCache
from freshrecall.state.jit.threads import threads

Jobs = dict[str, Callable[[], object]]  # by name, in order. They travel pickled

MAX_PROCESSES = 4  # each takes some 400 MB, and more would mostly wait for the kernels that every job needs

# A helper's standard input closes when its parent ends, however that happens.
_HELPER = f"""
import os, sys, threading
jobs = bytes.fromhex(input())
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
import pickle
from {__name__} import take_jobs
take_jobs(pickle.loads(jobs))
os._exit(0)
"""


def share(jobs: Jobs, then: Callable[[], object]) -> None:
    """Has the jobs done by this process and by helpers, and runs `then` while those finish theirs.

    Nothing depends on a helper: what one has not compiled, `then` compiles when it needs it.
    """
    # Where Python is embedded, the executable may be another program.
    can_help = KernelCache(take_jobs).writable and Path(sys.executable or "").name.startswith("python")
    with ExitStack() as helpers:
        wanted = min(threads.count, MAX_PROCESSES) - 1 if can_help else 0
        if sum(_start_helper(jobs, helpers) for _ in range(wanted)):
            take_jobs(jobs)
        then()


def _start_helper(jobs: Jobs, helpers: ExitStack) -> bool:
    with suppress(OSError):
        helper = subprocess.Popen(
            [sys.executable, "-P", "-c", _HELPER],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        helpers.enter_context(helper)
        helpers.callback(helper.kill)
        cast(IO[bytes], helper.stdin).write(f"{pickle.dumps(jobs).hex()}\n".encode())
        return True
    return False


def take_jobs(jobs: Jobs) -> None:
    """Does each job that no other process has taken."""
    cache = KernelCache(take_jobs)
    with ExitStack() as taken:
        for name, job in jobs.items():
            if taken.enter_context(cache.locked(name, wait=False)):
                job()
