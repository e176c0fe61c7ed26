"""The report on one file: what was read, and what was refused and why."""

from __future__ import annotations

from collections import Counter

from msgspec import Struct, field

from freshrecall.models.records import Events, Forget, ItemRecord, Request, UserRecord, record_count
from freshrecall.streams.files.tables import Batch
from freshrecall.streams.wire.decoder import Reject

NOUNS = {Events: "event", ItemRecord: "item", UserRecord: "user", Forget: "forget record", Request: "request"}
EXAMPLES_PER_CAUSE = 3


class Summary(Struct):
    name: str
    unit: str  # what a reject's position counts: "line", "row" or "record"
    columns: str  # how they were understood
    counts: Counter[str] = field(default_factory=Counter)  # by NOUNS
    causes: Counter[str] = field(default_factory=Counter)
    examples: list[Reject] = field(default_factory=list)

    def count(self, batch: Batch) -> None:
        for record in batch.records:
            self.counts[NOUNS[type(record)]] += record_count(record)
        for reject in batch.rejects:
            self.causes[reject.cause] += 1
            if self.causes[reject.cause] <= EXAMPLES_PER_CAUSE:
                self.examples.append(reject)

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
