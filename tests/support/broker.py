"""A one-node Apache Kafka on loopback, without Docker. `python -m tests.support.broker` runs it in the foreground."""

import argparse
import base64
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

VERSION = "4.1.2"
USER, PASSWORD = "freshrecall", "a-local-test-password"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>local</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
</dependencies></project>"""
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "freshrecall" / f"kafka-{VERSION}"


def missing_tool():
    """Why Kafka cannot run here, or None."""
    if not shutil.which("java"):
        return "Apache Kafka needs Java 17 or later, and `java` is not on PATH"
    if not (CACHE / "jars").is_dir() and not shutil.which("mvn"):
        return "Apache Kafka's jars are fetched with Maven, and `mvn` is not on PATH"
    return None


def jars():
    """The folder of Kafka's jars, fetched on first use."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / "jars").is_dir():
            print(f"Fetching Apache Kafka {VERSION} into {CACHE}", file=sys.stderr)
            (CACHE / "pom.xml").write_text(POM)
            fetch = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=partial"]
            subprocess.run(fetch, cwd=CACHE, check=True, stdout=sys.stderr)
            (CACHE / "partial").rename(CACHE / "jars")
    return CACHE / "jars"


_given_ports = set()


def free_port():
    """Never the same one twice: the system may offer a port again before its first taker has bound it."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            if (port := probe.getsockname()[1]) not in _given_ports:
                _given_ports.add(port)
                return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Broker:
    """Starts as a context manager. `stop()` then `start()` is a restart with the same data and address.

    `secure` adds a SASL_SSL listener at `secure_address`, for USER and PASSWORD by PLAIN or SCRAM-SHA-512, whose
    certificate is `ca_file`. `benchmark` trades a quick start for the JVM's optimising compiler and a larger heap.
    In `config`, None leaves a setting at Kafka's default.
    """

    def __init__(self, folder, port=None, *, secure=False, benchmark=False, config=None, cluster_id=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.secure_address = f"127.0.0.1:{free_port()}" if secure else None
        self.ca_file = self.folder / "ca.pem"
        self.log_file = self.folder / "kafka.log"
        self.process = None
        self._cluster_id = cluster_id or new_cluster_id()
        self._options = ["-Xmx1g"] if benchmark else ["-Xmx512m", "-XX:TieredStopAtLevel=1"]
        self._properties = self.folder / "server.properties"
        settings = self._settings() | (config or {})
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items() if value is not None))

    def _settings(self):
        controller = f"127.0.0.1:{free_port()}"
        clients = f"PLAINTEXT://{self.address}" + (f",SASL_SSL://{self.secure_address}" if self.secure_address else "")
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients},CONTROLLER://{controller}",
            "advertised.listeners": clients,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": self.folder.resolve() / "data",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            # A killed broker cannot register again until its last session has timed out.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 32 << 20,
            "log.retention.check.interval.ms": 30_000,
            "num.network.threads": 2,
            "num.io.threads": 2,
        } | (self._security() if self.secure_address else {})

    def _security(self):
        store = self.folder.resolve() / "keystore.p12"
        if not store.exists():
            keytool = ["keytool", "-alias", "broker", "-keystore", store, "-storepass", PASSWORD]
            names = ["-dname", "CN=localhost", "-ext", "SAN=ip:127.0.0.1,dns:localhost"]
            subprocess.run([*keytool, "-genkeypair", "-keyalg", "EC", *names], check=True, capture_output=True)
            subprocess.run([*keytool, "-exportcert", "-rfc", "-file", self.ca_file], check=True, capture_output=True)
        modules = "org.apache.kafka.common.security"
        return {
            "ssl.keystore.location": store,
            "ssl.keystore.password": PASSWORD,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            ),
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        }

    def _java(self, *arguments):
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", *self._options, "-XX:+UseSerialGC", quiet, "-cp", f"{jars()}/*", *map(str, arguments)]

    def start(self):
        return self.launch().wait()

    def launch(self):
        if listening(self.port):
            raise RuntimeError(f"Something is already listening on {self.address}")
        with self.log_file.open("ab") as log:
            if not (self.folder / "data" / "meta.properties").exists():
                account = [f"--add-scram=SCRAM-SHA-512=[name={USER},password={PASSWORD}]"] * bool(self.secure_address)
                tool = self._java("kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id}", *account)
                subprocess.run([*tool, "-c", self._properties], check=True, stdout=log, stderr=log)
            self.process = subprocess.Popen(self._java("kafka.Kafka", self._properties), stdout=log, stderr=log)
        return self

    def wait(self):
        deadline = time.monotonic() + 120
        while not listening(self.port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Kafka did not start:\n{self.log_file.read_text()[-3000:]}")
            time.sleep(0.05)
        return self

    def stop(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback, until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data-dir", help="keep topics here (default: a temporary folder, removed at the end)")
    args = parser.parse_args()
    if reason := missing_tool():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="freshrecall-kafka-") as scratch:
        broker = Broker(args.data_dir or scratch, args.port, benchmark=True)
        try:
            broker.start()
            print(f"Apache Kafka {VERSION} is on {broker.address}; its log is {broker.log_file}", flush=True)
            broker.process.wait()
            sys.exit(f"Kafka stopped:\n{broker.log_file.read_text()[-3000:]}")
        except RuntimeError as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            pass
        finally:
            broker.stop(signal.SIGTERM)


if __name__ == "__main__":
    main()
