"""The names of a deployment's topics and consumer groups."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.settings import KafkaSettings

ROLES = ("events", "catalog", "requests", "candidates", "replies", "dead-letters", "journal")


class Topics(NamedTuple):
    events: str
    catalog: str
    requests: str
    candidates: str
    replies: str
    dead_letters: str
    journal: str
    profiles: dict[str, str]  # each named profile's candidates topic

    def names(self) -> list[str]:
        return [*self[: len(ROLES)], *self.profiles.values()]  # type: ignore[list-item]


def topic_names(settings: KafkaSettings, profiles: Iterable[str] = ()) -> Topics:
    """`profiles` are the names of the profiles other than the default one."""

    def name(role: str) -> str:
        return settings.topics.get(role, f"{settings.prefix}.{role}")

    for role in settings.topics:
        if role not in ROLES and not role.startswith("candidates."):
            raise FreshrecallError(f"kafka.topics has `{role}`, not one of {', '.join(ROLES)}, candidates.PROFILE")
    topics = Topics._make([*map(name, ROLES), {profile: name(f"candidates.{profile}") for profile in profiles}])
    names = topics.names()
    for topic in names:
        if names.count(topic) > 1:
            raise FreshrecallError(f"kafka.topics gives the topic {topic} two roles; each needs a topic of its own")
    return topics


def group_id(settings: KafkaSettings) -> str:
    """The group that reads events and the catalogue."""
    return settings.prefix


def requests_group_id(settings: KafkaSettings) -> str:
    return f"{settings.prefix}-requests"
