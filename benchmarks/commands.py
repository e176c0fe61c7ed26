"""Commands from launch to exit: starting up, compiling, and `replay` and `evaluate` on files."""

import re
import subprocess
import sys
import tempfile

from benchmarks.interfaces import command
from benchmarks.workload import log_file, timed
from freshrecall.ops.demo.simulator import Shop

WARM_UP = "from freshrecall.models.engine import Engine; Engine().warm_up()"


def first_list():
    demo = [sys.executable, "-m", "freshrecall.ops.cli", "demo", "--seconds", "1"]
    output = subprocess.run(demo, capture_output=True, text=True, check=True).stdout
    return float(re.search(r"first list came ([\d.]+) s", output)[1])


def starting(bench):
    with tempfile.TemporaryDirectory(dir=bench.work) as cache:

        def warm_up():
            subprocess.run([sys.executable, "-c", WARM_UP], env=bench.environment(NUMBA_CACHE_DIR=cache), check=True)

        bench.results.add("start", "Compiling the default channels' kernels (once)", {"Seconds": timed(warm_up)})
        bench.results.add("start", "Loading them from the cache", {"Seconds": bench.repeat(lambda: timed(warm_up))})
    bench.results.add("start", "`freshrecall --help`", {"Seconds": bench.repeat(lambda: command("--help"))})
    bench.results.add("start", "The demo's first list", {"Seconds": bench.repeat(first_list)})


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
