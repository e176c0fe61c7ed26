"""Records as producers and rankers write them. The JSON Schemas are generated from these types."""

from __future__ import annotations

from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, field

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.state.errors import FreshrecallError

MAX_RECORD_BYTES = 512 * 1024  # half of Kafka's default, so that a record fits in a journal block
MAX_KIND_BYTES = 128
MAX_NESTING = 16  # levels inside `features` or `filter`
MAX_VALUES = 16_384  # feature values in one record, or ids in one list of a request
MAX_FUTURE_MS = 86_400_000  # covers a clock set to the wrong time zone
FRAME_BYTES = {b"\0": 5, b"\1": 17}  # by its first byte, the length of a Schema Registry's id or GUID in a record

Cause = Literal[
    "empty",
    "not_json",
    "bad_schema",
    "too_large",
    "too_deep",
    "unknown_type",
    "wrong_type",
    "missing_id",
    "bad_id",
    "bad_time",
    "future_time",
    "bad_feature",
    "bad_request",
    "bad_row",
]
CAUSES: tuple[Cause, ...] = get_args(Cause)


class BadRecord(FreshrecallError):
    """A record that is refused. `cause` is a label for metrics, and `detail` a sentence for people."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


Paths = str | tuple[str, ...]


class WireSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Where producers keep each field. A dot goes into an object, and in a list the first name present wins."""

    user: Annotated[Paths, Meta(description="The field that holds the user's id")] = "user"
    item: Annotated[
        Paths, Meta(description="The field that holds the item's id. `lines[].sku` makes an event of each line")
    ] = "item"
    kind: Annotated[Paths, Meta(description="The field that holds the kind of event")] = "kind"
    default_kind: Annotated[
        str, Meta(pattern=r"^\w[\w -]{0,31}$", description="The kind of an event that does not say")
    ] = "click"
    ts: Annotated[Paths, Meta(description="The field that holds the time")] = "ts"
    id: Annotated[Paths, Meta(description='The field that identifies an event across retries; "" for none')] = "id"
    value: Annotated[
        Paths | None,
        Meta(
            description='The field that says how much; "" for none. Unset is `value`, except in `event_types` records'
        ),
    ] = None
    context: Annotated[
        Paths | None,
        Meta(description='The fields of the context; "" for none. Unset is `context`, or none with `event_types`'),
    ] = None
    kinds: Annotated[
        dict[str, str], Meta(description='Renames kinds, in any letter case: `{ "Thumbs Down" = "dislike" }`')
    ] = field(default_factory=dict)
    event_types: Annotated[
        tuple[str, ...], Meta(description='Values of `type` that also mark an event, such as "track"')
    ] = ()


Id = Annotated[
    Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES)] | int,
    Meta(description='Opaque: 42 and "42" are one id, "007" and "7" are two'),
]
Time = Annotated[
    int | float | str, Meta(description="Epoch seconds, milli-, micro- or nanoseconds, or ISO 8601 (UTC if no offset)")
]
Ids = Annotated[list[Id], Meta(max_length=MAX_VALUES)]
WireFeatures = Annotated[
    dict[str, Any], Meta(description="Text, numbers, booleans, lists and nested objects. Nulls are dropped")
]
WirePatch = Annotated[
    dict[str, Any], Meta(description="Changes only the features that it names. Null removes one, and all inside it")
]
WireContext = Annotated[dict[str, Any], Meta(description="Features of the moment, such as the device or the country")]


class WireEvent(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A user did something with an item."""

    user: Id
    item: Id
    kind: Annotated[
        str | None,
        Meta(description="`impression`, `dislike`, `retract`, `seen`, `ignore` and their spellings are not positive"),
    ] = "click"
    ts: Time | None = None
    id: Annotated[str | int | None, Meta(description="A retry with the same id counts once")] = None
    context: WireContext | None = None
    value: Annotated[
        float | str | None, Meta(description="How much, such as a quantity. Below 0 the event is a retraction")
    ] = None


class WireItem(Struct, tag="item", kw_only=True, omit_defaults=True):
    """Changes the fields of an item that it names. `features` replaces the whole set. Other fields are features."""

    item: Id
    features: WireFeatures | None = None
    patch: WirePatch | None = None
    hidden: Annotated[bool | None, Meta(description="A hidden item is never offered")] = None
    deleted: Annotated[bool | None, Meta(description="A deleted item is never offered")] = None
    expires: Annotated[Time | UnsetType | None, Meta(description="Not offered from then on; null or 0 is never")] = (
        UNSET
    )


class WireUser(Struct, tag="user", kw_only=True, omit_defaults=True):
    """`features` replaces a user's, and `patch` changes some. It needs one of them. Other fields are features."""

    user: Id
    features: WireFeatures | None = None
    patch: WirePatch | None = None


class WireMerge(Struct, tag="merge", kw_only=True):
    """The history of the guest in `from` joins the user's, and the guest is gone."""

    guest: Id = field(name="from")
    user: Id


class WireForget(Struct, tag="forget", kw_only=True):
    """Removes all that is stored about a user."""

    user: Id
