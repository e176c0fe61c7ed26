"""The failure that waiting may cure."""

from __future__ import annotations

from freshrecall.state.errors import FreshrecallError


class KafkaAway(FreshrecallError):
    """The cluster, or a part of it that was needed, has not answered for some time. Waiting may cure it."""
