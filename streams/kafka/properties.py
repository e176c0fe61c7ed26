"""`[kafka.properties]`: librdkafka's own settings, less those that would break the promise.

The requests topic is read by aiokafka, which has other names. So a property that says how to connect becomes the
setting of ours that means the same, and from there reaches both libraries.
"""

from __future__ import annotations

from typing import Any

from freshrecall.state.errors import FreshrecallError

AS_SETTINGS = {
    "bootstrap.servers": "brokers",
    "metadata.broker.list": "brokers",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.mechanisms": "sasl_mechanism",
    "sasl.username": "username",
    "sasl.password": "password",
    "ssl.ca.location": "ca_file",
    "ssl.certificate.location": "cert_file",
    "ssl.key.location": "key_file",
    "ssl.key.password": "key_password",
    "sasl.oauthbearer.token.endpoint.url": "oauth.endpoint",
    "sasl.oauthbearer.client.id": "oauth.client_id",
    "sasl.oauthbearer.client.secret": "oauth.client_secret",
    "sasl.oauthbearer.scope": "oauth.scope",
    "https.ca.location": "oauth.ca_file",
}
HOST_NAME_CHECK = "ssl.endpoint.identification.algorithm"
PROTOCOLS = ("plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
_LOSES, _REORDERS = "acknowledged records could be lost", "records could be repeated or reordered"
_SKIPS, _GROUP = "records could be passed over", "workers manage their own group, which kafka.prefix names"
_GIVES_UP = "a worker must hold a message until Kafka takes it"
FIXED = {  # why each is not the user's to change, and the values that change nothing
    "acks": (_LOSES, "all", "-1"),
    "request.required.acks": (_LOSES, "all", "-1"),
    "enable.idempotence": (_REORDERS, "true"),
    "max.in.flight": (_REORDERS, "5"),
    "max.in.flight.requests.per.connection": (_REORDERS, "5"),
    "queuing.strategy": (_REORDERS, "fifo"),
    "partitioner": ("a user's records must go to the partition that Java's clients choose", "murmur2_random"),
    "transactional.id": ("every producer of every worker would fence the others",),
    "retries": (_GIVES_UP,),
    "message.send.max.retries": (_GIVES_UP,),
    "message.timeout.ms": (_GIVES_UP,),
    "delivery.timeout.ms": (_GIVES_UP,),
    "queue.buffering.max.messages": (_GIVES_UP,),
    "queue.buffering.max.kbytes": (_GIVES_UP,),
    "message.max.bytes": ("the journal's entries and the longest lists must fit",),
    "delivery.report.only.error": ("offsets are committed once each message is acknowledged", "false"),
    "enable.auto.commit": (_SKIPS, "false"),
    "auto.commit.enable": (_SKIPS, "false"),
    "enable.auto.offset.store": (_SKIPS, "false"),
    "auto.offset.reset": (f"{_SKIPS}; kafka.start says where to begin",),
    "enable.partition.eof": ("readers must see where a partition ends",),
    "isolation.level": ("aborted records would be learned", "read_committed"),
    "check.crcs": ("damaged records would be learned", "true"),
    "allow.auto.create.topics": ("a topic that the broker makes has the wrong settings", "false"),
    "group.id": (_GROUP,),
    "group.instance.id": (_GROUP,),
    "group.protocol": (_GROUP, "classic"),
    "partition.assignment.strategy": (_GROUP, "roundrobin"),
    "max.poll.interval.ms": (_GROUP,),
}


def absorb_properties(kafka: dict[str, Any]) -> None:
    """Checks the properties in a `[kafka]` table, and moves those that have a setting there."""
    given, passed, protocol = kafka.get("properties", {}), dict[str, str](), ""
    for spelled, value in given.items():
        name = spelled if spelled == "log_level" else spelled.lower().replace("_", ".")  # a variable's name has no dots
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if fixed := FIXED.get(name) or FIXED.get(name.removeprefix("topic.")):
            if text.lower() not in fixed[1:]:
                raise FreshrecallError(f"kafka.properties may not set `{name}`: {fixed[0]}")
        elif not _become_setting(kafka, name, text):
            passed[name] = text
        protocol = text.lower() if name == "security.protocol" else protocol
    if protocol.startswith("sasl") and not (kafka.get("username") or kafka.get("oauth")):
        raise FreshrecallError(f"{protocol.upper()} in kafka.properties needs kafka.username, or [kafka.oauth]")
    if given:
        kafka["properties"] = passed


def _become_setting(kafka: dict[str, Any], name: str, text: str) -> bool:
    if name in AS_SETTINGS:
        _put(kafka, AS_SETTINGS[name], text, name)
    elif name == "sasl.oauthbearer.extensions":
        _put(kafka, "oauth.extensions", text.split(","), name)
    elif name == "session.timeout.ms" and text.isdigit():
        _put(kafka, "session_timeout", int(text) / 1000, name)
    elif name == "security.protocol":
        if text.lower() not in PROTOCOLS:
            raise FreshrecallError(f"kafka.properties: `{name}` must be one of {', '.join(PROTOCOLS).upper()}")
        _put(kafka, "tls", text.lower().endswith("ssl"), name)
    elif (name, text.lower()) != ("sasl.oauthbearer.method", "oidc"):
        if name != HOST_NAME_CHECK and any(part in name.split(".") for part in ("ssl", "sasl")):
            raise FreshrecallError(
                f"kafka.properties may not set `{name}`: the client of the requests topic cannot follow it. "
                "Use the settings of [kafka] and [kafka.oauth]"
            )
        return False
    return True


def _put(kafka: dict[str, Any], setting: str, value: Any, name: str) -> None:
    section, _, key = setting.rpartition(".")
    table = kafka.setdefault(section, {}) if section else kafka
    if table.setdefault(key, value) != value:
        raise FreshrecallError(f"kafka.{setting} and `{name}` in kafka.properties differ; keep one of them")
