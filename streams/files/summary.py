"""The report on one file: what was read, and what was refused and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

from freshrecall.models.kinds import NOT_POSITIVE, how_taken, meaning_of
from freshrecall.models.records import Events, Forget, ItemRecord, Merge, Request, UserRecord, record_count
from freshrecall.streams.files.tables import Batch
from freshrecall.streams.wire.checked import Reject

NOUNS = {
    Events: "event",
    ItemRecord: "item",
    UserRecord: "user",
    Merge: "merge record",
    Forget: "forget record",
    Request: "request",
}
EXAMPLES_PER_CAUSE = 3
COUNTED_KINDS = 1000  # a wrong column may hold a kind for every row
SHOWN_KINDS, SHOWN_KIND_LENGTH = 30, 40


class Summary(Struct):
    name: str
    unit: str  # what a reject's position counts: "line", "row" or "record"
    columns: str  # how they were understood
    counts: Counter[str] = field(default_factory=Counter)  # by NOUNS
    causes: Counter[str] = field(default_factory=Counter)
    examples: list[Reject] = field(default_factory=list)
    kinds: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by kind, and whether the value is below 0
    notes: list[str] = field(default_factory=list)  # what was assumed

    def count(self, batch: Batch) -> None:
        for record in batch.records:
            self.counts[NOUNS[type(record)]] += record_count(record)
            if isinstance(record, Events):
                self._count_kinds(record)
        for reject in batch.rejects:
            self.causes[reject.cause] += 1
            if self.causes[reject.cause] <= EXAMPLES_PER_CAUSE:
                self.examples.append(reject)

    def _count_kinds(self, events: Events) -> None:
        if events.values:
            met = Counter(zip(events.kinds, (value < 0 for value in events.values), strict=True))
        else:
            met = Counter({(kind, False): count for kind, count in Counter(events.kinds).items()})
        for kind, count in met.items():
            if kind in self.kinds or len(self.kinds) < COUNTED_KINDS:
                self.kinds[kind] += count

    def readings(self, weights: Mapping[str, float]) -> list[str]:
        """The kinds met and how the engine takes each, and all else that was assumed."""
        lines, shown = [], self.kinds.most_common(SHOWN_KINDS)
        for (kind, negative), count in shown:
            taken = how_taken(kind, weights)
            if negative and meaning_of(kind, weights) not in NOT_POSITIVE:
                taken = 'retract (--value-column "" leaves values unread)'
            lines.append(f"{count:,} {kind[:SHOWN_KIND_LENGTH]}{' with a value below 0' * negative}: {taken}")
        if others := self.counts["event"] - sum(count for _, count in shown):
            lines.append(f"{others:,} of other kinds")
        return [f"  {line}" for line in (*lines, *self.notes)]

    def headline(self) -> str:
        counts = ", ".join(_counted(count, noun) for noun, count in self.counts.items()) or "nothing"
        return f"{self.name}: {counts}" + (f" ({self.columns})" if self.columns else "")

    def refusals(self) -> list[str]:
        if not self.causes:
            return []
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.causes.most_common())
        return [
            f"{self.name}: {_counted(self.causes.total(), 'bad row')} ({causes})",
            *(f"  {self.unit} {reject.position}: {reject.detail}" for reject in self.examples),
        ]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
