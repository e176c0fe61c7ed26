"""A catalogue that mirrors a table: Debezium's change events, whole rows, and tombstones."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from freshrecall.models.records import Change
from freshrecall.streams.wire.changes import FEATURE_FIELDS, ITEM_FIELDS, check_change
from freshrecall.streams.wire.connect import plain_value, without_envelope
from freshrecall.streams.wire.contexts import value_at
from freshrecall.streams.wire.decoder import has_known_type, json_object
from freshrecall.streams.wire.field_map import field_names
from freshrecall.streams.wire.types import BadRecord, WireSettings
from freshrecall.streams.wire.usual_names import USUAL_NAMES, bare_name
from freshrecall.streams.wire.values import id_text, shown

WRITES, DELETE = ("c", "r", "u"), "d"  # Debezium's `op`: create, read in a snapshot, update
UNSENT = "__debezium_unavailable_value"  # stands for a large value that an update left as it was
METADATA = "__"  # begins the fields that Debezium adds to a flattened row
TRUE = (True, "true")  # 1 equals True, and is how MySQL writes it
ID_RANKS = {name: rank for rank, name in enumerate(["id", *USUAL_NAMES["item"]])}

Key = dict[str, Any] | str | None


class TableRows:
    """`whole_rows` says that each plain record is all that there is to an item, as on a compacted topic."""

    def __init__(self, settings: WireSettings, whole_rows: bool) -> None:
        self._names, self._whole_rows = field_names(settings, "item"), whole_rows
        self._columns = [name for name in self._names if name != "item" and "." not in name]

    def read(self, value: bytes | None, key: Callable[[], bytes | None]) -> Change | None:
        """None for a record in the standard form, which is the decoder's. `key` gives the message's key."""
        if value is None:
            return self._tombstone(_parse_key(key()))
        if not (self._whole_rows or b'"op"' in value or b'"payload"' in value):
            return None
        given = json_object(value)
        if (record := without_envelope(given)) is None:
            return self._tombstone(_parse_key(key()))
        if not isinstance(record, dict):
            raise BadRecord("wrong_type", f"`payload` must be an object, not {shown(record)}")
        if "op" in record and not record.keys().isdisjoint(("before", "after", "source")):
            return self._change(record, key)
        if record is given and not self._whole_rows:
            return None
        if any(isinstance(record.get(field), dict) for field in FEATURE_FIELDS) or has_known_type(record):
            return self._revived(record, key)
        if record.keys() <= {*self._names, *ITEM_FIELDS} or ("user" in record and self._lacks_id(record)):
            return None  # it only sets a flag, or describes a user
        return self._row(record, key, "patch" if UNSENT in record.values() else "features")

    def _lacks_id(self, record: dict[str, Any]) -> bool:
        return not any(name in self._names or bare_name(name) in ID_RANKS for name in record)

    def _change(self, event: dict[str, Any], key: Callable[[], bytes | None]) -> Change:
        operation = event["op"]
        if operation == DELETE:
            before = event.get("before")
            return _withdrawal(self._identify(before if isinstance(before, dict) else {}, key, deleted=True)[1])
        if operation not in WRITES:
            raise BadRecord("unknown_type", f"`op` is {shown(operation)}; only changes of single rows can be followed")
        if not isinstance(row := event.get("after"), dict):
            raise BadRecord("wrong_type", f"`after` must be the row as an object, not {shown(row)}")
        # Every column is named, the null ones too. So a patch gives the whole row, and spares other tables' features.
        return self._row(row, key, "patch")

    def _row(self, row: dict[str, Any], key: Callable[[], bytes | None], target: str) -> Change:
        deleted = row.get(f"{METADATA}deleted") in TRUE
        column, item = self._identify(row, key, deleted)
        if deleted:
            return _withdrawal(item)
        features = {
            name: plain_value(value)
            for name, value in row.items()
            if name != column and value != UNSENT and not name.startswith(METADATA)
        }
        record = {"item": item, "deleted": features.pop("deleted", None) in TRUE, target: features}
        if "hidden" in features:
            record["hidden"] = features.pop("hidden") in TRUE
        if "expires" in features:
            record["expires"] = features.pop("expires")
        return check_change(record, "item")

    def _revived(self, record: dict[str, Any], key: Callable[[], bytes | None]) -> Change | None:
        """An item's whole set of features brings it back after a tombstone."""
        is_item = str(record.get("type", "user" if "user" in record else "item")).strip().lower() == "item"
        if not is_item or not isinstance(record.get("features"), dict):
            return None
        column, item = self._identify(record, key, deleted=False)
        rest = {name: value for name, value in record.items() if name != column}
        return check_change({"deleted": False} | rest | {"item": item}, "item")

    def _tombstone(self, key: Key) -> Change | None:
        if not key:
            return None
        if isinstance(key, str):
            return _withdrawal(key)
        if self._columns and key.keys().isdisjoint(self._names):
            raise BadRecord(
                "missing_id",
                f"the tombstone's key has {', '.join(key)}, but items are known by `{self._columns[0]}`. Key the topic "
                "by that, or name the key's column as `item` in this topic's `topic_fields`",
            )
        return _withdrawal(self._identify(key, lambda: msgspec.json.encode(key), deleted=True)[1])

    def _identify(self, row: dict[str, Any], read_key: Callable[[], bytes | None], deleted: bool) -> tuple[str, Any]:
        """The id's column and value: the one that the settings name, or the key's, or one with a usual name."""
        for name in self._names:
            if (item := value_at(row, name)) is not None or name in row:
                if deleted and item in (None, ""):
                    remedy = "In PostgreSQL, set the table's REPLICA IDENTITY to FULL"
                    raise BadRecord("missing_id", f"the deleted row has no `{name}`. {remedy}")
                return name, id_text(plain_value(item), name)
        key: Key = None
        with suppress(BadRecord):  # a binary key, which the row does not need
            key = _parse_key(read_key())
        if isinstance(key, dict) and len(key) == 1:
            ((name, item),) = key.items()
            return name, id_text(plain_value(item), name)
        known = (key if isinstance(key, dict) else {}) | row
        usual = [name for name in known if bare_name(name) in ID_RANKS]
        if usual:
            name = min(usual, key=lambda name: (str(known[name]) != key, ID_RANKS[bare_name(name)]))
            return name, id_text(plain_value(known[name]), name)
        if key and isinstance(key, str):
            return "", key
        raise BadRecord("missing_id", "the row has no key and no id of a usual name; name its column in `fields.item`")


def _withdrawal(item: object) -> Change:
    return check_change({"item": item, "deleted": True}, "item")


def _parse_key(key: bytes | None) -> Key:
    if not key:
        return None
    try:
        parsed = msgspec.json.decode(key) if key.startswith((b"{", b'"')) else key.decode()
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise BadRecord("bad_id", "the key is neither text nor JSON") from None
    parsed = without_envelope(parsed) if isinstance(parsed, dict) else parsed
    return parsed if isinstance(parsed, dict | None) else id_text(parsed, "key")
