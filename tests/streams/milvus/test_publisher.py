"""The publisher with a real engine and Milvus Lite. A second Milvus Lite, with a token, stands in for a server."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from milvus_lite.adapter.grpc.servicer import MilvusServicer
from milvus_lite.db import MilvusLite
from pymilvus import MilvusClient
from pymilvus.grpc_gen.milvus_pb2_grpc import add_MilvusServiceServicer_to_server

from freshrecall.models.engine import Engine
from freshrecall.models.records import ItemRecord, Request
from freshrecall.models.settings import ModelSettings
from freshrecall.ops.demo.simulator import Shop
from freshrecall.streams.milvus import publisher as publishing
from freshrecall.streams.milvus import server as serving
from freshrecall.streams.milvus.link import WriterProcess
from freshrecall.streams.milvus.messages import Connect, DeleteStale, MilvusError, Write
from freshrecall.streams.milvus.publisher import MilvusPublisher, collection_name
from freshrecall.streams.milvus.server import ServerCollection
from freshrecall.streams.milvus.settings import MilvusSettings
from freshrecall.streams.milvus_collection import items_filter
from tests.support.broker import listening
from tests.support.http_calls import AWKWARD_IDS
from tests.support.workers import START_SECONDS, wait_for

ODD_IDS = [*AWKWARD_IDS, "ends in a backslash\\", "two\nlines\r\t", '"] or item != ["', "é" * 256]
TOKEN = "a-token-for-this-test"


class Site:
    """An engine that has learned a small shop, and what its publishers should come to."""

    def __init__(self, folder):
        self.folder, self.lock, self.shop = folder, threading.Lock(), Shop(300, 200)
        self.engine = Engine(ModelSettings(channels=("two_tower", "mf")))
        self.change(*self.shop.catalogue(), *(ItemRecord(item, {"category": "shoes"}) for item in ODD_IDS))
        self.learn(5000)

    def change(self, *records):
        with self.lock:
            self.engine.change(records)

    def learn(self, count):
        events = self.shop.events(count)
        with self.lock:
            self.engine.learn(events)

    @contextmanager
    def publisher(self, is_leader=lambda: True, **settings):
        publisher = MilvusPublisher(
            MilvusSettings(**settings), self.folder, "shop", self.engine, self.lock, is_leader=is_leader
        )
        publisher.start()
        try:
            yield publisher
        finally:
            publisher.stop()

    def expected(self, channel):
        with self.lock:
            copy = Engine(self.engine.settings, self.engine.arrays())
        changes = copy.changed_vectors(channel, 10_000)
        return dict(zip(changes.items, changes.vectors.tolist(), strict=True))

    def converge(self, publisher, token=""):
        expected = {channel: self.expected(channel) for channel in self.engine.vector_channels}
        changed = time.monotonic()

        def published():
            since, status = time.monotonic() - changed, publisher.status()
            if not status.complete or status.behind_seconds >= since:
                return False
            client = MilvusClient(status.uri, token=token)
            return all(rows(client, name) == expected[channel] for channel, name in status.collections.items())

        wait_for(published, "Milvus to equal the engine", 120)
        return expected["two_tower"]


def rows(client, collection):
    if not client.has_collection(collection) or client.get_load_state(collection)["state"].name != "Loaded":
        return None
    found = client.query(collection, "writer >= 0", output_fields=["vector"])
    return {row["item"]: list(row["vector"]) for row in found}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def server(tmp_path):
    class NeedsToken(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            if dict(details.invocation_metadata).get("authorization") == b64encode(TOKEN.encode()).decode():
                return continuation(details)
            refusal = grpc.StatusCode.UNAUTHENTICATED, "wrong token"
            return grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(*refusal))

    with MilvusLite(str(tmp_path / "server")) as database:
        server = grpc.server(ThreadPoolExecutor(4), interceptors=[NeedsToken()])
        add_MilvusServiceServicer_to_server(MilvusServicer(database), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"http://127.0.0.1:{port}"
        server.stop(0).wait()


def test_rows_carry_the_named_features_and_follow_a_patch(site):
    def cheap(status):
        search = MilvusClient(status.uri).search
        (hits,) = search(status.collections["mf"], [[1.0] * 32], 'features["cost"] < 10', output_fields=["features"])
        return {hit["item"]: hit["entity"]["features"] for hit in hits}

    first, second, *_ = (record.item for record in site.shop.catalogue())
    site.change(ItemRecord(first, {"cost": 5, "tags": ["a"], "secret": 1}), ItemRecord(second, patch={"cost": 50}))
    with site.publisher(features=("cost", "tags")) as publisher:
        site.converge(publisher)
        assert cheap(publisher.status()) == {first: {"cost": 5, "tags": ["a"]}}
        site.change(ItemRecord(first, patch={"cost": 20}), ItemRecord(second, patch={"cost": 9.5}))
        site.converge(publisher)
        assert cheap(publisher.status()) == {second: {"cost": 9.5}}


def test_milvus_follows_the_engine_through_changes_deletions_death_and_a_hang(site, monkeypatch):
    between_commands, harmed, call = threading.Lock(), set(), WriterProcess.call

    def timing_out_only_if_harmed(writer, command, timeout):
        with between_commands:  # on a busy machine, a healthy writer can take longer than this test's short timeout
            return call(writer, command, timeout if writer.pid in harmed else START_SECONDS)

    monkeypatch.setattr(WriterProcess, "call", timing_out_only_if_harmed)
    with site.publisher(timeout=2) as publisher:
        assert set(ODD_IDS) <= set(site.converge(publisher))
        status = publisher.status()
        for channel, collection in status.collections.items():
            with site.lock:
                query = site.engine.query_vector(channel, Request(user="shopper-0"))
                items, scores = site.engine.search(channel, query, 20, exact=True)
            (hits,) = MilvusClient(status.uri).search(collection, [query.tolist()], limit=20)
            assert [hit["item"] for hit in hits] == items
            assert [hit["distance"] for hit in hits] == pytest.approx(scores.tolist(), abs=1e-4)

        site.change(*(ItemRecord(item, hidden=True) for item in ODD_IDS[:4]))
        site.change(*(ItemRecord(item, deleted=True) for item in ODD_IDS[4:]))
        assert not set(ODD_IDS) & set(site.converge(publisher))
        assert publisher.status().upserted == status.upserted  # nothing else had changed
        site.change(ItemRecord(ODD_IDS[1], hidden=False))
        site.learn(1000)
        assert ODD_IDS[1] in site.converge(publisher)

        for fault, cause in ((signal.SIGKILL, "ended"), (signal.SIGSTOP, r"no answer within 2(\.\d+)? s")):
            with between_commands:
                harmed.add(pid := publisher.status().pid)
                os.kill(pid, fault)
            site.learn(1000)
            assert re.search(cause, wait_for(lambda: publisher.status().error))
            site.converge(publisher)
        assert publisher.status().uri == status.uri
    assert not listening(int(status.uri.rpartition(":")[2]))


def test_one_worker_writes_to_a_server_and_clears_what_others_left_or_lost(site, server, monkeypatch):
    monkeypatch.setattr(publishing, "AUDIT_SECONDS", 0.2)
    monkeypatch.setattr(publishing, "AUDIT_SHARE", 1)
    client, is_leader = MilvusClient(server, token=TOKEN), threading.Event()
    size = site.engine.vector_channels["two_tower"]
    ServerCollection(client, "shop_mf", 3)  # of another size
    earlier = ServerCollection(client, "shop_two_tower", size)
    earlier.write(Write("", ["long evicted"], np.ones(size, np.float32).tobytes(), []))
    with site.publisher(is_leader.is_set, uri=server, token=TOKEN) as publisher:
        wait_for(lambda: publisher.status().up)
        assert (publisher.status().writing, publisher.status().pid) == (False, None)
        is_leader.set()
        site.converge(publisher, TOKEN)
        client.delete("shop_two_tower", filter='item like "Alder%"')
        assert "rows that were written" in wait_for(lambda: publisher.status().error)
        site.converge(publisher, TOKEN)


def test_lite_is_kept_over_a_restart_and_a_rewind_and_rebuilt_if_it_cannot_be_opened(site):
    earlier = Engine(site.engine.settings, {name: array.copy() for name, array in site.engine.arrays().items()})
    site.change(ItemRecord("too late", {"category": "shoes"}), ItemRecord(ODD_IDS[0], hidden=True))
    with site.publisher() as publisher:
        assert "too late" in site.converge(publisher)
    site.engine = earlier
    with site.publisher() as publisher:
        site.converge(publisher)
        status = publisher.status()
    assert (status.upserted, status.deleted, status.errors) == (2, 2, 0)  # a row of each channel
    next(site.folder.rglob("data_*.parquet")).write_bytes(b"damaged")
    with site.publisher() as publisher:
        site.converge(publisher)
        assert publisher.status().errors == 1


def write(collection, **vectors):
    return collection.write(Write("", list(vectors), np.array(list(vectors.values()), np.float32).tobytes(), []))


def test_a_server_keeps_the_rows_that_are_right_and_a_late_write_of_the_last_leader_is_found(server, monkeypatch):
    monkeypatch.setattr(serving, "PAGE_ROWS", 2)
    client = MilvusClient(server, token=TOKEN)
    write(last := ServerCollection(client, "vectors", 2), same=[1, 2], moved=[3, 4], gone=[5, 6])
    collection = ServerCollection(client, "vectors", 2)
    assert collection.read_back() == 3
    assert write(collection, same=[1, 2], moved=[3, 5]) == (1, 0)
    assert collection.delete_stale() == 1
    collection.audit()
    assert rows(client, "vectors") == {"same": [1, 2], "moved": [3, 5]}
    write(last, same=[0, 2])
    with pytest.raises(MilvusError, match="holds 1 of the 2 rows"):
        collection.audit()


@pytest.mark.parametrize("odd", ['a"b', "a\\n", 'a" or item > "'])
def test_a_server_whose_rows_cannot_all_be_read_back_is_still_put_right(server, monkeypatch, odd):
    monkeypatch.setattr(serving, "PAGE_ROWS", 1)
    client = MilvusClient(server, token=TOKEN)
    write(ServerCollection(client, "vectors", 2), **{odd: [1, 2]}, kept=[3, 4], gone=[5, 6])
    collection = ServerCollection(client, "vectors", 2)
    assert collection.read_back() == 0
    write(collection, kept=[3, 4])
    collection.audit()
    assert rows(client, "vectors") == {"kept": [3, 4]}


def test_a_restart_deletes_no_row_that_is_still_to_be_written_again(site, server, monkeypatch):
    monkeypatch.setattr(publishing, "BATCH_ROWS", 40)
    rows_at_deletion, call = [], WriterProcess.call

    def counting(writer, command, timeout):
        if isinstance(command, DeleteStale):
            rows_at_deletion.append(len(rows(MilvusClient(server, token=TOKEN), command.collection)))
        return call(writer, command, timeout)

    monkeypatch.setattr(WriterProcess, "call", counting)
    with site.publisher(uri=server, token=TOKEN) as publisher:
        wait_for(lambda: publisher.status().complete, timeout=120)
    assert rows_at_deletion == [len(site.expected(channel)) for channel in site.engine.vector_channels]


def test_a_refused_token_is_reported_without_being_shown(site, server, caplog):
    with site.publisher(uri=server.replace("//", "//someone:their-password@"), token="not-the-token") as publisher:
        wait_for(lambda: publisher.status().error, timeout=120)
        shown = f"{publisher.status()} {caplog.text}"
    assert "Milvus failed" in shown
    assert "not-the-token" not in shown
    assert "their-password" not in shown


def test_only_changed_finite_vectors_are_written_and_foreign_collections_are_left_alone(server):
    client = MilvusClient(server, token=TOKEN)
    collection = ServerCollection(client, "vectors", 2)
    collection.delete_stale()
    assert write(collection, a=[1, 2], b=[3, 4], c=[np.inf, 0]) == (2, 0)
    assert write(collection, a=[1, 2], b=[np.nan, 4]) == (0, 1)
    assert rows(client, "vectors") == {"a": [1, 2]}
    client.create_collection("theirs", 2)
    with pytest.raises(Exception, match="not freshrecall's"):
        ServerCollection(client, "theirs", 8)
    assert client.has_collection("theirs")


def test_overwritten_vectors_do_not_pile_up_in_milvus_lite(tmp_path, monkeypatch):
    monkeypatch.setenv("MILVUS_LITE_MEMTABLE_MEMORY_LIMIT_BYTES", "100000")
    writer, rng, items = WriterProcess(), np.random.default_rng(0), [f"i{n}" for n in range(500)]
    try:
        writer.call(Connect(MilvusSettings(), str(tmp_path / "lite"), 0, {"c": 64}), 120)
        for _ in range(40):
            writer.call(Write("c", items, rng.random((500, 64), np.float32).tobytes(), []), 60)
        wait_for(lambda: len(list(tmp_path.rglob("data_*.parquet"))) < 3, "compaction")
    finally:
        writer.close()


ORPHAN_MAKER = """
import sys, time
from freshrecall.streams.milvus.link import WriterProcess
from freshrecall.streams.milvus.messages import Connect
from freshrecall.streams.milvus.server import ServerCollection
from freshrecall.streams.milvus.settings import MilvusSettings
writer = WriterProcess()
print(writer.call(Connect(MilvusSettings(), sys.argv[1], 0, {}), 120).port, flush=True)
time.sleep(600)
"""


def test_milvus_lite_ends_when_its_parent_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ORPHAN_MAKER, tmp_path / "lite"], stdout=subprocess.PIPE) as parent:
        try:
            port = int(parent.stdout.readline())
            assert listening(port)
        finally:
            parent.kill()
    wait_for(lambda: not listening(port), "Milvus Lite to end")


def test_every_prefix_gives_its_own_valid_collection_name():
    names = [collection_name(prefix, "mf") for prefix in ("shop_eu", "shop.eu", "shop-eu", "9shop")]
    assert names[0] == "shop_eu_mf"
    assert len(set(names)) == 4
    assert all(name.isidentifier() and name.isascii() for name in names)


def test_a_server_that_takes_filter_templates_is_given_ids_in_one(server):
    class Templated(MilvusClient):
        """Fills templates in as a server does, and like one mangles Han beyond U+FFFF in a filter's text."""

        def filled(self, filter, filter_params):
            return items_filter(filter_params["items"]) if filter_params else filter.replace("𠮷", "\u0bb7")

        def query(self, name, filter, filter_params=None, **options):
            return super().query(name, self.filled(filter, filter_params), **options)

        def delete(self, name, filter, filter_params=None, **options):
            return super().delete(name, filter=self.filled(filter, filter_params), **options)

    client = Templated(server, token=TOKEN)
    collection = ServerCollection(client, "vectors", 2)
    collection.write(Write("", ["𠮷野家", "kept"], np.ones(4, np.float32).tobytes(), []))
    collection.write(Write("", [], b"", ["𠮷野家"]))
    assert rows(client, "vectors") == {"kept": [1, 1]}
    assert client.describe_index("vectors", "vector")["index_type"] == "HNSW"
