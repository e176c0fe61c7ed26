import threading
from functools import partial

import pytest

from freshrecall.state.jit import threads as module
from freshrecall.state.jit.threads import Threads, usable_cores


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "9900000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_limit_bounds_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "CGROUP", tmp_path)
    monkeypatch.setattr(module.os, "sched_getaffinity", lambda _: range(8))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores() == cores


def test_jobs_run_at_once_and_a_helpers_failure_is_the_callers():
    threads, together = Threads(), threading.Barrier(3, timeout=60)
    threads.count = 3

    def job(n, fail=False):
        together.wait()
        return n / (not fail or threading.current_thread() is threading.main_thread())

    assert threads.run([partial(job, n) for n in range(6)]) == list(range(6))
    with pytest.raises(ZeroDivisionError):
        threads.run([partial(job, 1, fail=True)] * 3)
