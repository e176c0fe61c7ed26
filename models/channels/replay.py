"""The replay buffer of an embedding model: examples wait in it for a batch, and older ones make the batch up.

A young model trains on an example 16 times. A grown one does so four times in steady traffic, and once in a
backlog. An older example is corrected by its item's frequency of today, so replay blurs no trend.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.config import Fraction
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.draws import uniform
from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.training.examples import HISTORY_SAMPLE, MAX_GRADIENT_WEIGHT, Examples
from freshrecall.models.training.frequency import ESTIMATE, ESTIMATOR_RATE, probability, record_sighting
from freshrecall.models.training.recency import DEPTH, within_session
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, record, zeros

BATCH, SHARED_NEGATIVES = 32, 16
_BUFFER_SIZE = 1 << 16
_REPLAY_STREAM, _BASKET_STREAM = 21, 22
_RECENCY = 3  # a replayed example's age is a uniform draw to this power
_SMOOTHING = 3  # times the mean share, added to both shares when an old example is corrected
_PREFETCH_AHEAD = 4
_YOUNG_PER_BATCH = 2  # new examples
_INFANCY = 1 / 8  # the share of `replay_examples` after which that number starts to grow
_TIES_MASK = (1 << DEPTH) - 2  # the first item has none before it

ReplayExamples = Annotated[
    int, Meta(ge=1, le=2**50, description="Until it has had this many examples, the model is young, and replays more")
]
NewPerBatch = Annotated[
    int,
    Meta(
        ge=1,
        le=BATCH,
        description="New examples in a batch of 32, once grown, in steady traffic",
    ),
]
BasketShare = Annotated[
    Fraction, Meta(description="How often an item of a basket is learned from the others in it too")
]

_BUFFERED = record(
    user="i4",
    item="i4",
    negative="i4",
    depth="i2",
    in_session="i2",
    weight="f4",
    idle="f4",
    share="f4",
    log_q="f4",
    negative_log_q="f4",
    catalogue="i4",
    step="i8",
    ties="i4",
    backfilled="?",
)
_CONFIG = record(replay_examples="i8", new_per_batch="i8", basket_share="f8")
_PROGRESS = record(
    stored="i8",
    waiting="i8",  # not yet trained on
    batches="i8",
    temperature_gradient="f8",
    live_step="i8",  # as of the newest example, as is the next
    catalogue="i8",
)


class ReplayBuffer(NamedTuple):
    examples: Array  # a ring, as are the next three
    recent: Array
    history: Array  # it and `context` have no columns for a model that does not read them
    context: Array
    progress: Array
    estimates: Array  # of frequency: its own, since the shared ones run ahead of it
    corrected: bool  # whether logits get the logQ correction
    config: Array

    def drop_items(self, dropped: Array) -> None:
        self.examples["weight"][dropped[self.examples["item"]]] = 0
        for items in (self.examples["item"], self.examples["negative"], self.recent, self.history):
            items[dropped[items]] = 0

    def drop_users(self, dropped: Array) -> None:
        theirs = np.flatnonzero(dropped[self.examples["user"]])
        self.examples[theirs] = self.recent[theirs] = self.history[theirs] = self.context[theirs] = 0


def replay_buffer(setup: ChannelSetup, whole_user: bool) -> ReplayBuffer:
    """With `whole_user` it also keeps each example's context and its sample of the history."""
    progress = setup.array("progress", zeros(1, _PROGRESS))

    def ring(part: str, dtype: np.typing.DTypeLike, *shape: int, kept: bool = True) -> Array:
        if not kept:
            return zeros((_BUFFER_SIZE, 0), dtype)
        array = zeros((_BUFFER_SIZE, *shape), dtype)
        return setup.array(f"replay.{part}", array, lambda: min(int(progress["stored"][0]), _BUFFER_SIZE))

    return ReplayBuffer(
        examples=ring("examples", _BUFFERED),
        recent=ring("recent", np.int32, DEPTH),
        history=ring("history", np.int32, HISTORY_SAMPLE, kept=whole_user),
        context=ring("context", np.uint16, CONTEXT_TOKENS, kept=whole_user),
        progress=progress,
        estimates=setup.item_array("frequency", ESTIMATE),
        corrected=setup.store.settings.logq,
        config=np.array([tuple(getattr(setup.config, name) for name in _CONFIG.names or ())], _CONFIG),
    )


@inlined
def count_example(buffer: ReplayBuffer, examples: Examples, n: int) -> None:
    """Counts its item's frequency. Call it for every example, stored or not."""
    example, progress = examples.rows[n], buffer.progress[0]
    prefetch(buffer.estimates, examples.rows[min(n + _PREFETCH_AHEAD, len(examples.rows) - 1)].item)
    progress.live_step, progress.catalogue = example.live_step, example.catalogue
    if not example.backfilled:
        record_sighting(buffer.estimates, example.item, example.live_step, ESTIMATOR_RATE)


@inlined
def share_today(buffer: ReplayBuffer, item: int) -> float:
    """The item's share of live events. One that has had under two counts as average."""
    progress = buffer.progress[0]
    return probability(buffer.estimates, item, progress.live_step, ESTIMATOR_RATE, 1 / max(progress.catalogue, 1))


@inlined
def _log_q(buffer: ReplayBuffer, share: float, catalogue: int) -> float:
    """The log of how often an item is among a batch's negatives."""
    return float(np.log(BATCH * share + SHARED_NEGATIVES / catalogue)) if buffer.corrected else 0.0


@inlined
def _store_recent(buffer: ReplayBuffer, examples: Examples, n: int, at: int) -> None:
    """A request comes between visits, or with a basket. So an example shows earlier visits, or also its own."""
    example, row, recent, mates = examples.rows[n], buffer.examples[at], buffer.recent[at], 0
    if example.mates and (not example.depth or uniform(example.step, _BASKET_STREAM) < buffer.config[0].basket_share):
        while mates < DEPTH and examples.basket[n, mates]:
            recent[mates] = examples.basket[n, mates]
            mates += 1
    for back in range(DEPTH - mates):
        recent[mates + back] = examples.recent[n, back]
    earlier, ages = min(example.depth, DEPTH - mates), examples.ages[n]
    row.depth, row.idle = mates + earlier, 0 if mates else ages[0]
    row.in_session = mates + within_session(ages, earlier, row.idle)
    row.ties = (example.ties << mates | (1 << mates) - 1) & _TIES_MASK


@kernel
def store_example(buffer: ReplayBuffer, examples: Examples, n: int) -> bool:
    """Tells whether a batch is due."""
    progress, config, example = buffer.progress[0], buffer.config[0], examples.rows[n]
    at = progress.stored % _BUFFER_SIZE
    progress.stored, progress.waiting, row = progress.stored + 1, progress.waiting + 1, buffer.examples[at]
    row.user, row.item, row.step, row.catalogue = example.user, example.item, example.step, example.catalogue
    row.weight, row.backfilled = min(example.weight, MAX_GRADIENT_WEIGHT), example.backfilled
    row.share, row.log_q = example.share, _log_q(buffer, example.share, row.catalogue)
    row.negative = example.uniform_negative
    row.negative_log_q = _log_q(buffer, example.uniform_negative_share, row.catalogue)
    _store_recent(buffer, examples, n, at)
    for k in range(buffer.history.shape[1]):
        buffer.history[at, k] = examples.history[n, k]
    for k in range(buffer.context.shape[1]):
        buffer.context[at, k] = examples.context[n, k]
    grown = BATCH if example.hurried else config.new_per_batch
    age = (progress.stored / config.replay_examples - _INFANCY) / (1 - _INFANCY)
    new = int(grown * min(age, 1.0))
    return bool(progress.waiting >= max(new, min(_YOUNG_PER_BATCH, config.new_per_batch)))


@kernel
def draw_batch(buffer: ReplayBuffer, rows: Array, columns: Array, log_q: Array) -> None:
    """Chooses the waiting examples, then older ones, most of them recent. The columns are their items and negatives."""
    progress = buffer.progress[0]
    for n in range(BATCH):
        age = uniform(progress.stored * BATCH + n, _REPLAY_STREAM) ** _RECENCY
        back = n if n < progress.waiting else int(min(progress.stored, _BUFFER_SIZE) * age)
        rows[n] = (progress.stored - 1 - back) % _BUFFER_SIZE
    for n in range(BATCH):
        row = buffer.examples[rows[n]]
        columns[n], log_q[n] = row.item, row.log_q
        if n >= progress.waiting and row.item and buffer.corrected:
            smoothing = _SMOOTHING / row.catalogue
            log_q[n] += np.log((share_today(buffer, row.item) + smoothing) / (row.share + smoothing))
        if n < SHARED_NEGATIVES:
            columns[BATCH + n], log_q[BATCH + n] = row.negative, row.negative_log_q
