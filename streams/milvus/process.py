"""The process that writes to Milvus, and hosts Milvus Lite when no server is named."""

from __future__ import annotations

import logging
import os
import queue
import threading
from typing import TYPE_CHECKING

from freshrecall.streams.children import Parent
from freshrecall.streams.milvus.link import Connect, MilvusError, Order, Reply, Sweep, Write
from freshrecall.streams.milvus.lite import LOOPBACK, is_free, start_lite

if TYPE_CHECKING:
    from freshrecall.streams.milvus.collection import Collection

NICENESS = 10  # lists go first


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
