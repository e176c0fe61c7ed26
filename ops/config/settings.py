"""All settings. They come from a TOML file, then the environment, then flags; the later source wins."""

from __future__ import annotations

import argparse
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from freshrecall.models.channel_names import CHANNEL_NAMES, FALLBACK, RESERVED
from freshrecall.models.filter_language import parse_filter
from freshrecall.models.records import RequestError, feature_name
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.ops.config.http_settings import HttpSettings
from freshrecall.ops.config.setting_keys import Layers, all_keys, fields_of, key_of_variable
from freshrecall.ops.console.logs import LogSettings
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.backup_settings import BackupSettings
from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.kafka.properties import absorb_properties
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import is_pattern, matches, topic_names
from freshrecall.streams.milvus.settings import MilvusSettings
from freshrecall.streams.schemas.settings import RegistrySettings
from freshrecall.streams.wire.types import WireSettings
from freshrecall.streams.worker.settings import WorkerSettings

DEFAULT_PROFILE = "default"
PREFIX = "FRESHRECALL_"
FLAGS = {
    "brokers": ("kafka.brokers", "HOST:PORT,...", "Kafka's bootstrap servers"),
    "prefix": ("kafka.prefix", "NAME", "replaces `freshrecall` in topic names and the group id"),
    "data_dir": ("worker.data_dir", "FOLDER", "where the state is kept"),
    "http": ("http.listen", "HOST:PORT", "where the worker serves HTTP"),
    "peer": ("worker.peers", "URL", "another worker, to fetch a snapshot from if need be; may be repeated"),
    "channels": ("model.channels", "A,B", "the channels that are on"),
}
SECRET_NAME = re.compile(r"token|password|secret|user\.info")
URL_PASSWORD = re.compile(r"://[^/@:]*:([^/@]+)@")
PROFILE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # it becomes part of a topic's name
# Kubernetes sets these in every pod, for each service whose name starts with "freshrecall".
SERVICE_LINK = re.compile(r"(^|_)(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP)(_\w+)?)$")


class Settings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    model: ModelSettings = field(default_factory=ModelSettings)
    profiles: dict[str, Profile] = field(default_factory=dict)
    fields: WireSettings = field(default_factory=WireSettings)
    topic_fields: dict[str, WireSettings] = field(default_factory=dict)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    registry: RegistrySettings = field(default_factory=RegistrySettings)
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    backup: BackupSettings = field(default_factory=BackupSettings)
    milvus: MilvusSettings = field(default_factory=MilvusSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    log: LogSettings = field(default_factory=LogSettings)

    def __post_init__(self) -> None:
        for name, profile in self.profiles.items():
            if not PROFILE_NAME.fullmatch(name):
                raise FreshrecallError(f"a profile's name may hold only letters, digits, - and _, unlike {name!r}")
            for channel in {*profile.channels, *profile.quotas} - {*self.model.channels, FALLBACK}:
                raise FreshrecallError(
                    f"`profiles.{name}` uses the channel {channel}, which is not in `model.channels`"
                )
            try:
                parse_filter(profile.filter or {})
            except RequestError as error:
                raise FreshrecallError(f"`profiles.{name}.filter`: {error}") from None
            if sum(profile.quotas.values()) > profile.k:
                raise FreshrecallError(f"`profiles.{name}.quotas` add up to more than its k of {profile.k}")
        topics = topic_names(self.kafka)
        for entry in self.topic_fields:
            matches(entry, "")  # refuses a bad pattern
            if not (entry in topics.inputs or topics.belongs_to_others(entry) or (is_pattern(entry) and topics.others)):
                raise FreshrecallError(f"`topic_fields` has {entry}, but the topics are {', '.join(topics.inputs)}")

    @property
    def formats(self) -> Formats:
        return Formats(self.fields, self.topic_fields, self.registry)

    def all_profiles(self) -> dict[str, Profile]:
        """Every profile by name. The default one is always there, and first."""
        return {DEFAULT_PROFILE: Profile(), **self.profiles}

    def profile(self, name: str | None = None) -> Profile:
        profiles = self.all_profiles()
        if (name or DEFAULT_PROFILE) not in profiles:
            raise RequestError(f"there is no profile {name!r:.80}; choose from {', '.join(profiles)}")
        return profiles[name or DEFAULT_PROFILE]

    def as_table(self) -> dict[str, Any]:
        """Shaped like the TOML file."""
        table: dict[str, Any] = msgspec.to_builtins(self)
        del table["model"]["channel_versions"], table["model"]["inherited"]
        table["model"] |= table["model"].pop("channel_configs")
        return table

    def secrets(self) -> list[str]:
        """The text that must never be shown, longest first."""
        return sorted(set(_secrets(msgspec.to_builtins(self, enc_hook=str), "")), key=len, reverse=True)

    def __repr__(self) -> str:
        return f"Settings({_masked(msgspec.to_builtins(self, enc_hook=str), '')})"


def _secrets(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _secrets(inner, key)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner, name)
    elif isinstance(value, str) and value:
        yield from [value] if SECRET_NAME.search(name) else URL_PASSWORD.findall(value)


def _masked(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return {key: _masked(inner, key) for key, inner in value.items()}
    return "***" if any(_secrets(value, name)) else value


def add_settings_arguments(parser: argparse.ArgumentParser, *flags: str) -> None:
    """Adds --config, --set and the named keys of FLAGS, or all of them if none is named."""
    group = parser.add_argument_group("settings")
    group.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    group.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="any setting, as in profiles.default.k=100"
    )
    for name in flags or FLAGS:
        _, metavar, summary = FLAGS[name]
        group.add_argument(
            f"--{name.replace('_', '-')}", action="append" if name == "peer" else "store", metavar=metavar, help=summary
        )


def load_settings(args: argparse.Namespace | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    layers = Layers(Settings)
    if config := getattr(args, "config", None) or environ.get(f"{PREFIX}CONFIG"):
        _put_all(layers, read_toml(Path(config)), str(config))
    for variable, text in sorted(environ.items()):
        if key := _variable_key(variable, text):
            layers.put(key, text, variable, as_text=True)
    for assignment in getattr(args, "set", ()):
        dotted, equals, text = assignment.partition("=")
        if not equals:
            raise FreshrecallError("--set takes KEY=VALUE, as in --set profiles.default.k=100")
        layers.put(dotted.strip().split("."), text, "--set", as_text=True)
    for name, (dotted, _, _) in FLAGS.items():
        if (given := getattr(args, name, None)) is not None:
            text = ",".join(given) if isinstance(given, list) else str(given)
            layers.put(dotted.split("."), text, f"--{name.replace('_', '-')}", as_text=True)
    return _finish(layers)


def settings_from(table: Mapping[str, Any], source: str = "settings") -> Settings:
    """Settings from a mapping shaped like the TOML file. The environment is not read."""
    layers = Layers(Settings)
    _put_all(layers, table, source)
    return _finish(layers)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FreshrecallError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeError:
        raise FreshrecallError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FreshrecallError(f"{path} is not valid TOML: {error}") from None


def _put_all(layers: Layers, table: Mapping[str, Any], source: str) -> None:
    for name, value in table.items():
        layers.put(name.split("."), value, source)


def _finish(layers: Layers) -> Settings:
    for section in (layers.table.get("model", {}), *layers.table.get("profiles", {}).values()):
        for key in section.keys() & {"hard_negative_feature", "category_feature"}:
            section[key] = feature_name(section[key])
        if "filter" in section:
            section["filter"] = msgspec.to_builtins(section["filter"])  # TOML's dates become text
    for section, key in ((layers.table.get("model", {}), "filter_only"), (layers.table.get("milvus", {}), "features")):
        if key in section:
            section[key] = list(map(feature_name, section[key]))
    for name, own in layers.table.get("topic_fields", {}).items():
        layers.table["topic_fields"][name] = layers.table.get("fields", {}) | own
    absorb_properties(layers.table.get("kafka", {}))
    try:
        _gather_channel_configs(layers.table.get("model", {}))
        return msgspec.convert(layers.table, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise FreshrecallError(f"bad settings: {str(error).replace('$.', '')}") from None


def _gather_channel_configs(model: dict[str, Any]) -> None:
    """Moves each `[model.NAME]` into `channel_configs`. Defaults are left out, so that equal settings look equal."""
    for name in [name for name in model if name in CHANNEL_NAMES and name not in RESERVED]:
        config_type = fields_of(ModelSettings)[name].type
        given = msgspec.to_builtins(msgspec.convert(model.pop(name), config_type, strict=False))
        defaults = msgspec.to_builtins(config_type())
        if changed := {key: value for key, value in given.items() if value != defaults[key]}:
            model.setdefault("channel_configs", {})[name] = changed


def _variable_key(variable: str, text: str) -> tuple[str, ...] | None:
    rest = variable.removeprefix(PREFIX)
    if rest == variable or rest == "CONFIG" or rest.startswith("TEST_"):
        return None
    if SERVICE_LINK.search(rest) or (rest.endswith("PORT") and text.startswith(("tcp://", "udp://"))):
        return None
    if rest.lower() in FLAGS:
        return tuple(FLAGS[rest.lower()][0].split("."))
    if key := key_of_variable(Settings, rest.lower()):
        return key
    known = [*("_".join(key) for key, _ in all_keys(Settings)), *FLAGS, "config"]
    close = get_close_matches(rest.lower(), known, 1) or [name for name in known if name.endswith(f"_{rest.lower()}")]
    advice = f"did you mean {PREFIX}{close[0].upper()}?" if close else f"names have the form {PREFIX}SECTION_KEY"
    raise FreshrecallError(f"the variable {variable} names no setting; {advice}")
