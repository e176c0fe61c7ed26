"""Builds Protobuf descriptors from a registry's schemas, which come compiled or as source."""

from __future__ import annotations

import base64
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

COMPILE_SECONDS = 30
ROOT_NAME = "registered-schema.proto"
# A schema may import these without a reference. Each prefix leads to the Python package that has them compiled.
BUILT_IN = {"google/": "google.", "confluent/": "confluent_kafka.schema_registry.confluent."}
IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([\w/]+\.proto)["']""")

Files = dict[str, FileDescriptorProto]  # by name, each after those that it imports


def file_descriptor(text: str, imported: Mapping[str, str]) -> FileDescriptor:
    """`imported` are the schemas that it refers to, by name, each after those that it needs."""
    files: Files = {}
    for name, schema in (*imported.items(), (ROOT_NAME, text)):
        if name not in files:
            file = _compiled(schema, files)
            file.name, files[name] = name, file
    pool = DescriptorPool()
    for file in files.values():
        pool.Add(file)
    found: FileDescriptor = pool.FindFileByName(ROOT_NAME)
    return found


def _compiled(schema: str, files: Files) -> FileDescriptorProto:
    """Adds to `files` the built-in ones that it imports."""
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(schema, validate=True))
    except ValueError:  # source has spaces, which Base64 has not
        file = None
    for name in IMPORT.findall(schema) if file is None else file.dependency:
        _add_built_in(name, files)
    return _protoc(schema, files) if file is None else file


def _add_built_in(name: str, files: Files) -> None:
    prefix = name.partition("/")[0] + "/"
    if name not in files and prefix in BUILT_IN:
        module = BUILT_IN[prefix] + name.removeprefix(prefix).removesuffix(".proto").replace("/", ".") + "_pb2"
        file = FileDescriptorProto.FromString(importlib.import_module(module).DESCRIPTOR.serialized_pb)
        for inner in file.dependency:
            _add_built_in(inner, files)
        file.name, files[name] = name, file


def _protoc(source: str, files: Files) -> FileDescriptorProto:
    with tempfile.TemporaryDirectory(prefix="freshrecall-") as name:
        folder = Path(name)
        (folder / ROOT_NAME).write_text(source, "utf-8")
        (folder / "in").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        options = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", ROOT_NAME]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=COMPILE_SECONDS)
        if done.returncode:
            raise ValueError(done.stderr.strip().partition("\n")[0])
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]
