"""The process that writes to Milvus, and hosts Milvus Lite when no server is named."""

from __future__ import annotations

import logging
import os
import queue
import shutil
import socket
import sys
import threading
from typing import TYPE_CHECKING

from freshrecall.streams.children import Parent
from freshrecall.streams.milvus.link import Connect, MilvusError, Order, Reply, Sweep, Write

if TYPE_CHECKING:
    from freshrecall.streams.milvus.collection import Collection

NICENESS = 10  # lists go first
LOOPBACK = "127.0.0.1"
_servers: list[object] = []  # a gRPC server stops when it is collected


def start_lite(folder: str, port: int) -> int:
    """Starts an empty Milvus Lite, and gives its port."""
    # A search converts each unflushed row in Python, so those are kept few.
    os.environ.setdefault("MILVUS_LITE_MEMTABLE_MEMORY_LIMIT_BYTES", str(16 << 20))
    os.environ["no_grpc_proxy"] = LOOPBACK  # noqa: SIM112
    from milvus_lite.adapter.grpc.server import start_server_in_thread
    from milvus_lite.engine import compaction

    # Lite will not merge segments past 100,000 rows, to bound the time that an index takes to build, and
    # overwritten rows then pile up. A flat index needs no building.
    compaction.MAX_SEGMENT_ROWS = sys.maxsize // 2
    compaction.COMPACTION_MIN_FILES_PER_BUCKET = 3
    shutil.rmtree(folder, ignore_errors=True)
    server, _, port = start_server_in_thread(folder, LOOPBACK, port)
    _servers.append(server)
    return port


def is_free(port: int) -> bool:
    """gRPC would share a port with another gRPC server, and searches would then go to either."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def connect(order: Connect) -> tuple[dict[str, Collection], int]:
    from pymilvus import MilvusClient

    from freshrecall.streams.milvus.collection import Collection

    settings, port = order.settings, 0
    if settings.uri is None:
        if not is_free(settings.port):
            raise MilvusError(f"port {settings.port} is in use. Set milvus.port to another, or to 0")
        port = start_lite(order.folder, settings.port or (order.last_port if is_free(order.last_port) else 0))
    uri = settings.uri or f"http://{LOOPBACK}:{port}"
    client = MilvusClient(uri, token=settings.token or "", timeout=settings.timeout)
    lite = settings.uri is None
    return {name: Collection(client, name, size, lite) for name, size in order.dimensions.items()}, port


def read_orders(parent: Parent[Order], orders: queue.SimpleQueue[Order]) -> None:
    """Has a thread of its own, so that the worker's end is noticed even while a call to Milvus hangs."""
    try:
        while order := parent.receive(None):
            orders.put(order)
    finally:
        os._exit(0)


def main() -> None:
    os.nice(NICENESS)
    os.environ.update(OMP_NUM_THREADS="1", GRPC_VERBOSITY="NONE")
    logging.disable()  # errors go to the worker, which logs them without secrets
    parent, orders = Parent[Order](Order), queue.SimpleQueue[Order]()
    threading.Thread(target=read_orders, args=(parent, orders), daemon=True).start()
    collections: dict[str, Collection] = {}
    while True:
        order, reply = orders.get(), Reply()
        try:
            if isinstance(order, Connect):
                collections, reply.port = connect(order)
            elif isinstance(order, Write):
                reply.upserted, reply.deleted = collections[order.collection].write(order)
            elif isinstance(order, Sweep):
                collections[order.collection].sweep()
            else:
                collections[order.collection].audit()
        except Exception as error:  # pymilvus lets errors of gRPC and others through
            reply.error = str(getattr(error, "message", error)) or type(error).__name__
        parent.send(reply)


if __name__ == "__main__":
    main()
