"""Settings of the published vector index."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct


class MilvusSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Where item vectors are published."""

    enabled: Annotated[bool, Meta(description="Publish item vectors to Milvus")] = True
    uri: Annotated[
        Annotated[str, Meta(pattern="^https?://")] | None,
        Meta(description="A Milvus server's http(s) address; unset starts Milvus Lite"),
    ] = None
    token: Annotated[str | None, Meta(description="The server's token, or user:password")] = None
    features: Annotated[
        tuple[str, ...], Meta(max_length=64, description="Item features that rows carry, so that searches can filter")
    ] = ()
    port: Annotated[int, Meta(ge=0, le=65535, description="Milvus Lite's port on loopback; 0 picks a free one")] = 0
    timeout: Annotated[
        float, Meta(gt=0, le=3600, description="Seconds without an answer after which Milvus counts as down")
    ] = 30.0
