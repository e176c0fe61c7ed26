"""What we rely on in numba: its cache hooks, its bounds checks, and the one method that we wrap."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from freshrecall.state.jit.kernel import kernel
from tests.support.programs import run

HEADER = "from freshrecall.state.jit.kernel import *\n"


def python(folder, code, **env):
    env = {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1", "NUMBA_BOUNDSCHECK": "0"} | env
    done = run(sys.executable, "-c", code, env=env)
    return (done.stdout + done.stderr).strip().splitlines()[-1]


@pytest.fixture
def package(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "__init__.py").touch()
    return tmp_path / "theirs"


@pytest.mark.parametrize(
    "importing", ["from theirs.inner import answer", "from theirs import inner\nanswer = inner.answer"]
)
def test_a_cached_kernel_is_used_until_a_file_that_it_imports_changes(package, importing):
    (package / "outer.py").write_text(f"{HEADER}{importing}\n@kernel\ndef outer():\n    return answer()\n")
    call = "from theirs.outer import outer; print(outer(), outer.stats.cache_hits.total())"
    for answer, expected in ((1, "1 0"), (1, "1 1"), (2, "2 0")):
        (package / "inner.py").write_text(f"{HEADER}@inlined\ndef answer():\n    return {answer}\n")
        assert python(package.parent, call) == expected


def test_of_processes_that_start_together_one_compiles(package):
    (package / "one.py").write_text(f"{HEADER}@kernel\ndef total(values):\n    return values.sum()\n")
    call = "from theirs.one import *; total(np.ones(3)); print(total.stats.cache_hits.total())"
    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(lambda _: python(package.parent, call), range(3))) == ["0", "1", "1"]


def test_other_code_keeps_numbas_own_cache_locators():
    assert not numba.config.CACHE_LOCATOR_CLASSES


@kernel
def double(number: int):
    return 2 * number


@kernel
def doubles(narrow):
    return double(1) + double(2) + double(narrow[0])


def test_a_kernel_is_compiled_once_for_integers_of_any_width_or_value():
    assert numba.njit(doubles.py_func)(np.array([4], np.int8)) == 14
    assert double.part.signatures == [(numba.int64,)]


FAULTS = """
from freshrecall.state.jit.simd import load, reduce_sum
from freshrecall.state.tables.ragged import Ragged, SPAN, row_of

@kernel
def index(values, at):
    return values[at]

@kernel
def lanes(values, at):
    return reduce_sum(load(values, at))

@kernel
def row(rows, at):
    return len(row_of(rows, at))

values = np.zeros(64, np.float32)[:20]  # so that an unchecked read is harmless
rows = Ragged(values, np.zeros(8, SPAN)[:2], values)

def outcome(function, *args):
    try:
        function(*args)
    except (IndexError, TypeError) as error:
        return type(error).__name__
    return "passed"
"""


def test_the_checked_mode_stops_what_the_usual_one_lets_through_and_is_cached_apart(package):
    (package / "faults.py").write_text(HEADER + FAULTS)
    calls = """from theirs.faults import *
fast = pinned(index)
print(*(outcome(*call) for call in [
    (index, values, 19), (lanes, values, 4), (row, rows, 1), (fast, values, 0),
    (index, values, 20), (lanes, values, 5), (row, rows, 2), (fast, values.view(np.int32), 0),
]))"""
    assert python(package.parent, calls).split() == ["passed"] * 8
    checked = python(package.parent, calls, NUMBA_BOUNDSCHECK="1").split()
    assert checked == [*["passed"] * 4, *["IndexError"] * 3, "TypeError"]
