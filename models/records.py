"""What the engine takes and gives. Values here are already checked: `streams.wire` does that.

Ids are non-empty text without NUL. Times are epoch milliseconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from msgspec import Struct, structs

from freshrecall.state.errors import FreshrecallError

MAX_ID_BYTES = 512
MAX_K = 1000
MAX_FEATURES = 256  # names in one record
MAX_VECTOR = 4096  # numbers in a supplied vector
NO_TIME = -1  # in `Events.ts`: just after the newest event

Scalar = str | bool | int | float
Features = dict[str, Scalar | list[Scalar]]


class RequestError(FreshrecallError):
    """A request that cannot be answered as asked, such as one for a channel that is off."""


class Events(Struct, tag="events"):
    """A run of interactions, as parallel columns."""

    users: list[str]
    items: list[str]
    kinds: list[str]
    ts: list[int]
    ids: list[str]  # for retries; "" where the event has none

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, part: slice) -> Events:
        return Events(self.users[part], self.items[part], self.kinds[part], self.ts[part], self.ids[part])

    def where(self, wanted: Sequence[bool]) -> Events:
        return Events(*(list(compress(column, wanted)) for column in structs.astuple(self)))


class ItemRecord(Struct, tag="item", omit_defaults=True):
    """Changes the fields that are not None. `features` replaces the whole set."""

    item: str
    features: Features | None = None
    hidden: bool | None = None
    deleted: bool | None = None
    expires: int | None = None  # 0 means never


class UserRecord(Struct, tag="user"):
    """Replaces the user's features."""

    user: str
    features: Features


class Forget(Struct, tag="forget"):
    """Removes all that is stored about the user."""

    user: str


Change = ItemRecord | UserRecord | Forget


class Request(Struct, tag="request", omit_defaults=True):
    """Asks for a list for `user`, or for an anonymous basket of `items`, oldest first."""

    id: str | None = None
    user: str | None = None
    items: list[str] | None = None
    k: int | None = None
    channels: list[str] | None = None
    exclude: list[str] | None = None
    filter: Features | None = None  # every name must match; a list on either side matches on any member
    ts: int | None = None
    profile: str | None = None  # the caller looks this up and passes the `Profile`


class CandidateList(Struct, omit_defaults=True, kw_only=True, gc=False):
    """Candidates, best first, in parallel arrays. Of two lists for a user, the higher `seq` is newer."""

    user: str | None
    request: str | None = None
    seq: int
    ts: int
    items: list[str]
    scores: list[float]
    sources: list[tuple[str, ...]]
    because: list[str | None]


def record_count(record: Events | Change | Request) -> int:
    """Each event of a run counts as one."""
    return len(record) if isinstance(record, Events) else 1
