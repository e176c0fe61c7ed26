"""Follows the user features that a figure is split by, and sorts visits into groups by their values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from freshrecall.models.order import ordered
from freshrecall.models.records import Change, Features, Forget, Merge, Scalar, UserRecord
from freshrecall.models.store.descriptions import patched

Value = Scalar | list[Scalar] | None
MAX_GROUPS = 12  # with more values, numbers and dates go into ranges, and the rarest of any others into one group
RANGES = 4
MISSING, OTHERS = "(not set)", "(all others)"


class UserFeatures:
    """Each user's present values of the named features. Unlike an engine, it evicts nobody."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._of_user: dict[str, Features] = {}

    def change(self, record: Change) -> None:
        if not self._names:
            return
        if isinstance(record, UserRecord):
            features = self.of(record.user) if record.features is None else record.features
            features = patched(features, record.patch or {})
            self._of_user[record.user] = {name: features[name] for name in self._names if name in features}
        elif isinstance(record, Merge):
            self._of_user[record.user] = self._of_user.pop(record.guest, {}) | self.of(record.user)
        elif isinstance(record, Forget):
            self._of_user.pop(record.user, None)

    def of(self, user: str) -> Features:
        """The result is never changed afterwards."""
        return self._of_user.get(user, {})


def as_label(value: Scalar | list[Scalar]) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode().removesuffix(".0")


def groups_of(values: Sequence[Value]) -> dict[str, list[int]]:
    """From each visit's value, each group's visits. A visit with a list is in the group of each of its values."""
    groups: dict[str, list[int]] = defaultdict(list)
    missing = []
    for visit, value in enumerate(values):
        if value is None or value == []:
            missing.append(visit)
            continue
        for label in dict.fromkeys(map(as_label, value if isinstance(value, list) else [value])):
            groups[label].append(visit)
    places = {label: place.value for label in groups if (place := ordered(label))}
    if len(places) == len(groups):
        labels = sorted(groups, key=places.__getitem__)
        parts = _ranges(labels, groups) if len(labels) > MAX_GROUPS else {label: [label] for label in labels}
    else:
        labels = sorted(groups, key=lambda label: (-len(groups[label]), label))
        apart = len(labels) if len(labels) <= MAX_GROUPS else MAX_GROUPS - 1
        parts = {label: [label] for label in labels[:apart]}
        parts[OTHERS] = parts.get(OTHERS, []) + labels[apart:]
    joined = {name: sorted({visit for label in part for visit in groups[label]}) for name, part in parts.items()}
    joined[MISSING] = joined.get(MISSING, []) + missing
    return {name: visits for name, visits in joined.items() if visits}


def _ranges(labels: list[str], groups: dict[str, list[int]]) -> dict[str, list[str]]:
    """Cuts labels that are in order into runs with about as many visits each."""
    sizes = np.array([len(groups[label]) for label in labels])
    middles = np.cumsum(sizes) - sizes / 2
    parts = defaultdict(list)
    for label, quantile in zip(labels, (RANGES * middles // sizes.sum()).tolist(), strict=True):
        parts[quantile].append(label)
    return {" to ".join(dict.fromkeys([part[0], part[-1]])): part for part in parts.values()}
