"""A whole worker, with small caps, under ever-new users and items: memory and disk must stop growing."""

import contextlib

from benchmarks.backlog import drain
from benchmarks.site import deployed, start, usage
from benchmarks.workload import blocks, produce
from freshrecall.ops.demo.simulator import Shop

CAPS = {"MAX_USERS": 50_000, "MAX_ITEMS": 20_000, "MAX_FEATURES": 100_000, "MAX_HISTORY": 1_000_000}
RETENTION = {"USER_RETENTION_DAYS": 1 / 1440}  # a minute: events carry the time at which they are sent
REPORTS = 10
SLICE = 1_000_000  # events sent at a time
TOLERANCE = 1.15  # the last half's peak against the first half's


def megabytes(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6


def run(bench):
    shop, sent, rows = Shop(10_000, 20_000, new_items=0.01, new_users=0.02, rate=3000), 0, []
    environment = {f"FRESHRECALL_MODEL_{name}": str(cap) for name, cap in (CAPS | RETENTION).items()}
    (bench.out / "soak.json").unlink(missing_ok=True)
    with deployed(bench) as deployment:
        worker = deployment.worker(env=environment | {"FRESHRECALL_MILVUS_ENABLED": "true"})
        start(worker)
        for stage in blocks(bench.soak_events, -(-bench.soak_events // REPORTS)):
            peaks = {}
            for count in blocks(stage, SLICE):
                produce(deployment, shop, count)
                sent += count
                samples, status = drain([worker], sent), worker.get("/status")
                for name, value in {
                    "Worker, MB": max(sample[3] for sample in samples),
                    "Checkpoints on disk, MB": megabytes(worker.data_dir / "checkpoints"),
                    "Users on disk, MB": megabytes(worker.data_dir / "users"),
                    "Milvus Lite, MB": usage(worker, status)["milvus"][0],
                    "Milvus Lite on disk, MB": megabytes(worker.data_dir / "milvus"),
                }.items():
                    peaks[name] = max(value, peaks.get(name, 0))
            assert status["events"] == sent
            rows.append(peaks)
            held = {"Users": status["users"], "Of them on disk": status["idle_users"], "Items": status["items"]}
            bench.results.add("soak", f"{sent:,} events", held | peaks)
    for name in ("Worker, MB", "Checkpoints on disk, MB"):
        early, late = (max(row[name] for row in half) for half in (rows[: REPORTS // 2], rows[REPORTS // 2 :]))
        assert late <= TOLERANCE * early, f"{name} grew from {early:.0f} to {late:.0f}"
