"""Apicurio Registry on loopback, which speaks the Schema Registry's protocol, and records framed for it."""

import base64
import fcntl
import io
import json
import subprocess
import tarfile

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient

from tests.support.broker import CACHE, free_port, listening
from tests.support.workers import wait_for

VERSION = "2.6.13.Final"
FOLDER = CACHE.parent / f"apicurio-{VERSION}"


def runner():
    """Fetched on first use."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FOLDER / "app").is_dir():
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            subprocess.run(
                ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."], cwd=FOLDER, check=True
            )
            (packed,) = FOLDER.glob("*.tar.gz")
            with tarfile.open(packed) as archive:
                archive.extractall(FOLDER / "partial", filter="data")
            (FOLDER / "partial").rename(FOLDER / "app")
            packed.unlink()
    return next((FOLDER / "app").glob("*-runner.jar"))


class RegistryServer:
    def __init__(self, folder):
        self.port, self._log = free_port(), folder / "registry.log"
        self.url = f"http://127.0.0.1:{self.port}/apis/ccompat/v7"
        self.client = SchemaRegistryClient({"url": self.url, "timeout": 60})

    def __enter__(self):
        options = ["-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dquarkus.http.host=127.0.0.1"]
        with self._log.open("wb") as log:
            command = ["java", *options, f"-Dquarkus.http.port={self.port}", "-jar", runner()]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: listening(self.port) or self.process.poll() is not None, "the registry", 180)
        assert self.process.poll() is None, self._log.read_text()[-3000:]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def register(self, subject, kind, schema, imports=()):
        """Gives the bytes that go in front of a record. `imports` are subjects, named as the schema refers to them."""
        if isinstance(schema, bytes):
            schema = base64.b64encode(schema).decode()
        text = schema if isinstance(schema, str) else json.dumps(schema)
        references = [SchemaReference(name, name, 1) for name in imports]
        return self.client.register_schema(subject, Schema(text, kind, references)).to_bytes(5)

    def avro_writer(self, subject, schema):
        """A function from a record to its message."""
        frame, parsed = self.register(subject, "AVRO", schema), fastavro.parse_schema(schema)

        def write(record):
            out = io.BytesIO()
            fastavro.schemaless_writer(out, parsed, record)
            return frame + out.getvalue()

        return write


def avro_record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}
