"""Settings of the Kafka connection, and of the topics that a worker creates."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import epoch_ms

TOPIC_NAME = r"[A-Za-z0-9._-]{1,249}"
Prefix = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Text = Annotated[str, Meta(min_length=1)]


class OAuthSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    endpoint: Annotated[
        Annotated[str, Meta(pattern="^https?://")] | None,
        Meta(description="The URL at which an OIDC provider gives tokens. Turns OAUTHBEARER on"),
    ] = None
    client_id: Annotated[str | None, Meta(description="The client's id there")] = None
    client_secret: Annotated[str | None, Meta(description="The client's secret")] = None
    scope: Annotated[str | None, Meta(description="The scope to ask for")] = None
    ca_file: Annotated[str | None, Meta(description="Certificates to trust there (PEM); unset means the system's")] = (
        None
    )
    extensions: Annotated[
        tuple[Annotated[str, Meta(pattern="^[A-Za-z]+=[ -~]+$")], ...],
        Meta(description='SASL extensions for the broker, as in `["logicalCluster=lkc-1"]`'),
    ] = ()
    hook: Annotated[
        str | None,
        Meta(
            description="In place of an endpoint, a MODULE:FUNCTION that gives a token and its expiry, as for MSK IAM"
        ),
    ] = None


class KafkaSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    brokers: Annotated[str, Meta(min_length=1, description="HOST:PORT of brokers, with commas between")] = (
        "127.0.0.1:9092"
    )
    prefix: Annotated[Prefix, Meta(description="Begins each topic's name, and is the consumer group's id")] = (
        "freshrecall"
    )
    topics: Annotated[
        dict[str, Text | tuple[Text, ...]],
        Meta(
            description="Other names for topics, by role: `events`, `dead-letters`, `candidates.PROFILE` and so on. "
            "A list or a pattern in `events` or `catalog` names others' topics, which are only read"
        ),
    ] = field(default_factory=dict)
    start: Annotated[
        Text, Meta(description="Where a new deployment begins in the topics of events: `earliest`, `latest` or a time")
    ] = "earliest"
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
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
        Meta(description="Used if there is a username. `[kafka.oauth]` implies OAUTHBEARER"),
    ] = "PLAIN"
    username: Annotated[str | None, Meta(description="Turns SASL on")] = None
    password: Annotated[str | None, Meta(description="The SASL password")] = None
    properties: Annotated[
        dict[str, str | int | float | bool],
        Meta(description="librdkafka's own properties. Those that would break the promise are refused"),
    ] = field(default_factory=dict)
    oauth: OAuthSettings = field(default_factory=OAuthSettings)

    def __post_init__(self) -> None:
        self.start_time()

    def start_time(self) -> int | None:
        """In epoch milliseconds. None for `earliest` and `latest`."""
        try:
            return None if self.start in ("earliest", "latest") else epoch_ms(self.start)
        except BadRecord:
            raise FreshrecallError(
                f"kafka.start must be earliest, latest, or a time such as 2030-01-31T09:00:00Z, not {self.start!r:.80}"
            ) from None
