"""Recall@20 on logs, with one setting changed at a time. Writes the tables of docs/quality.md.

    python -m benchmarks.quality FOLDER... [--only TABLE] [--docs]

Each folder is a log as `freshrecall evaluate` takes it.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.results import Results
from freshrecall.models.channel_names import BLEND, CHANNEL_NAMES
from freshrecall.models.evaluation import Evaluation, Protocol
from freshrecall.models.settings import DEFAULT_CHANNELS, ModelSettings, Profile
from freshrecall.ops.commands import evaluate
from freshrecall.ops.commands.file_arguments import read_log
from freshrecall.ops.config.settings import load_settings

ROOT = Path(__file__).parents[1]
OFF = [name for name in CHANNEL_NAMES if name not in DEFAULT_CHANNELS]
SAMPLED = {"channels": ("fm", "two_tower"), "hard_negative_feature": "genres"}

# Runs by table: the row's name, the settings, and the channels that are also tested alone.
RUNS = {
    "blends": [
        ("Default", {}, DEFAULT_CHANNELS),
        *(
            (f"Without `{name}`", {"channels": tuple(one for one in DEFAULT_CHANNELS if one != name)}, ())
            for name in DEFAULT_CHANNELS[:-1]
        ),
        *((f"With `{name}`", {"channels": (*DEFAULT_CHANNELS, name)}, (name,)) for name in OFF),
    ],
    "sampling": [
        ("All on", SAMPLED, ("fm", "two_tower")),
        ("No logQ correction", SAMPLED | {"logq": False}, ("two_tower",)),
        ("No subsampling", SAMPLED | {"subsample": 0}, ("fm",)),
        ("No hard negatives", SAMPLED | {"hard_negatives": 0}, ("fm", "two_tower")),
    ],
}


def measure(job):
    from freshrecall.models.engine import Engine

    (_, (_, settings, alone)), folder = job
    parser = argparse.ArgumentParser()
    evaluate.add_arguments(parser)
    args = parser.parse_args([str(folder)])
    with read_log([folder], args, load_settings(args)) as log:
        protocol = Protocol(alone=alone, new_below=1)
        evaluation = Evaluation(Engine(ModelSettings(**settings)), log.events, Profile(), protocol)
        for batch in log.batches():
            evaluation.add(batch)
        return evaluation.report()


def record(results, table, row, folder, report):
    def put(table, row, value):
        results.add(table, row, {folder.name: f"{value:.3f}"})

    for name, system in report.systems.items():
        recall = system.returning_users.recall
        if table == "sampling" and name != BLEND:
            put(table, f"`{name}`: {row}", recall)
        elif table == "blends":
            put(*((table, row) if name == BLEND else ("alone", f"`{name}`")), recall)
        if row == "Default" and name == "content" and any(folder.glob("items.*")):
            put("unclicked", "`content`", system.new_items.deep_recall)
            put("unclicked", "Random picks", report.depth / report.items)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--only", choices=RUNS, help="one table")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--docs", action="store_true", help="write the results into docs/quality.md")
    args, results = parser.parse_args(), Results(ROOT / "build" / "quality")
    runs = [(table, run) for table in RUNS if args.only in (None, table) for run in RUNS[table]]
    jobs = list(product(runs, args.folders))
    with ProcessPoolExecutor(args.processes) as processes:
        for ((table, (row, _, _)), folder), report in zip(jobs, processes.map(measure, jobs), strict=True):
            record(results, table, row, folder, report)
    if args.docs:
        results.fill(ROOT / "docs" / "quality.md")


if __name__ == "__main__":
    main()
