"""Commands from launch to exit: starting up, compiling, and `replay` and `evaluate` on files."""

import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.interfaces import command
from benchmarks.workload import log_file, timed
from freshrecall.ops.demo.simulator import Shop
from freshrecall.state.jit.precompiled import PRECOMPILED

WARM_UP = "from freshrecall.models.engine import Engine; Engine().warm_up()"


def first_list(environment):
    """Seconds from the demo's launch until it says that its first list has come."""
    demo, launched = [sys.executable, "-m", "freshrecall.ops.cli", "demo", "--seconds", "1"], time.perf_counter()
    with subprocess.Popen(demo, stdout=subprocess.PIPE, text=True, env=environment) as process:
        seconds = [time.perf_counter() - launched for line in process.stdout if "first list came" in line]
    if process.returncode or not seconds:
        raise SystemExit("the demo failed, or made no list")
    return seconds[0]


@contextmanager
def just_installed(bench):
    """An environment with no kernels, and no bytecode but the standard library's, as `make` leaves it."""
    if PRECOMPILED.is_dir():
        raise SystemExit(f"a first start cannot be timed with the kernels in {PRECOMPILED}")
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        bytecode, standard = Path(folder, "bytecode"), Path(sysconfig.get_path("stdlib"))
        for path in standard.rglob(f"__pycache__/*.{sys.implementation.cache_tag}.pyc"):
            if "site-packages" not in path.parts:
                link = bytecode.joinpath(*path.parts[1:-2], path.name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        kernels = str(Path(folder, "kernels"))
        yield bench.environment(NUMBA_CACHE_DIR=kernels, PYTHONPYCACHEPREFIX=str(bytecode), PYTHONDONTWRITEBYTECODE="")


def starting(bench):
    def first_demo():
        with just_installed(bench) as environment:
            return first_list(environment)

    bench.results.add("start", "First `make demo`, until its first list", {"Seconds": bench.repeat(first_demo)})
    with tempfile.TemporaryDirectory(dir=bench.work) as cache:
        environment = bench.environment(NUMBA_CACHE_DIR=cache)

        def warm_up():
            subprocess.run([sys.executable, "-c", WARM_UP], env=environment, check=True)

        bench.results.add("start", "Compiling the default channels' kernels (once)", {"Seconds": timed(warm_up)})
        bench.results.add("start", "Loading them from the cache", {"Seconds": bench.repeat(lambda: timed(warm_up))})
        bench.results.add("start", "The demo's first list", {"Seconds": bench.repeat(lambda: first_list(environment))})
    bench.results.add("start", "`freshrecall --help`", {"Seconds": bench.repeat(lambda: command("--help"))})


def files(bench):
    out = bench.work / "lists.jsonl"
    for count in (bench.events // 200, bench.events // 8):
        # Another seed and other proportions than in any other benchmark.
        log = log_file(bench.work / "log.csv", Shop(max(60, count // 15), count // 12, seed=7), count)
        for name, arguments in {
            "`replay`, a list for each user": ("replay", log, "--out", out),
            "`evaluate`": ("evaluate", log),
        }.items():
            seconds = [command(*arguments) for _ in range(bench.repeats)]
            bench.results.add("files", name, {f"Seconds for {count:,} events": seconds})
    out.unlink()


def run(bench):
    starting(bench)
    files(bench)
