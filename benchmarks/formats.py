"""The same backlog as JSON, as Avro and as Protobuf, with a real Schema Registry."""

import tempfile
from collections import defaultdict
from pathlib import Path

from google.protobuf.message_factory import GetMessageClass

from benchmarks.backlog import drain, rates
from benchmarks.site import deployed, seeded_worker, start
from benchmarks.workload import as_json, prepared, produce
from freshrecall.streams.schemas.descriptors import file_descriptor
from tests.support.registry import RegistryServer, avro_record

FIELDS = ("user", "item", "kind", "ts")
AVRO = avro_record(
    "Click", user="string", item="string", kind="string", ts={"type": "long", "logicalType": "timestamp-millis"}
)
PROTOBUF = 'syntax = "proto3"; message Click { string user = 1; string item = 2; string kind = 3; int64 ts = 4; }'
FIRST_MESSAGE = b"\0"


def writers(registry):
    """By format, a function like `as_json`."""
    avro = registry.avro_writer("avro-value", AVRO)
    frame = registry.register("protobuf-value", "PROTOBUF", PROTOBUF) + FIRST_MESSAGE
    click = GetMessageClass(file_descriptor(PROTOBUF, {}).message_types_by_name["Click"])

    def writer(write):
        def pairs(events, ts):
            rows = zip(events.users, events.items, events.kinds, strict=True)
            return [(row[0], write(dict(zip(FIELDS, (*row, ts), strict=True)))) for row in rows]

        return pairs

    protobuf = writer(lambda row: frame + click(**row).SerializeToString())
    return {"JSON": as_json, "Avro": writer(avro), "Protobuf": protobuf}


def run(bench):
    size, count = bench.size, bench.events // 4
    snapshot, shop = prepared(size, bench.work)
    cells, events = defaultdict(lambda: defaultdict(list)), size.users + size.warm_up
    with (
        tempfile.TemporaryDirectory(dir=bench.work) as folder,
        RegistryServer(Path(folder)) as registry,
        deployed(bench) as deployment,
    ):
        worker = seeded_worker(deployment, snapshot)
        for name, write in [*writers(registry).items()] * bench.repeats:
            produce(deployment, shop, count, write)
            worker.env["FRESHRECALL_REGISTRY_URL"] = "" if name == "JSON" else registry.url
            start(worker)
            samples = drain([worker], events + count)
            assert worker.stop() == 0, worker.log()
            for column in ("Learning, events/s", "Until lag 0, events/s"):
                cells[name][column].append(rates(samples, events)[column])
            events += count
    for name, row in cells.items():
        bench.results.add("formats", name, {"Backlog": count, **row})
