"""Client configurations, the same for every part that talks to Kafka."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.oauth import extensions, token_source
from freshrecall.streams.kafka.settings import KafkaSettings, OAuthSettings

log = logging.getLogger("librdkafka")

MAX_MESSAGE_BYTES = 8 << 20  # on the topics that workers write
# A broker that hangs keeps its connections open, and clients would wait a minute before they tried another.
SILENT_BROKER_MS = 10_000
OAUTH = "OAUTHBEARER"

Config = dict[str, Any]


def uses_tls(settings: KafkaSettings) -> bool:
    return bool(settings.tls or settings.ca_file or settings.cert_file or settings.key_file)


def sasl_mechanism(settings: KafkaSettings) -> str | None:
    if settings.sasl_mechanism == OAUTH or settings.oauth != OAuthSettings():
        return OAUTH
    return settings.sasl_mechanism if settings.username else None


def security_protocol(settings: KafkaSettings) -> str:
    transport = "SSL" if uses_tls(settings) else "PLAINTEXT"
    return f"SASL_{transport}" if sasl_mechanism(settings) else transport


def client_config(settings: KafkaSettings, options: Config | None = None) -> Config:
    """What every confluent-kafka client needs, then one client's `options`, then the user's properties."""
    if settings.username and sasl_mechanism(settings) == OAUTH:
        raise FreshrecallError("kafka.username is not for OAUTHBEARER; use either it or [kafka.oauth]")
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
        "sasl.mechanism": sasl_mechanism(settings),
        "sasl.username": settings.username,
        "sasl.password": settings.password,
        "oauth_cb": _token_callback(settings) if sasl_mechanism(settings) == OAUTH else None,
    }
    return {key: value for key, value in config.items() if value is not None} | (options or {}) | settings.properties


def _token_callback(settings: KafkaSettings) -> Callable[[str], tuple[str, float, str, dict[str, str]]]:
    """librdkafka calls it from a thread of its own."""
    source, oauth = token_source(settings.oauth), settings.oauth
    source.token()  # a failure is told here with its cause. The client would wait 10 s, and give none
    return lambda _: (*source.token(), oauth.client_id or "freshrecall", extensions(oauth))


def producer_config(settings: KafkaSettings, options: Config) -> Config:
    """Ordered, acknowledged by all replicas, and partitioned as Java clients do."""
    ordered = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "message.max.bytes": MAX_MESSAGE_BYTES,
    }
    return client_config(settings, ordered | options)


def consumer_config(settings: KafkaSettings, group: str | None = None, options: Config | None = None) -> Config:
    """Commits nothing and resets no offset by itself. Without a `group`, for consumers that assign partitions."""
    exact = {
        "group.id": group or f"{settings.prefix}-readers",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "check.crcs": True,
        "fetch.queue.backoff.ms": 10,
    }
    return client_config(settings, exact | (options or {}))
