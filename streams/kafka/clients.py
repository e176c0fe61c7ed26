"""Client configurations, the same for every part that talks to Kafka."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.settings import KafkaSettings

log = logging.getLogger("librdkafka")

MAX_MESSAGE_BYTES = 8 << 20  # on the topics that workers write
# A broker that hangs keeps its connections open, and clients would wait a minute before they tried another.
SILENT_BROKER_MS = 10_000

Config = dict[str, Any]


def uses_tls(settings: KafkaSettings) -> bool:
    return bool(settings.tls or settings.ca_file or settings.cert_file or settings.key_file)


def security_protocol(settings: KafkaSettings) -> str:
    transport = "SSL" if uses_tls(settings) else "PLAINTEXT"
    return f"SASL_{transport}" if settings.username else transport


def client_config(settings: KafkaSettings) -> Config:
    """What every confluent-kafka client needs: the brokers, TLS and SASL."""
    if (settings.username is None) != (settings.password is None):
        raise FreshrecallError("SASL needs both kafka.username and kafka.password")
    for key in ("ca_file", "cert_file", "key_file"):
        if (path := getattr(settings, key)) and not Path(path).is_file():
            raise FreshrecallError(f"kafka.{key} names {path}, which is not a file")
    config = {
        "bootstrap.servers": settings.brokers,
        "client.id": "freshrecall",
        "logger": log,
        "log_level": 2,  # at 3, every client logs every failed connection
        "socket.nagle.disable": True,
        "socket.keepalive.enable": True,
        "socket.timeout.ms": SILENT_BROKER_MS,
        "socket.connection.setup.timeout.ms": SILENT_BROKER_MS,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        # A topic made by the broker would have the wrong partitions and no compaction.
        "allow.auto.create.topics": False,
        "security.protocol": security_protocol(settings),
        "ssl.ca.location": settings.ca_file,
        "ssl.certificate.location": settings.cert_file,
        "ssl.key.location": settings.key_file,
        "ssl.key.password": settings.key_password,
        "sasl.mechanism": settings.sasl_mechanism if settings.username else None,
        "sasl.username": settings.username,
        "sasl.password": settings.password,
    }
    return {key: value for key, value in config.items() if value is not None}


def producer_config(settings: KafkaSettings, options: Config) -> Config:
    """Ordered, acknowledged by all replicas, and partitioned as Java clients do."""
    return (
        client_config(settings)
        | {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "message.max.bytes": MAX_MESSAGE_BYTES,
        }
        | options
    )


def consumer_config(settings: KafkaSettings, group: str | None = None, options: Config | None = None) -> Config:
    """Commits nothing and resets no offset by itself. Without a `group`, for consumers that assign partitions."""
    return (
        client_config(settings)
        | {
            "group.id": group or f"{settings.prefix}-readers",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "check.crcs": True,
            "fetch.queue.backoff.ms": 10,
        }
        | (options or {})
    )
