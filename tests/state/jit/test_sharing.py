"""Compiling in several processes."""

import importlib
import subprocess
import sys

import numba
import psutil
import pytest

from freshrecall.state.jit.cache import KernelCache, runs_from_cache
from freshrecall.state.jit.sharing import share
from freshrecall.state.jit.threads import threads
from tests.support.workers import wait_for

# The first job ends only when another process is in the second, which never ends.
PLAN = """
import os, time
from pathlib import Path
from freshrecall.state.jit.kernel import kernel

@kernel
def double(number):
    return 2 * number

FOLDER = Path(__file__).parent

def wait():
    while not list(FOLDER.glob("*.pid")):
        time.sleep(0.01)

def compile_and_stay():
    double(1)
    (FOLDER / f"{os.getpid()}.pid").touch()
    time.sleep(600)

JOBS = {"wait": wait, "stay": compile_and_stay}
"""


@pytest.fixture
def planned(tmp_path, monkeypatch):
    (tmp_path / "planned.py").write_text(PLAN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(threads, "count", 2)
    yield importlib.import_module("planned")
    del sys.modules["planned"]


def is_gone(folder):
    [helper] = folder.glob("*.pid")
    try:
        return psutil.Process(int(helper.stem)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_helper_takes_another_job_and_what_it_compiled_is_loaded(planned, tmp_path):
    assert not runs_from_cache(lambda: planned.double(1))
    share(planned.JOBS, then=lambda: runs_from_cache(lambda: planned.double(1)))
    assert (planned.double.stats.cache_hits.total(), planned.double.stats.cache_misses.total()) == (1, 0)
    assert is_gone(tmp_path)


def test_a_helper_does_not_outlive_a_parent_that_is_killed(planned, tmp_path):
    program = """
import os, planned
from freshrecall.state.jit.sharing import share, threads
threads.count = 2
share(planned.JOBS, then=lambda: os.kill(os.getpid(), 9))
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False, timeout=120).returncode == -9
    wait_for(lambda: is_gone(tmp_path), "the helper to end")


@pytest.mark.parametrize("executable", [None, "/nowhere/python", "/bin/false"])
def test_the_work_is_done_where_no_helper_can_start(planned, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    done = []
    share(planned.JOBS, then=lambda: done.append(True))
    assert done


def test_a_lock_holds_one_function_and_no_other(planned):
    def is_free(function):
        with KernelCache(function).locked(wait=False) as taken:
            return taken

    with KernelCache(planned.wait).locked():
        assert (is_free(planned.wait), is_free(planned.double.py_func)) == (False, True)
    assert is_free(planned.wait)
