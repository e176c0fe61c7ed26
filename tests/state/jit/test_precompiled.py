"""`freshrecall compile` and the kernels that it leaves, in an install whose only kernel is a tiny one."""

import sys

import pytest

from freshrecall.state.jit import precompiled
from freshrecall.state.jit.precompiled import LEVELS, chosen_level, runnable_levels
from tests.support.programs import run

KERNEL = """
from freshrecall.state.jit.kernel import kernel

@kernel
def double(number):
    return 2 * number
"""
# Run at the top of each process, the command's children included.
INSTALL = """
import sys
sys.prefix = {prefix!r}
from freshrecall.ops.commands import compile

def run_every_kernel():
    from tiny import double
    double(1)

compile.run_every_kernel = run_every_kernel
"""
LOAD = "import numba, tiny; tiny.double.compile((numba.int64,)); print(tiny.double.stats.cache_hits.total())"
CALL = "import numba, tiny; print(tiny.double({}), tiny.double.stats.cache_hits.total(), numba.config.CPU_NAME)"


def python(folder, *arguments, **env):
    """No folder for kernels can be made, even by root, since a file is in the way of each."""
    blocked = folder / "__pycache__"
    blocked.touch()
    env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked)) | env
    done = run(sys.executable, *arguments, env={"PYTHONPATH": str(folder), "NUMBA_BOUNDSCHECK": "0"} | env)
    assert done.returncode == 0, done.stderr
    return done


def files_in(folder):
    return {path: path.read_bytes() for path in (folder / "share").rglob("*") if path.is_file()}


def compiled(folder, *options, planted=""):
    (folder / "tiny.py").write_text(KERNEL)
    (folder / "sitecustomize.py").write_text(INSTALL.format(prefix=str(folder)) + planted)
    return python(folder, "-m", "freshrecall.ops.cli", "compile", *options)


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    assert not compiled(folder).stderr
    return folder


@pytest.mark.slow
def test_a_start_that_can_write_nothing_loads_the_fastest_level_that_it_runs(install):
    done = python(install, "-c", CALL.format(21))
    assert (done.stdout.split(), done.stderr) == (["42", "1", runnable_levels()[0]], "")


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_every_level_is_compiled_and_can_be_named_whether_or_not_this_cpu_runs_it(install, level):
    assert python(install, "-c", LOAD, NUMBA_CPU_NAME=level).stdout.strip() == "1"


@pytest.mark.slow
def test_a_builder_that_runs_no_level_still_compiles_the_one_asked_for(tmp_path):
    level = next(iter(LEVELS))
    compiled(tmp_path, "--cpu", level, planted="compile.runnable_levels = list")
    assert [folder.name for folder in (tmp_path / "share" / "freshrecall" / "kernels").iterdir()] == [level]
    assert python(tmp_path, "-c", LOAD, NUMBA_CPU_NAME=level).stdout.strip() == "1"


@pytest.mark.slow
def test_what_was_not_precompiled_is_compiled_with_a_warning_and_kept_elsewhere(install, tmp_path):
    before = files_in(install)
    assert "set NUMBA_CACHE_DIR" in python(install, "-c", CALL.format(0.5)).stderr
    first, second = (python(install, "-c", CALL.format(0.5), NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first.stdout.split()[:2] == ["1.0", "0"]
    assert "were not precompiled" in first.stderr
    assert (second.stdout.split()[:2], second.stderr) == (["1.0", "1"], "")
    assert files_in(install) == before


@pytest.mark.slow
def test_a_precompiled_kernel_is_not_used_once_its_source_changes(install):
    (install / "tiny.py").write_text(KERNEL.replace("2 *", "3 *"))
    try:
        assert python(install, "-c", CALL.format(21)).stdout.split()[:2] == ["63", "0"]
    finally:
        (install / "tiny.py").write_text(KERNEL)


@pytest.mark.parametrize(
    ("features", "built", "named", "chosen"),
    [
        ("avx2 avx512f", "v3 v4", None, "v4"),
        ("avx2", "v3 v4", None, "v3"),
        ("avx2 avx512f", "v3", None, "v3"),
        ("avx2", "v4", None, None),
        ("", "v3 v4", None, None),
        ("avx2 avx512f", "v3 v4", "v3", "v3"),
        ("avx2 avx512f", "v3 v4", "skylake", None),
    ],
)
def test_the_level_follows_the_cpus_features_unless_one_is_named(monkeypatch, tmp_path, features, built, named, chosen):
    host = {name: name in features.split() for name in ("avx2", "avx512f")}
    monkeypatch.setattr(precompiled, "get_host_cpu_features", lambda: host)
    monkeypatch.setattr(precompiled, "LEVELS", {"v4": {"avx2", "avx512f"}, "v3": {"avx2"}})
    monkeypatch.setattr(precompiled, "PRECOMPILED", tmp_path)
    for level in built.split():
        (tmp_path / level).mkdir()
    assert chosen_level(named) == chosen


def test_llvm_knows_every_feature_that_a_level_needs():
    assert set().union(*LEVELS.values()) <= set(precompiled.get_host_cpu_features())
