"""Finds a setting's type from its key, and checks a value against it, with messages that say what to write."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo

from freshrecall.models.channel_names import CHANNEL_NAMES, RESERVED
from freshrecall.models.settings import ModelSettings
from freshrecall.state.errors import FreshrecallError

ANY_NAME = "NAME"  # stands for a key that the user chooses, such as a profile's
SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
Key = tuple[str, ...]
Table = dict[str, Any]


def bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


class _ChannelSection:
    """`[model.NAME]`. Finding its type imports the channel and numba, which is left until a key of it is used."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def type(self) -> Any:
        from freshrecall.models.channels.registry import channel_class

        return channel_class(self._name).config_type()


@cache
def _fields(section: type[Struct]) -> dict[str, FieldInfo]:
    fields = {field.encode_name: field for field in msgspec.structs.fields(section)}
    if section is ModelSettings:
        del fields["channel_configs"], fields["channel_versions"], fields["inherited"]
        fields |= {name: cast(FieldInfo, _ChannelSection(name)) for name in CHANNEL_NAMES if name not in RESERVED}
    return fields


def fields_of(annotation: Any) -> dict[str, FieldInfo]:
    """The settings in a section; none if it is not one."""
    kind = bare(annotation)
    return _fields(kind) if isinstance(kind, type) and issubclass(kind, Struct) else {}


def entry_type(annotation: Any) -> Any:
    """The type of a table's values; None if it is not a table."""
    return get_args(bare(annotation))[1] if get_origin(bare(annotation)) is dict else None


def all_keys(section: Any, prefix: Key = ()) -> Iterator[tuple[Key, FieldInfo]]:
    for name, field in fields_of(section).items():
        if fields_of(field.type):
            yield from all_keys(field.type, (*prefix, name))
        elif fields_of(entry_type(field.type)):
            yield from all_keys(entry_type(field.type), (*prefix, name, ANY_NAME))
        else:
            yield (*prefix, name), field


def key_of_variable(annotation: Any, words: str) -> Key | None:
    """Splits the lower-case rest of a variable's name into a key, although names hold underscores too."""
    fields, entry = fields_of(annotation), entry_type(annotation)
    if words in fields:
        return (words,)
    for name, field in fields.items():
        if words.startswith(f"{name}_") and (rest := key_of_variable(field.type, words[len(name) + 1 :])):
            return (name, *rest)
    if entry is None or not fields_of(entry):
        return None if entry is None else (words,)
    for cut in range(1, len(words)):
        if words[cut] == "_" and (rest := key_of_variable(entry, words[cut + 1 :])):
            return (words[:cut], *rest)
    return None


class Layers:
    """Settings from several sources. A later value replaces an earlier one; tables are merged."""

    def __init__(self, root: type[Struct]) -> None:
        self._root = root
        self.table: Table = {}

    def put(self, key: Sequence[str], value: Any, source: str, as_text: bool = False) -> None:
        annotation, table, path = self._root, self.table, list(key)
        done = 0
        while done < len(path):
            fields, entry = fields_of(annotation), entry_type(annotation)
            if entry is not None and not fields_of(entry):
                path[done:] = [".".join(path[done:])]  # Kafka's option names hold dots
            if entry is None and path[done] not in fields:
                raise FreshrecallError(f"{source}: {self._unknown(path, done, list(fields))}")
            annotation = fields[path[done]].type if entry is None else entry
            done += 1
            if done < len(path):
                table = table.setdefault(path[done - 1], {})
        value = value.isoformat() if isinstance(value, date) else value  # TOML has dates and times
        readings = _readings(value) if as_text else [value]
        is_table = fields_of(annotation) or entry_type(annotation) is not None
        if isinstance(readings[0], dict) and (is_table or (not as_text and self._in_open_table(path))):
            if is_table:
                table.setdefault(path[-1], {})
            for name, inner in readings[0].items():
                self.put([*path, name], inner, source)
            return
        if isinstance(value, str) and not as_text:
            readings += _readings(value)
        table[path[-1]] = _converted(readings, annotation, f"{source}: `{'.'.join(path)}`")

    def _in_open_table(self, path: Sequence[str]) -> bool:
        return any(tuple(path[:-1]) == key and entry_type(field.type) for key, field in all_keys(self._root))

    def _unknown(self, path: list[str], at: int, known: list[str]) -> str:
        def spelled(*parts: str) -> str:
            return ".".join([*path[:at], *parts])

        message = f"there is no setting `{spelled(path[at])}`"
        plain = path[at].lower().replace("-", "_")
        elsewhere = [".".join(key) for key, _ in all_keys(self._root) if key[-1] == plain]
        close = [spelled(name) for name in get_close_matches(plain, known, 1, 0.75)] or elsewhere
        if close:
            return f"{message}; did you mean {' or '.join(f'`{name}`' for name in close)}?"
        if path[:1] == ["topic_fields"]:
            message += """ (a topic's name with dots needs quotes, as in [topic_fields."shop.views"])"""
        return f"{message}; choose from {', '.join(known)}" if known else message


def _readings(text: str) -> list[Any]:
    """What text from a flag or a variable may mean. The setting's type picks the first that fits."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    readings: list[Any] = [parts, text] if "," in text else [text, parts]
    if not text:
        readings.insert(0, None)
    if text.lower() in SWITCHES:
        readings.append(SWITCHES[text.lower()])
    if text.startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            readings.insert(0, msgspec.json.decode(text))
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            readings.insert(0, tomllib.loads(f"value = {text}")["value"])
    return readings


def _converted(readings: list[Any], annotation: Any, where: str) -> Any:
    """The messages leave the value out, as it may be a secret. Only a wrong choice from a fixed set is quoted."""
    errors = []
    for reading in readings:
        try:
            msgspec.convert(reading, annotation, strict=False)
        except msgspec.ValidationError as error:
            errors.append(str(error))
        else:
            return reading
    error_text = next((text for text in errors if ", got `" not in text), errors[0]).split(" - at `")[0]
    choices = _choices(annotation) if "enum" in error_text else []
    advice = f"; choose from {', '.join(choices)}" if choices else ""
    error_text = error_text.replace("enum value", "choice").replace("`object`", "a table")
    raise FreshrecallError(f"{where}: {error_text[0].lower()}{error_text[1:]}{advice}")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]
