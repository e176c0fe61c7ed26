"""A shop's records as its own services write them: Avro views, Protobuf orders, and Debezium's changes of products."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from tests.support.registry import avro_record

VIEW = avro_record("View", visitor="string", product_id="long", at={"type": "long", "logicalType": "timestamp-millis"})
LINE = 'syntax = "proto3"; package shop; message Line { int64 product_id = 1; int32 quantity = 2; float price = 3; }'
ORDER = """syntax = "proto3"; package shop;
import "line.proto"; import "google/protobuf/timestamp.proto";
message Refund { string order_id = 1; }
message Order {
  enum Channel { WEB = 0; APP = 1; }
  string order_id = 1; string customer = 2; google.protobuf.Timestamp placed = 3; repeated Line lines = 4;
  Channel channel = 5; bool gift = 6; map<string, int64> points = 7; optional string coupon = 8;
  message Note { string text = 1; }
}"""
ORDER_INDEXES = b"\x02\x02"  # a list of one index, which is 1, in zigzag varints


@cache
def order_files():
    """Compiled as a producer's build would: the descriptors of ORDER and of all that it imports."""
    with TemporaryDirectory() as folder:
        Path(folder, "line.proto").write_text(LINE)
        Path(folder, "order.proto").write_text(ORDER)
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oout", "order.proto"]
        subprocess.run(command, cwd=folder, check=True)
        return {file.name: file for file in FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file}


@cache
def message_class(name):
    pool = DescriptorPool()
    for file in order_files().values():
        pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName(name))


def order_frame(registry, subject):
    """Registers the schemas as source, as Java's producers do."""
    registry.register("line.proto", "PROTOBUF", LINE)
    return registry.register(subject, "PROTOBUF", ORDER, ["line.proto"])


def order(frame, **fields):
    return frame + ORDER_INDEXES + message_class("shop.Order")(**fields).SerializeToString()


def change(op, before=None, after=None):
    """Debezium's event, as the JSON converter writes it with its schemas off."""
    source = {"connector": "postgresql", "db": "shop", "table": "products", "ts_ms": 1_767_225_600_000}
    return json.dumps({"before": before, "after": after, "source": source, "op": op, "ts_ms": 1}).encode()
