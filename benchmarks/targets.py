"""The headline figures, picked from the other tables, beside what the project requires and what it aims for."""

from statistics import median
from typing import NamedTuple

from benchmarks.baselines import IDLE_FAUST
from benchmarks.results import shown
from benchmarks.workload import Size

IDLE_QUIX = "A Quix Streams app that does nothing"
SMALL, LARGE, HUGE = Size(100_000, 1_000_000, 0), Size(1_000_000, 1_000_000, 0), Size(10_000_000, 20_000_000, 0)
AT_LEAST, AT_MOST = "at least", "at most"


class Figure(NamedTuple):
    value: float
    runs: int  # of which it is the median


class Target(NamedTuple):
    figure: Figure | None
    bound: str = ""
    required: float | None = None
    aim: float | None = None

    def cells(self):
        goals = {"Required": self.required, "Aim": self.aim}
        stated = {name: "" if goal is None else f"{self.bound} {shown(goal)}" for name, goal in goals.items()}
        if self.figure is None:
            return {"Measured": "not measured", "Runs": "", **stated, "Met": ""}
        sign = 1 if self.bound == AT_LEAST else -1
        met = [name for name, goal in goals.items() if goal is not None and sign * self.figure.value >= sign * goal]
        missed = "**no**" if self.required is not None else "no" if self.aim is not None else ""
        return {"Measured": self.figure.value, "Runs": self.figure.runs, **stated, "Met": met[-1] if met else missed}


def pick(results, table, row, column):
    cell = results.table(table).get(str(row), {}).get(column)
    repeats = cell if isinstance(cell, list) else [cell]
    return None if cell is None else Figure(median(repeats), len(repeats))


def ratio(ours, theirs):
    return ours and theirs and Figure(ours.value / theirs.value, min(ours.runs, theirs.runs))


def throughput(results, size):
    learning, drained = (pick(results, "backlog", size, f"{what}, events/s") for what in ("Learning", "Until lag 0"))
    faust, quix = (pick(results, "baselines", peer, "Events/s") for peer in (IDLE_FAUST, IDLE_QUIX))
    lists = pick(results, "backlog", size, "Lists of 50 delivered/s")
    library = pick(results, "release", "This build", "Times 0.1.0")
    requests = pick(results, "interfaces", "The requests topic", "Records/s")
    catalogue = pick(results, "interfaces", "New items on the catalogue topic, until lag 0", "Records/s")
    return {
        "A backlog learned, events/s": Target(learning),
        "A backlog learned, times an idle Faust agent": Target(ratio(learning, faust), AT_LEAST, 14, 30),
        "A backlog learned, times an idle Quix Streams app": Target(ratio(learning, quix), AT_LEAST, None, 2),
        "A backlog until lag 0, events/s": Target(drained),
        "A backlog until lag 0, times an idle Faust agent": Target(ratio(drained, faust), AT_LEAST, 10, 20),
        "Lists of 50 delivered, a second": Target(lists, AT_LEAST, 10_000, 20_000),
        "`candidates_for` on two threads, times release 0.1.0": Target(library, AT_LEAST, 1.2, 2),
        "The requests topic, a second": Target(requests, AT_LEAST, 7000, 15_000),
        "Catalogue records, a second": Target(catalogue, AT_LEAST, 30_000, 100_000),
    }


def latency(results, size):
    def live(row):
        return pick(results, "live", row, size)

    return {
        "Click to candidate at 3,000 events/s, p99, ms": Target(live("Click to list p99, ms"), AT_MOST, 35, 15),
        "`GET /candidates` at 1,000/s beside those, p99, ms": Target(live("GET /candidates p99, ms"), AT_MOST, 10, 5),
        "A new item's vector is in Milvus Lite, p99, s": Target(live("Vector in Milvus p99, s")),
    }


def scale(results):
    def growth(size, cost):
        """Where a cost is given under several loads, the one that grows most."""
        columns = [name for name in results.table("scaling").get(str(size), {}) if name.startswith(cost)]
        ratios = [ratio(*(pick(results, "scaling", row, name) for row in (size, SMALL))) for name in columns]
        return max(filter(None, ratios), default=None)

    targets = {
        f"Cost of {what} at {size}, times that at {SMALL.items:,} items": Target(
            growth(size, f"µs {what}"), AT_MOST, *goals
        )
        for size, goals in ((LARGE, (1.6, 1.2)), (HUGE, (3, 1.5)))
        for what in ("an event", "a list")
    }
    memory, overlap = (
        pick(results, "scaling", HUGE, "Peak memory, MB"),
        pick(results, "scaling", LARGE, "Index overlap"),
    )
    targets[f"Memory at {HUGE}, MB"] = Target(memory, AT_MOST, 16_000)
    targets[f"Overlap with exact search at {LARGE.items:,} items"] = Target(overlap, AT_LEAST, 0.9, 0.97)
    for size in (SMALL, LARGE, HUGE):
        pause = pick(results, "scaling", size, "Its pause, ms")
        targets[f"The checkpoint's pause at {size.items:,} items, ms"] = Target(pause, AT_MOST, 50, 10)
    return targets


def footprint(results, size):
    memory = "Peak memory with Milvus Lite, MB"
    peaks = filter(None, [pick(results, "backlog", size, memory), pick(results, "live", memory, size)])
    demo = pick(results, "start", "First `make demo`, until its first list", "Seconds")
    return {
        "First `make demo`, from the end of the install to the first list, s": Target(demo, AT_MOST, 45, 15),
        "Restart to ready, s": Target(pick(results, "backlog", size, "Restart to ready, s")),
        memory: Target(max(peaks, default=None)),
    }


def collect(results, size):
    """A figure that was not measured keeps its row, so that the table cannot look better for it."""
    (results.folder / "targets.json").unlink(missing_ok=True)
    targets = throughput(results, size) | latency(results, size) | scale(results) | footprint(results, size)
    for name, target in targets.items():
        results.add("targets", name, target.cells(), quiet=True)
