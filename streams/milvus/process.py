"""The process that writes to Milvus, and hosts Milvus Lite when no server is named."""

from __future__ import annotations

import logging
import os
import queue
import threading
from typing import TYPE_CHECKING

from freshrecall.streams.children import NICENESS, Parent
from freshrecall.streams.milvus.lite import LOOPBACK, is_free, start_lite
from freshrecall.streams.milvus.messages import Connect, DeleteStale, MilvusCommand, MilvusError, MilvusResult, Write

if TYPE_CHECKING:
    from freshrecall.streams.milvus.collection import Collection


def open_lite(command: Connect) -> tuple[dict[str, Collection], int]:
    settings = command.settings
    if not is_free(settings.port):
        raise MilvusError(f"port {settings.port} is in use. Set milvus.port to another, or to 0")
    port = settings.port or (command.last_port if is_free(command.last_port) else 0)
    database, port = start_lite(command.folder, port, command.keep)
    from pymilvus import MilvusClient

    from freshrecall.streams.milvus.lite_collection import LiteCollection  # Lite reads its settings on import

    for name in set(database.list_collections()) - set(command.dimensions):
        database.drop_collection(name)
    client = MilvusClient(f"http://{LOOPBACK}:{port}", timeout=settings.timeout)
    sizes, features = command.dimensions.items(), bool(settings.features)
    return {name: LiteCollection(database, client, name, size, features) for name, size in sizes}, port


def open_server(command: Connect) -> tuple[dict[str, Collection], int]:
    from pymilvus import MilvusClient

    from freshrecall.streams.milvus.server import ServerCollection

    settings = command.settings
    client = MilvusClient(settings.uri, token=settings.token or "", timeout=settings.timeout)
    sizes, features = command.dimensions.items(), bool(settings.features)
    return {name: ServerCollection(client, name, size, features) for name, size in sizes}, 0


def read_commands(parent: Parent[MilvusCommand], commands: queue.SimpleQueue[MilvusCommand]) -> None:
    """Has a thread of its own, so that the worker's end is noticed even while a call to Milvus hangs."""
    try:
        while command := parent.receive(None):
            commands.put(command)
    finally:
        os._exit(0)


def main() -> None:
    os.nice(NICENESS)
    os.environ.update(OMP_NUM_THREADS="1", GRPC_VERBOSITY="NONE")
    logging.disable()  # errors go to the worker, which logs them without secrets
    parent, commands = Parent[MilvusCommand](MilvusCommand), queue.SimpleQueue[MilvusCommand]()
    threading.Thread(target=read_commands, args=(parent, commands), daemon=True).start()
    collections: dict[str, Collection] = {}
    while True:
        command, result = commands.get(), MilvusResult()
        try:
            if isinstance(command, Connect):
                collections, result.port = open_server(command) if command.settings.uri else open_lite(command)
                result.inherited = sum(one.read_back() for one in collections.values()) if command.keep else 0
            elif isinstance(command, Write):
                result.upserted, result.deleted = collections[command.collection].write(command)
            elif isinstance(command, DeleteStale):
                result.deleted = collections[command.collection].delete_stale()
            else:
                collections[command.collection].audit()
        except Exception as error:  # pymilvus lets errors of gRPC and others through
            result.error = str(getattr(error, "message", error)) or type(error).__name__
        parent.send(result)


if __name__ == "__main__":
    main()
