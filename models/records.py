"""What the engine takes and gives. Values here are already checked: `streams.wire` does that.

Ids are non-empty text without NUL. Times are epoch milliseconds.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from freshrecall.state.errors import FreshrecallError

MAX_ID_BYTES = 512
MAX_K = 1000
MAX_FEATURES = 256  # names in one record
MAX_VECTOR = 4096  # numbers in a supplied vector
ANY_SEQ = 2**62  # above that of every list
NO_TIME = -1  # in `Events.ts`: just after the newest event

# The bounds are checked when a record is read back from the journal.
Millis = Annotated[int, Meta(ge=NO_TIME, le=10**14)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Scalar = str | bool | int | Finite
Features = dict[str, Scalar | list[Scalar]]
Patch = dict[str, Scalar | list[Scalar] | None]  # None removes a feature, and those whose names go on from it by a dot
Relation = Literal["alike", "together"]


def feature_name(name: str) -> str:
    """`Release Year` and `release_year` name one feature, in records and in filters. camelCase stays as it is."""
    return name if name[:1].islower() and " " not in name else "_".join(name.lower().split())


class RequestError(FreshrecallError):
    """A request that cannot be answered as asked, such as one for a channel that is off."""


class Events(Struct, tag="events", omit_defaults=True):
    """A run of interactions, as parallel columns."""

    users: list[str]
    items: list[str]
    kinds: list[str]
    ts: list[Millis]
    ids: list[str]  # for retries; "" where the event has none
    contexts: list[Features | None] = []  # empty if no event has one
    values: list[Finite] = []  # how much: 1 where the event does not say, and empty if none does. Below 0 it retracts
    hurried: bool = False  # they were part of a backlog, so a grown model spends less training on them

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, part: slice) -> Events:
        return self._with_columns(column[part] for column in self._columns())

    def where(self, wanted: Sequence[bool]) -> Events:
        return self._with_columns(list(compress(column, wanted)) for column in self._columns())

    def each_context(self) -> list[Features | None]:
        return self.contexts or [None] * len(self)

    def is_even(self) -> bool:
        """Whether each column has a value for each event, or is one that may be empty."""
        *required, contexts, values = map(len, self._columns())
        return len({*required, contexts or len(self), values or len(self)}) == 1

    def each_value(self) -> list[float]:
        return self.values or [1.0] * len(self)

    def take(self, rows: Sequence[int]) -> Events:
        return self._with_columns([column[row] for row in rows] if column else [] for column in self._columns())

    @staticmethod
    def of_rows(rows: Iterable[Sequence[Any]]) -> Events:
        """From at least one row of user, item, kind, time, id and, if need be, context and value."""
        columns: list[Any] = list(map(list, zip(*rows, strict=True)))
        return Events(*columns)

    @staticmethod
    def joined(runs: Sequence[Events]) -> Events:
        """The runs must be all hurried, or none."""
        if len(runs) == 1:
            return runs[0]
        if any(run.contexts for run in runs):
            runs = [structs.replace(run, contexts=run.each_context()) for run in runs]
        if any(run.values for run in runs):
            runs = [structs.replace(run, values=run.each_value()) for run in runs]
        columns = zip(*map(Events._columns, runs), strict=True)
        return runs[0]._with_columns(list(chain.from_iterable(parts)) for parts in columns)

    def _columns(self) -> tuple[list[Any], ...]:
        return self.users, self.items, self.kinds, self.ts, self.ids, self.contexts, self.values

    def _with_columns(self, columns: Iterable[list[Any]]) -> Events:
        users, items, kinds, ts, ids, contexts, values = columns
        return Events(users, items, kinds, ts, ids, contexts, values, self.hurried)


class ItemRecord(Struct, tag="item", omit_defaults=True):
    """Changes the fields that are not None. `features` replaces the whole set, and `patch` then changes some."""

    item: str
    features: Features | None = None
    hidden: bool | None = None
    deleted: bool | None = None
    expires: Millis | None = None  # 0 means never
    patch: Patch | None = None


class UserRecord(Struct, tag="user", omit_defaults=True):
    """`features` replaces the user's, and `patch` then changes some."""

    user: str
    features: Features | None = None
    patch: Patch | None = None


class Merge(Struct, tag="merge"):
    """The guest's history joins the user's, and the guest is gone."""

    guest: str = field(name="from")
    user: str


class Forget(Struct, tag="forget"):
    """Removes all that is stored about the user."""

    user: str


Change = ItemRecord | UserRecord | Merge | Forget


class Request(Struct, tag="request", omit_defaults=True):
    """Asks for a list for `user`, or for an anonymous visitor. `history` and then `items` join what is stored."""

    id: str | None = None
    user: str | None = None
    items: list[str] | None = None  # a basket, oldest first. It is always left out of the list
    history: list[str] | None = None  # oldest first. The profile's rule for repeats applies
    ordered: bool = True  # if not, `items` is a set
    only_seen: bool = False  # whatever the rule for repeats
    context: Features | None = None
    k: int | None = None
    channels: list[str] | None = None
    exclude: list[str] | None = None
    filter: dict[str, Any] | None = None  # as `filter_language` reads it
    explain: bool = False
    relation: Relation | None = None  # of the list to the basket's last item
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
    explain: dict[str, list[float | None]] | None = None  # if it was asked for: by channel, each candidate's score


def record_count(record: Events | Change | Request) -> int:
    """Each event of a run counts as one."""
    return len(record) if isinstance(record, Events) else 1
