"""Recall on logs, with one setting changed at a time. Writes the tables of docs/quality.md.

    python -m benchmarks.quality FOLDER... [--only GROUP] [--docs]

Each folder has an events.parquet, and is a log as `freshrecall evaluate` takes it.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from benchmarks.results import Results
from freshrecall.models.channel_names import BLEND, CHANNEL_NAMES, FALLBACK
from freshrecall.models.evaluation.protocol import Protocol
from freshrecall.models.settings import DEFAULT_CHANNELS, ModelSettings, Profile
from freshrecall.ops.commands import evaluate
from freshrecall.ops.commands.file_arguments import read_log
from freshrecall.ops.config.settings import load_settings
from freshrecall.ops.evaluation import running
from freshrecall.ops.evaluation.sides import Setup

ROOT = Path(__file__).parents[1]
SMALL, MEDIUM = 500_000, 1_500_000  # events. The runs that only compare settings leave out longer logs
SAMPLED = {"channels": ("fm", "two_tower"), "hard_negative_feature": "genres"}
MIN_REPEATS = 0.1  # of a log's events, for it to be scored with repeats


class Run(NamedTuple):
    name: str
    settings: dict
    alone: tuple = ()  # the channels that are also asked alone
    most_events: float = float("inf")
    profile: Profile = Profile()
    hurried: bool = False


def without(name):
    return {"channels": tuple(one for one in DEFAULT_CHANNELS if one != name)}


RUNS = {
    "default": [Run("Default", {}, (FALLBACK,))],
    "repeats": [Run("With repeats", {}, profile=Profile(repeat_after=0))],
    "backlog": [Run("As a backlog", {}, hurried=True)],
    "channels": [
        Run("Without `fm`", without("fm"), most_events=MEDIUM),
        *(Run(f"Without `{name}`", without(name), most_events=SMALL) for name in ("itemcf", "two_tower")),
        Run("With every channel", {"channels": CHANNEL_NAMES}, CHANNEL_NAMES, SMALL),
    ],
    "sampling": [
        Run(name, SAMPLED | changed, SAMPLED["channels"], 100_000)
        for name, changed in (
            ("No logQ correction", {"logq": False}),
            ("`subsample = 0.001`, `hard_negatives = 0.1`", {"subsample": 1e-3, "hard_negatives": 0.1}),
        )
    ],
}


def applies(run, folder):
    log = pq.read_table(folder / "events.parquet", columns=["user", "item"])
    repeats = 1 - len(log.group_by(["user", "item"]).aggregate([])) / len(log)
    return len(log) <= run.most_events and (run.profile.repeat_after is None or repeats >= MIN_REPEATS)


def measure(job):
    _, run, folder = job
    parser = argparse.ArgumentParser()
    evaluate.add_arguments(parser)
    args = parser.parse_args([str(folder)])
    with read_log([folder], args, load_settings(args)) as log:
        protocol = Protocol(alone=run.alone, hurried=run.hurried)
        return running.evaluate(log, Setup(ModelSettings(**run.settings), run.profile), None, protocol, print).report


def record(results, table, run, folder, report):
    def both(scores):
        return f"{scores.recall:.3f} / {scores.deep_recall:.3f}"

    blend, log = report.systems[BLEND], folder.name
    if table == "default":
        results.add("tasks", log, {"Next new item": both(blend.returning_users)})
        firsts = {"First visit": blend, "First visit, `trending` alone": report.systems[FALLBACK]}
        results.add("tasks", log, {name: both(system.new_users) for name, system in firsts.items()})
        results.add("channels", "Default", {log: f"{blend.returning_users.recall:.3f}"})
    elif table == "channels":
        results.add("channels", run.name, {log: f"{blend.returning_users.recall:.3f}"})
    elif table != "sampling":
        results.add("tasks", log, {run.name: both(blend.returning_users)})
    for name, system in report.systems.items():
        if name != BLEND and table in ("channels", "sampling"):
            row = ("sampling", f"`{name}`: {run.name}") if table == "sampling" else ("alone", f"`{name}`")
            results.add(*row, {log: f"{system.returning_users.recall:.3f}"})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--only", choices=RUNS, help="one group of runs")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--docs", action="store_true", help="write the results into docs/quality.md")
    args, results = parser.parse_args(), Results(ROOT / "build" / "quality")
    runs = [(table, run) for table in RUNS if args.only in (None, table) for run in RUNS[table]]
    jobs = [(table, run, folder) for table, run in runs for folder in args.folders if applies(run, folder)]
    with ProcessPoolExecutor(args.processes) as processes:
        for job, report in zip(jobs, processes.map(measure, jobs), strict=True):
            record(results, *job, report)
    if args.docs:
        results.fill(ROOT / "docs" / "quality.md")


if __name__ == "__main__":
    main()
