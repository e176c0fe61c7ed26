"""Runs the named benchmarks, or all but `huge`, `indexes` and `soak`, and prints their tables."""

import argparse
import os
import platform
import tempfile
import time
import traceback
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks import targets
from benchmarks.results import Results
from benchmarks.workload import Size
from tests.support.broker import Broker, missing_tool

DEFAULT = ["kernels", "filters", "fm", "baselines", "backlog", "formats", "live", "interfaces", "library"]
DEFAULT += ["real_log", "commands"]
ON_REQUEST = ["huge", "indexes", "soak", "report"]
ROOT = Path(__file__).parents[1]


class Bench(argparse.Namespace):
    """The options, the results so far, and a broker that starts when it is first needed."""

    def prepare(self, stack):
        self._stack = stack
        self.work = (self.work or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        self.work.mkdir(parents=True, exist_ok=True)
        self.quix_python = self.quix_python and self.quix_python.absolute()
        self.sizes = [Size(items, self.users, self.warm_up) for items in self.items]
        self.size = self.sizes[0]
        self.fewer_users = [self.size._replace(users=self.users // part) for part in (10, 100)]
        self.results = Results(self.out)

    def brokers(self):
        if self.address is None:
            if reason := missing_tool():
                raise SystemExit(reason)
            folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=self.work)))
            self.address = self._stack.enter_context(Broker(folder, benchmark=True)).address
        return self.address

    def environment(self, **more):
        return os.environ | more

    def repeat(self, measure):
        return [measure() for _ in range(self.repeats)]


def parse():
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        default=DEFAULT,
        metavar="NAME",
        help="also `huge`, `indexes`, `soak`, and `report`, which measures nothing",
    )
    add(
        "--items", type=int, nargs="+", default=[100_000, 10_000, 1_000_000], help="catalogue sizes, the main one first"
    )
    add("--users", type=int, default=1_000_000, help="users in the state")
    add("--warm-up", type=int, default=1_000_000, help="events learned before measuring")
    add("--events", type=int, default=2_000_000, help="the main backlog; other inputs are fractions of it")
    add("--seconds", type=float, default=60, help="each live run")
    add("--repeats", type=int, default=3, help="tables show the median")
    add("--soak-events", type=int, default=50_000_000, help="events in the soak")
    add("--huge", type=int, default=10_000_000, help="items in `huge`, which has twice as many users")
    add("--log", type=Path, metavar="FILE", help="a real log, for `real_log`")
    add("--vectors", type=int, nargs="+", default=[1_000_000], help="sizes at which `indexes` compares")
    add("--brokers", dest="address", help="a running broker, in place of one started for the run")
    add("--quix-python", type=Path, help="a Python that has quixstreams")
    add("--work", type=Path, help="a folder that keeps warmed-up states between runs")
    add("--out", type=Path, default=ROOT / "build" / "benchmarks", help="the folder of JSON results")
    add("--docs", action="store_true", help="write the results into docs/performance.md")
    bench = parser.parse_args(namespace=Bench())
    if unknown := set(bench.names) - {*DEFAULT, *ON_REQUEST}:
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(DEFAULT + ON_REQUEST)}")
    return bench


def machine():
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return {
        "CPU": models[0].partition(": ")[2] if models else platform.machine(),
        "Cores": os.cpu_count(),
        "Memory, GB": psutil.virtual_memory().total / 1e9,
        "Software": f"{platform.system()}, Python {platform.python_version()}",
    }


def main():
    bench, failed = parse(), []
    with ExitStack() as stack:
        bench.prepare(stack)
        for name in [name for name in bench.names if name != "report"]:
            began = time.perf_counter()
            try:
                import_module(f"benchmarks.{name}").run(bench)
            except Exception:  # the others are still worth their time
                traceback.print_exc()
                failed.append(name)
            print(f"{name} took {time.perf_counter() - began:.0f} s", flush=True)
            bench.results.add("machine", "Machine", machine(), quiet=True)
    targets.collect(bench.results, str(bench.size))
    for name in [path.stem for path in bench.out.glob("*.json")] if "report" in bench.names else bench.results.touched:
        print(f"\n### {name}\n\n{bench.results.markdown(name)}")
    if bench.docs:
        bench.results.fill(ROOT / "docs" / "performance.md")
    if failed:
        raise SystemExit(f"These failed, so their tables may be old or partial: {', '.join(failed)}")


if __name__ == "__main__":
    main()
