"""Trains the blend on sampled visits, and measures live recall on the same ones.

Just before a sampled visit is learned, its user's pool is made and kept, with their own items in it. Once the visit's
items are known, they are the targets. A softmax over the whole pool is also right for any part of it, so one model
serves profiles with repeats and without.

Sampling a visit costs as much as a list. So every visit is sampled while the blend is young, and fewer later: few
indeed in a backlog. First visits are counted apart, so that each ranker gets its own.
"""

from __future__ import annotations

import numpy as np

from freshrecall.models.blend.groups import KEPT_CANDIDATES, GroupTrainer, KeptPool
from freshrecall.models.blend.scorer import Blend
from freshrecall.models.channel_names import BLEND, REPEAT
from freshrecall.models.nn.linalg import copy_floats
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import Store
from freshrecall.models.training.observe import MAX_TARGETS, VISIT, SampledVisit
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros

TRIAL_K = 20  # a trial is one sampled visit's recall at this rank
YOUTH = 80_000  # positive events. The gap between sampled visits is the cube of the age, counted in these
STEADY_GAP, HURRIED_GAP = 16, 1024  # the most, in positive events
_TRIALS_KEPT = 4096
_GROUPS_KEPT, _FIRST_GROUPS_KEPT = 8192, 2048

_PROGRESS = record(
    size="i8",  # of the kept pool
    unseen="i8",  # its slots before the user's own items
    first="?",  # it is of a user with no history
    trials="i8",
    young_since="i8",  # the store's step at which the inputs last changed
)


@inlined
def _score_trial(kept: KeptPool, unseen: int, found: Array, targets: int, recalls: Array) -> None:
    recalls[:] = 0
    for slot in found:
        for channel in range(len(recalls) if slot < unseen else 0):
            scores, rank = kept.scores[channel], 0
            for other in range(unseen):
                rank += scores[other] >= scores[slot]
            recalls[channel] += (rank <= TRIAL_K) / targets


@pinned
@kernel
def _find_targets(kept: KeptPool, progress: Array, visit: SampledVisit, found: Array, trials: Array) -> int:
    """Lists the slots of the targets that are in the pool, and returns how many.

    A returning user's whole visit, if it has new items, is also a trial.
    """
    meta, sampled, count = progress[0], visit.meta[0], 0
    for slot in range(meta.size):
        found[count] = slot
        for item in visit.targets[: sampled.targets]:
            count += kept.items[slot] == item
    if sampled.new_targets and sampled.starts and not meta.first:
        _score_trial(kept, meta.unseen, found[:count], sampled.new_targets, trials[meta.trials % len(trials)])
        meta.trials += 1
    return count


@pinned
@kernel
def _keep_pool(
    kept: KeptPool,
    progress: Array,
    visit: SampledVisit,
    clock: Array,
    pool: Pool,
    inputs: Array,
    scores: Array,
    most_gap: int,
) -> None:
    query, meta, sampled = pool.query[0], progress[0], visit.meta[0]
    meta.size = size = min(query.size, KEPT_CANDIDATES)
    meta.unseen, meta.first = min(query.unseen, size), not query.depth
    for slot in range(size):
        kept.items[slot] = pool.items[slot]
    copy_floats(kept.inputs, inputs, size * inputs.shape[1])
    for channel in range(len(scores)):
        copy_floats(kept.scores[channel], scores[channel], size)
        kept.scores[channel, size : size + LANES] = 0  # what was copied past the end came from earlier queries
    sampled.user, sampled.ms, sampled.targets, sampled.new_targets = query.user, query.now, 0, 0
    sampled.starts = 0 if query.in_basket else sampled.starts + 1
    age = (clock[0].steps - meta.young_since) / YOUTH
    sampled.due[int(not query.length)] = clock[0].steps + int(min(age**3, most_gap))


class BlendTrainer:
    def __init__(self, shared: Store, blend: Blend, channels: list[str]) -> None:
        inventory, self._clock, self._scored = shared.inventory, shared.tables.clock, [*channels, BLEND]
        self._progress = progress = inventory.add("blend.progress", 1, _PROGRESS)
        if blend.returning.inputs_changed:
            progress["young_since"] = shared.clock["steps"]
        self._kept = KeptPool(
            items=inventory.add("blend.pool.items", KEPT_CANDIDATES, np.int32),
            inputs=inventory.add("blend.pool.inputs", (KEPT_CANDIDATES, blend.columns.width)),
            scores=inventory.add("blend.pool.scores", (len(self._scored), KEPT_CANDIDATES)),
        )
        self.visit = SampledVisit(
            inventory.add("blend.visit", 1, VISIT), inventory.add("blend.targets", MAX_TARGETS, np.int32)
        )
        self.returning = GroupTrainer(shared, blend.returning, _GROUPS_KEPT)
        self.first = GroupTrainer(shared, blend.first, _FIRST_GROUPS_KEPT)
        self._found, self._size, self._is_first = zeros(MAX_TARGETS + 1, np.int32), progress["size"], progress["first"]
        self._trials, self._trials_taken = zeros((_TRIALS_KEPT, len(self._scored))), int(progress["trials"][0])

    def learn_visit(self) -> None:
        """Scores each channel on the visit that was sampled last, and trains on it."""
        if found := _find_targets(self._kept, self._progress, self.visit, self._found, self._trials):
            trainer = self.first if self._is_first.item() else self.returning
            trainer.learn(self._kept, self._size.item(), self._found[:found])

    def sample_visit(self, pool: Pool, inputs: Array, scores: Array, hurried: bool) -> None:
        """Keeps the pool of a visit that is about to begin, and sets when the next is due."""
        gap = HURRIED_GAP if hurried else STEADY_GAP
        _keep_pool(self._kept, self._progress, self.visit, self._clock, pool, inputs, scores, gap)

    def take_trials(self) -> list[dict[str, float]]:
        count = int(self._progress["trials"][0])
        rows = np.arange(max(self._trials_taken, count - _TRIALS_KEPT), count) % _TRIALS_KEPT
        self._trials_taken = count
        columns = [n for n, name in enumerate(self._scored) if name != REPEAT]  # it never finds a new item
        names = [self._scored[n] for n in columns]
        return [dict(zip(names, trial, strict=True)) for trial in self._trials[rows][:, columns].tolist()]

    def drop_items(self, dropped: Array) -> None:
        self._abandon_visit()

    def drop_users(self, dropped: Array) -> None:
        if dropped[self.visit.meta["user"][0]]:
            self._abandon_visit()

    def _abandon_visit(self) -> None:
        for array in (*self.visit, *self._kept):
            array[...] = 0
