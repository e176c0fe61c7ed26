"""Checks the records that are neither events nor requests: `item`, `user`, `merge` and `forget`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET

from freshrecall.models.records import Change, Forget, ItemRecord, Merge, UserRecord
from freshrecall.streams.wire.types import BadRecord, WireForget, WireItem, WireMerge, WireUser
from freshrecall.streams.wire.values import epoch_ms, flat_features, flat_patch, id_text

CHANGE_TYPES = {"item": WireItem, "user": WireUser, "merge": WireMerge, "forget": WireForget}
ITEM_FIELDS = ("hidden", "deleted", "expires")  # what is said of an item besides its features
FEATURE_FIELDS = ("features", "patch")
ENVELOPE = ("type", "ts", "id")  # these describe the record, and not its item or user
MISSPELT_RATIO = 0.75  # difflib's measure: two letters swapped in a word of four
_OWN_FIELDS = {"item": {"item", *ITEM_FIELDS, *FEATURE_FIELDS, *ENVELOPE}, "user": {"user", *FEATURE_FIELDS, *ENVELOPE}}
_FIELDS_BY_VALUE: dict[type, tuple[str, ...]] = {dict: FEATURE_FIELDS, bool: ("hidden", "deleted")}
_MISSPELT_FIELD_RATIO = 0.83  # stricter, since any other name is a good feature
_LONGEST_MISSPELLING = 32


def nearest(word: str, known: Iterable[str], ratio: float = MISSPELT_RATIO) -> str | None:
    """The known word of which this may be a misspelling."""
    return next(iter(get_close_matches(word.strip().lower(), known, 1, ratio)), None)


def check_change(fields: Mapping[str, Any], name: str) -> Change:
    """`name` is one of CHANGE_TYPES."""
    key = "item" if name == "item" else "user"
    subject = id_text(fields.get(key), key)
    if name == "forget":
        return Forget(subject)
    if name == "merge":
        if (guest := id_text(fields.get("from"), "from")) == subject:
            raise BadRecord(
                "bad_id", "`from` and `user` are the same id; `from` is the guest's, and `user` the login's"
            )
        return Merge(guest, subject)
    if not fields.keys() <= _OWN_FIELDS[name]:
        fields = _with_loose_fields(fields, name)
    try:
        wire: Any = msgspec.convert({**fields, "type": name, key: subject}, CHANGE_TYPES[name])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadRecord("wrong_type", str(error).replace("$.", "")) from None
    features = None if wire.features is None else flat_features(wire.features)
    patch = None if wire.patch is None else flat_patch(wire.patch)
    if name == "user":
        if features is None and patch is None:
            raise BadRecord("wrong_type", "a user record needs `features` or `patch`")
        return UserRecord(subject, features, patch)
    expires = None if wire.expires is UNSET else epoch_ms(wire.expires or 0, "expires")
    return ItemRecord(subject, features, wire.hidden, wire.deleted, expires, patch)


@lru_cache(maxsize=1024)  # every record of a catalogue has the same columns, and difflib is slow
def _meant_field(field: str, like: tuple[str, ...], name: str) -> str | None:
    return nearest(field, [own for own in like if own in _OWN_FIELDS[name]], _MISSPELT_FIELD_RATIO)


def _with_loose_fields(fields: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Fields that the record's form does not have are features, as the columns of a catalogue are.

    They are patched in where the record is plainly a partial one, so that a note such as the `reason` for hiding an
    item does not replace all of its features.
    """
    loose = {field: value for field, value in fields.items() if field not in _OWN_FIELDS[name]}
    for field, value in loose.items():
        like = _FIELDS_BY_VALUE.get(type(value))
        if like and (meant := _meant_field(field.strip()[:_LONGEST_MISSPELLING], like, name)):
            raise BadRecord("wrong_type", f"did you mean `{meant}`? If `{field}` is a feature, put it in `features`")
    sets_flag = name == "item" and not fields.keys().isdisjoint(ITEM_FIELDS)
    partial = fields.get("features") is None and (sets_flag or fields.get("patch") is not None)
    target = "patch" if partial else "features"
    given = fields.get(target)
    return {**fields, target: loose | (given or {})} if isinstance(given, dict | None) else fields
