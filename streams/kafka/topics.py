"""The names of a deployment's topics and consumer groups."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.settings import TOPIC_NAME, KafkaSettings

ROLES = ("events", "catalog", "requests", "candidates", "replies", "dead-letters", "journal")
INPUT_ROLES = ("events", "catalog")
INTERNAL = "_"  # begins the names of the broker's and the registry's own topics


class Topics(NamedTuple):
    """The deployment's own topics by role, which it creates and writes, and the others' topics that it only reads."""

    events: str
    catalog: str
    requests: str
    candidates: str
    replies: str
    dead_letters: str
    journal: str
    profiles: dict[str, str]  # each named profile's candidates topic
    other_events: tuple[str, ...]  # names and patterns
    other_catalogs: tuple[str, ...]

    def names(self) -> list[str]:
        """Of its own topics."""
        return [*self[: len(ROLES)], *self.profiles.values()]  # type: ignore[list-item]

    @property
    def others(self) -> tuple[str, ...]:
        return *self.other_events, *self.other_catalogs

    @property
    def inputs(self) -> list[str]:
        """The names and patterns of all that is learned from."""
        return [self.events, *self.other_events, self.catalog, *self.other_catalogs]

    def belongs_to_others(self, name: str) -> bool:
        """Whether it is read and is not ours. No pattern takes a topic of ours, or we would learn from our output."""
        if name in self.names() or name.startswith((f"{self.candidates}.", INTERNAL)):
            return name in self.others
        return any(matches(entry, name) for entry in self.others)

    def is_catalog(self, name: str) -> bool:
        """Of an input topic. One that both roles match is a catalogue."""
        return name == self.catalog or (name != self.events and any(matches(one, name) for one in self.other_catalogs))


def is_pattern(entry: str) -> bool:
    return not re.fullmatch(TOPIC_NAME, entry)


def matches(entry: str, name: str) -> bool:
    """A pattern covers the whole name, as in Java's client, or with a `^` in front its start, as in librdkafka."""
    if not is_pattern(entry):
        return entry == name
    try:
        return bool((re.match if entry.startswith("^") else re.fullmatch)(entry, name))
    except re.error as error:
        raise FreshrecallError(f"{entry!r} is neither a topic's name nor a regular expression: {error}") from None


def topic_names(settings: KafkaSettings, profiles: Iterable[str] = ()) -> Topics:
    """`profiles` are the names of the profiles other than the default one."""
    renamed, others = dict[str, str](), dict[str, tuple[str, ...]]()
    for role, given in settings.topics.items():
        if role not in ROLES and not role.startswith("candidates."):
            raise FreshrecallError(f"kafka.topics has `{role}`, not one of {', '.join(ROLES)}, candidates.PROFILE")
        if isinstance(given, str) and not is_pattern(given):
            renamed[role] = given
        elif role in INPUT_ROLES:
            others[role] = (given,) if isinstance(given, str) else given
        else:
            raise FreshrecallError(f"kafka.topics.{role} must be one name, of letters, digits, `.`, `_` and `-`")

    def name(role: str) -> str:
        return renamed.get(role, f"{settings.prefix}.{role}")

    def only_read(role: str) -> tuple[str, ...]:
        return tuple(entry for entry in dict.fromkeys(others.get(role, ())) if entry != name(role))

    by_profile = {profile: name(f"candidates.{profile}") for profile in profiles}
    topics = Topics._make([*map(name, ROLES), by_profile, *map(only_read, INPUT_ROLES)])
    names = [*topics.names(), *topics.others]
    for topic in names:
        matches(topic, "")  # refuses a bad pattern
        if names.count(topic) > 1:
            raise FreshrecallError(f"kafka.topics gives the topic {topic} two roles; each needs a topic of its own")
    return topics


def group_id(settings: KafkaSettings) -> str:
    """The group that reads events and the catalogue."""
    return settings.prefix


def requests_group_id(settings: KafkaSettings) -> str:
    return f"{settings.prefix}-requests"
