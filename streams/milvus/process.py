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


def connect(command: Connect) -> tuple[dict[str, Collection], int]:
    from pymilvus import MilvusClient

    from freshrecall.streams.milvus.collection import Collection

    settings, port = command.settings, 0
    if settings.uri is None:
        if not is_free(settings.port):
            raise MilvusError(f"port {settings.port} is in use. Set milvus.port to another, or to 0")
        port = start_lite(command.folder, settings.port or (command.last_port if is_free(command.last_port) else 0))
    uri = settings.uri or f"http://{LOOPBACK}:{port}"
    client = MilvusClient(uri, token=settings.token or "", timeout=settings.timeout)
    lite, features = settings.uri is None, bool(settings.features)
    return {name: Collection(client, name, size, lite, features) for name, size in command.dimensions.items()}, port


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
                collections, result.port = connect(command)
            elif isinstance(command, Write):
                result.upserted, result.deleted = collections[command.collection].write(command)
            elif isinstance(command, DeleteStale):
                collections[command.collection].delete_stale()
            else:
                collections[command.collection].audit()
        except Exception as error:  # pymilvus lets errors of gRPC and others through
            result.error = str(getattr(error, "message", error)) or type(error).__name__
        parent.send(result)


if __name__ == "__main__":
    main()
