"""Settings of the Kafka connection, and of the topics that a worker creates."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class KafkaSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    brokers: Annotated[str, Meta(min_length=1, description="HOST:PORT of brokers, with commas between")] = (
        "127.0.0.1:9092"
    )
    prefix: Annotated[TopicName, Meta(description="Begins each topic's name, and is the consumer group's id")] = (
        "freshrecall"
    )
    topics: Annotated[
        dict[str, TopicName],
        Meta(description="Other names for topics, by role: `events`, `dead-letters`, `candidates.PROFILE` and so on"),
    ] = field(default_factory=dict)
    partitions: Annotated[
        int, Meta(ge=1, le=1000, description="Partitions of the topics that a worker creates; the most busy workers")
    ] = 6
    replication: Annotated[
        Annotated[int, Meta(ge=1, le=15)] | None,
        Meta(description="Replicas of the topics that a worker creates; unset means 3, or all brokers if fewer"),
    ] = None
    journal_retention_days: Annotated[
        float, Meta(gt=0, le=36500, description="The journal's retention by age, when a worker creates it")
    ] = 7.0
    journal_retention_gb: Annotated[
        float, Meta(gt=0, le=1e6, description="The journal's retention by size, when a worker creates it")
    ] = 20.0
    session_timeout: Annotated[
        float, Meta(ge=1, le=600, description="Seconds of silence after which a worker loses its partitions")
    ] = 7.0
    tls: Annotated[bool, Meta(description="Connect with TLS. Implied by any of the three files below")] = False
    ca_file: Annotated[str | None, Meta(description="Certificates to trust (PEM); unset means the system's")] = None
    cert_file: Annotated[str | None, Meta(description="A client certificate (PEM), for mutual TLS")] = None
    key_file: Annotated[str | None, Meta(description="The client certificate's key (PEM)")] = None
    key_password: Annotated[str | None, Meta(description="The password of that key")] = None
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], Meta(description="Used if there is a username")
    ] = "PLAIN"
    username: Annotated[str | None, Meta(description="Turns SASL on")] = None
    password: Annotated[str | None, Meta(description="The SASL password")] = None
