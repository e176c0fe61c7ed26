"""Settings of the Schema Registry, and the failure to reach it."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct, field

from freshrecall.state.errors import FreshrecallError


class RegistrySettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    url: Annotated[
        Annotated[str, Meta(pattern="^https?://")] | None,
        Meta(
            description="The Schema Registry, or several with commas between. Turns on Avro, Protobuf and JSON Schema"
        ),
    ] = None
    username: Annotated[str | None, Meta(description="For basic authentication, or an API key")] = None
    password: Annotated[str | None, Meta(description="Its password, or the key's secret")] = None
    properties: Annotated[
        dict[str, str | int | float],
        Meta(description="Passed to confluent-kafka's registry client, such as `ssl.ca.location` or `bearer.auth.*`"),
    ] = field(default_factory=dict)


class RegistryAway(FreshrecallError):
    """A schema cannot be had now. The record is not at fault, and waits."""
