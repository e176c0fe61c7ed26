"""The headline figures, picked from the other tables, beside the project's targets."""

from benchmarks.baselines import IDLE_FAUST
from benchmarks.results import shown


def collect(results, size):
    value = results.value

    def ratio(ours, theirs):
        return ours and theirs and ours / theirs

    learning = value("backlog", size, "Learning, events/s")
    memory = [value("backlog", size, "Peak memory, MB"), value("live", "Worker, MB", size)]
    at_least = {
        "Learning from a backlog, events/s": (learning, None),
        "The same, times an idle Faust agent": (ratio(learning, value("baselines", IDLE_FAUST, "Events/s")), 14),
        "Lists of 50 delivered to Kafka, a second": (value("backlog", size, "Lists of 50 delivered/s"), 10_000),
        "FM training with 3 million features, times river's": (value("fm", "freshrecall", "Times river"), 50),
        "The in-process index's overlap with exact search": (value("scaling", size, "Index overlap"), 0.95),
    }
    at_most = {
        "Click to candidate at 3,000 events/s, p99, ms": (value("live", "Click to list p99, ms", size), 50),
        "`GET /candidates` at 1,000/s while learning, p90, ms": (value("live", "GET /candidates p90, ms", size), 3.5),
        "A changed vector is in Milvus Lite, p99, s": (value("live", "Vector in Milvus p99, s", size), 5),
        "Worker memory, MB": (max(filter(None, memory), default=None), 2000),
        "Restart to ready, s": (value("backlog", size, "Restart to ready, s"), 10),
        "`--help`, s": (value("start", "`freshrecall --help`", "Seconds"), 0.3),
        "The demo's first list, s": (value("start", "The demo's first list", "Seconds"), 10),
    }
    (results.folder / "targets.json").unlink(missing_ok=True)
    for sign, word, figures in ((1, "at least", at_least), (-1, "at most", at_most)):
        for name, (measured, target) in figures.items():
            if measured is not None:
                met = target and ("yes" if sign * measured >= sign * target else "**no**")
                goal = {"Target": f"{word} {shown(target)}", "Met": met} if target else {}
                results.add("targets", name, {"Measured": measured} | goal, quiet=True)
