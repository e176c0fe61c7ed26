"""How each input topic is read."""

from __future__ import annotations

from msgspec import Struct, field

from freshrecall.streams.kafka.topics import Topics, matches
from freshrecall.streams.schemas.settings import RegistrySettings
from freshrecall.streams.wire.types import WireSettings


class Formats(Struct, frozen=True):
    fields: WireSettings = field(default_factory=WireSettings)
    topic_fields: dict[str, WireSettings] = field(default_factory=dict)  # by name or pattern
    registry: RegistrySettings = field(default_factory=RegistrySettings)

    def fields_of(self, topic: str, topics: Topics) -> WireSettings:
        """Those under the topic's name, or for another's topic under the first pattern that matches."""
        if topic in self.topic_fields or not topics.belongs_to_others(topic):
            return self.topic_fields.get(topic, self.fields)
        return next((fields for entry, fields in self.topic_fields.items() if matches(entry, topic)), self.fields)
