"""Holds queries to their profile's filter and their own, and finds the pushed lists that an edit has outdated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from freshrecall.models.filter_language import (
    OPERATORS,
    Condition,
    Reference,
    Test,
    parse_filter,
    tests_in,
    unknown_operator,
)
from freshrecall.models.filters.index import FilterIndex
from freshrecall.models.filters.matching import Matcher, Resolved, resolved
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.pool.eligibility import Eligibility
from freshrecall.models.records import ANY_SEQ, Scalar
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.edits import EditLog
from freshrecall.models.store.facets import facet_name, name_bit
from freshrecall.models.store.features import members
from freshrecall.models.store.shared import Store
from freshrecall.state.tables.bitmaps import count_bits, flags_of, new_bitmap, words_for


class Subject(NamedTuple):
    """What a filter's references are to. Rows are 0 where there is none."""

    name: str | None
    user: int
    seed: int
    now: int


class EditMark(NamedTuple):
    """How far the catalogue's edits have been followed."""

    log: EditLog
    edits: int


def request_filter(given: Mapping[str, Any] | None, edits: EditLog) -> list[Condition]:
    """Also refuses a mistake that only the catalogue shows, as `{"price": {"min": 5}}` where prices are plain."""
    conditions = [parse_filter(given)] if given else []
    for test in (test for condition in conditions for test in tests_in(condition) if "." in test.name):
        outer, _, inner = test.name.rpartition(".")
        if edits.may_be_held(facet_name(outer)) and not edits.may_be_held(facet_name(test.name)):
            raise unknown_operator(inner, OPERATORS, f"for `{outer:.40}`, and no item has such an inner feature")
    return conditions


class Filtering:
    """One workspace's. It keeps the last bitmap, which a profile's filter often needs again."""

    def __init__(
        self, store: Store, catalogue: Catalogue, index: FilterIndex, eligibility: Eligibility, pool: Pool
    ) -> None:
        self.standing: list[Condition] = []  # the profile's filter, if it has one
        self.batch: Sequence[str] = ()  # the users whose lists are being made
        self._query = pool.query
        self._store, self._catalogue, self._matcher = store, catalogue, Matcher(index)
        self._bitmap, self._rules = eligibility.passes_filter, eligibility.rules[0]
        self._last: tuple[Resolved, int, int] | None = None

    def apply_in_batch(self, at: int) -> None:
        self.apply(self.batch[at])

    def apply(self, name: str | None, own: Sequence[Condition] = ()) -> None:
        """Holds the current query to its profile's filter and its own. `name` is the user's id."""
        if not (conditions := [*self.standing, *own]):
            return
        subject = Subject(name, *(self._query[field].item() for field in ("user", "newest", "now")))
        look_up, used = partial(self._look_up, subject), self._store.items.used()
        whole: Resolved = ("$and", [resolved(condition, look_up, subject.now) for condition in conditions])
        if (wanted := (whole, self._catalogue.edits.count, used)) != self._last:
            self._matcher.match(whole, bitmap := self._bitmap[: words_for(used)])
            self._last, self._rules["passing"], self._rules["rows"] = wanted, count_bits(bitmap), used
        self._rules["filtered"] = True

    def _look_up(self, subject: Subject, reference: Reference) -> list[Scalar]:
        of_user = reference.source == "$user"
        if reference.name == "id":
            name = subject.name if of_user else self._store.item_names[subject.seed]
            return [name] if name else []
        described = self._catalogue.users.get(subject.user) if of_user else self._catalogue.items.get(subject.seed)
        return members(described.features.get(reference.name, []))


def outdating(
    store: Store, edits: EditLog, index: FilterIndex, rule: Mapping[str, Any], since: EditMark | None, now: int
) -> dict[str, int]:
    """Items that may no longer pass a profile's filter, each with the `seq` below which a list of it is outdated.

    They are those that fail for everybody, and those in which a feature has changed that a reference is compared with.
    """
    condition, used = parse_filter(rule), store.items.used()
    tests = list(tests_in(condition))

    def edited(tests: list[Test]) -> Any:
        names = sum({name_bit(facet_name(test.name)) for test in tests})
        rows = edits.since(since.edits, names) if since and since.log is edits else None
        return np.arange(used if names else 0) if rows is None else rows

    found, rows = dict[str, int](), edited([test for test in tests if test.is_personal])
    found.update(zip(store.item_names[rows].tolist(), store.tables.items["edited"][rows].tolist(), strict=True))
    if len(rows := edited(tests)):
        Matcher(index).match(resolved(condition, None, now), bitmap := new_bitmap(used))
        found |= dict.fromkeys(store.item_names[rows[~flags_of(bitmap, used)[rows]]].tolist(), ANY_SEQ)
    return {item: seq for item, seq in found.items() if item and seq}
