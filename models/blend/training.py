"""Trains the blend on sampled visits, and measures live recall on the same ones.

Just before a sampled visit is learned, its user's pool is made and kept. Once the visit's new items are known, they
are the targets. Each one that was in the pool makes a group with some negatives from the same pool. Groups go into a
replay buffer, and the blend takes one softmax step on new and replayed groups.

Sampling a visit costs as much as a list. So every visit is sampled while the blend is young, and few later.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.blend.scaling import Scaling, standardise, track_moments
from freshrecall.models.blend.scorer import Blend
from freshrecall.models.channel_names import BLEND
from freshrecall.models.nn.draws import below, uniform
from freshrecall.models.nn.linalg import TINY, copy_floats, softmax
from freshrecall.models.nn.network import (
    Activations,
    Scorer,
    activations,
    scorer_backward,
    scorer_forward,
    scorer_step,
)
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import Store
from freshrecall.models.training.observe import MAX_TARGETS, VISIT, SampledVisit
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, load, store
from freshrecall.state.tables.arrays import Array, record, zeros

TRIAL_K = 20  # a trial is one sampled visit's recall at this rank
YOUTH = 80_000  # positive events. The gap between sampled visits is the cube of the age, counted in these
MAX_GAP = 1024  # positive events
_TRIALS_KEPT = 4096
_KEPT_CANDIDATES = 1024
_GROUP = 32  # a target and its negatives
_GROUPS, _MAX_NEW_GROUPS = 8, 2  # in a step
_BUFFER_SIZE = 4096  # groups
_MIN_SAMPLING_WEIGHT = 0.02  # added to the square root of a candidate's probability, so that the tail is drawn too
_NO_NEGATIVE = -30.0  # the log weight of a place in a group that holds none
_LEARNING_RATE, _RATE_HALF_STEPS, _RATE_FINAL_STEPS = 0.004, 3000, 100_000  # the rate falls as 1 / sqrt, then stays
_WEIGHT_DECAY = 0.02
_AVERAGING_STEPS, _MIN_AVERAGING_RATE = 10, 0.005  # how fast the served weights follow, at first and in the end
_MIN_MOMENT_RATE = 1e-3
_STEPS_AFTER_CHANGE = 100  # a blend with new inputs counts these as taken, so that its first steps keep what it knew
_NEGATIVE_STREAM, _REPLAY_STREAM, _TARGET_STREAM = 11, 12, 13

_PROGRESS = record(
    size="i8",  # of the kept pool
    trials="i8",
    groups="i8",  # ever made
    steps="i8",
    young_since="i8",  # the store's step at which the inputs last changed
)


class KeptPool(NamedTuple):
    """The pool of the sampled visit."""

    items: Array
    inputs: Array
    scores: Array  # a row for each channel, then the blend's


class GroupBuffer(NamedTuple):
    inputs: Array  # by group and place; the target comes first
    log_weights: Array  # how many candidates of its pool a negative stands for
    progress: Array


class GroupBatch(NamedTuple):
    """The learning thread's scratch."""

    layers: Activations
    log_weights: Array
    probabilities: Array  # of one group
    targets: Array  # slots in the kept pool
    sampling_weights: Array  # by slot; 0 for a target


@inlined
def _find_targets(kept: KeptPool, size: int, targets: Array, batch: GroupBatch) -> int:
    """Lists the targets that are in the pool, and weighs the rest for drawing. Returns how many were found."""
    found = 0
    for slot in range(size):
        batch.sampling_weights[slot] = np.sqrt(kept.scores[-1, slot]) + _MIN_SAMPLING_WEIGHT
        for item in targets:
            if kept.items[slot] == item and batch.sampling_weights[slot]:
                batch.targets[found], batch.sampling_weights[slot] = slot, 0
                found += 1
    return found


@inlined
def _score_trial(kept: KeptPool, size: int, found: Array, targets: int, recalls: Array) -> None:
    recalls[:] = 0
    for slot in found:
        for channel in range(len(recalls)):
            scores, rank = kept.scores[channel], 0
            for other in range(size):
                rank += scores[other] >= scores[slot]
            recalls[channel] += (rank <= TRIAL_K) / targets


@kernel
def _add_group(buffer: GroupBuffer, kept: KeptPool, weights: Array, target: int) -> None:
    """Draws the negatives by systematic sampling, in which one that weighs more than the stride comes up again."""
    progress, width, mass = buffer.progress[0], kept.inputs.shape[1], 0.0
    group, log_weights = (
        buffer.inputs[progress.groups % _BUFFER_SIZE],
        buffer.log_weights[progress.groups % _BUFFER_SIZE],
    )
    progress.groups += 1
    copy_floats(group[0], kept.inputs[target], width)
    for slot in range(progress.size):
        mass += weights[slot]
    stride = mass / (_GROUP - 1)
    pointer, reached, slot = stride * uniform(progress.groups, _NEGATIVE_STREAM), 0.0, -1
    for n in range(1, _GROUP):
        while reached <= pointer and slot < progress.size - 1:
            slot += 1
            reached += weights[slot]
        pointer += stride
        log_weights[n] = np.log(f32(stride / weights[slot])) if weights[slot] else _NO_NEGATIVE
        copy_floats(group[n], kept.inputs[slot], width)


@inlined
def _fill_batch(scaling: Scaling, buffer: GroupBuffer, batch: GroupBatch, new: int) -> None:
    progress = buffer.progress[0]
    held = min(progress.groups, _BUFFER_SIZE)
    for n in range(_GROUPS):
        at = (progress.groups - 1 - n) % held if n < new else below(held, progress.steps * _GROUPS + n, _REPLAY_STREAM)
        standardise(scaling, buffer.inputs[at], _GROUP, batch.layers.x[n * _GROUP :])
        copy_floats(batch.log_weights[n], buffer.log_weights[at], _GROUP)


@kernel
def groups_loss(trained: Scorer, batch: GroupBatch) -> float:
    """The softmax loss of the batch's groups. Leaves the gradients in the scorer."""
    scorer_forward(trained, batch.layers, _GROUPS * _GROUP)
    loss = 0.0
    for group in range(_GROUPS):
        out = batch.layers.out[group * _GROUP :]
        for n in range(_GROUP):
            batch.probabilities[n] = out[n, 0] + batch.log_weights[group, n]
        softmax(batch.probabilities, _GROUP)
        loss -= np.log(batch.probabilities[0])
        for n in range(_GROUP):
            out[n, 0] = batch.probabilities[n] - (n == 0)
    scorer_backward(trained, batch.layers, _GROUPS * _GROUP)
    return loss


@inlined
def _decay_and_average(values: Array, average: Array, keep: float, rate: float) -> None:
    for at in range(0, average.size, LANES):
        store(values, at, load(values, at) * keep + TINY)
        store(average, at, load(average, at) + (load(values, at) - load(average, at)) * rate)


@inlined
def _descend(trained: Scorer, served: Scorer, step: int) -> None:
    learning_rate = _LEARNING_RATE / np.sqrt(1 + min(step, _RATE_FINAL_STEPS) / _RATE_HALF_STEPS)
    averaging_rate = max(_MIN_AVERAGING_RATE, _AVERAGING_STEPS / (step + _AVERAGING_STEPS))
    scorer_step(trained, learning_rate, step)
    _decay_and_average(trained.net.parameters, served.net.parameters, 1 - _WEIGHT_DECAY * learning_rate, averaging_rate)
    _decay_and_average(trained.linear, served.linear, 1.0, averaging_rate)


@pinned
@kernel
def _learn_visit(
    trained: Scorer,
    served: Scorer,
    scaling: Scaling,
    buffer: GroupBuffer,
    batch: GroupBatch,
    kept: KeptPool,
    visit: SampledVisit,
    trials: Array,
) -> None:
    progress, targets = buffer.progress[0], visit.targets[: visit.meta[0].targets]
    if not len(targets):
        return
    found = _find_targets(kept, progress.size, targets, batch)
    _score_trial(kept, progress.size, batch.targets[:found], len(targets), trials[progress.trials % len(trials)])
    progress.trials += 1
    if 0 < found < progress.size:
        track_moments(scaling, kept.inputs, progress.size, max(1 / (progress.steps + 1), _MIN_MOMENT_RATE))
        new, first = min(found, _MAX_NEW_GROUPS), below(found, progress.trials, _TARGET_STREAM)
        for n in range(new):
            _add_group(buffer, kept, batch.sampling_weights, batch.targets[(first + n) % found])
        progress.steps += 1
        _fill_batch(scaling, buffer, batch, new)
        groups_loss(trained, batch)
        _descend(trained, served, progress.steps)


@pinned
@kernel
def _keep_pool(
    kept: KeptPool, progress: Array, visit: SampledVisit, clock: Array, pool: Pool, inputs: Array, scores: Array
) -> None:
    query, sampled = pool.query[0], visit.meta[0]
    progress[0].size = size = min(query.size, _KEPT_CANDIDATES)
    for slot in range(size):
        kept.items[slot] = pool.items[slot]
    copy_floats(kept.inputs, inputs, size * inputs.shape[1])
    for channel in range(len(scores)):
        copy_floats(kept.scores[channel], scores[channel], size)
        kept.scores[channel, size : size + LANES] = 0  # what was copied past the end came from earlier queries
    sampled.user, sampled.ms, sampled.targets = query.user, query.now, 0
    age = (clock[0].steps - progress[0].young_since) / YOUTH
    sampled.due = clock[0].steps + int(min(age**3, MAX_GAP))


class BlendTrainer:
    def __init__(self, shared: Store, blend: Blend, channels: list[str]) -> None:
        inventory, width = shared.inventory, blend.columns.width
        self._blend, self._clock, self._scored = blend, shared.tables.clock, [*channels, BLEND]
        self._progress = progress = inventory.add("blend.progress", 1, _PROGRESS)
        if blend.inputs_changed:
            progress["young_since"] = shared.clock["steps"]
            progress["steps"] = min(shared.clock["steps"], _STEPS_AFTER_CHANGE)

        def groups() -> int:
            return min(int(progress["groups"][0]), _BUFFER_SIZE)

        self._buffer = GroupBuffer(
            inputs=inventory.adopt("blend.replay.inputs", zeros((_BUFFER_SIZE, _GROUP, width)), groups),
            log_weights=inventory.adopt("blend.replay.log_weights", zeros((_BUFFER_SIZE, _GROUP)), groups),
            progress=progress,
        )
        self._kept = KeptPool(
            items=inventory.add("blend.pool.items", _KEPT_CANDIDATES, np.int32),
            inputs=inventory.add("blend.pool.inputs", (_KEPT_CANDIDATES, width)),
            scores=inventory.add("blend.pool.scores", (len(self._scored), _KEPT_CANDIDATES)),
        )
        self.visit = SampledVisit(
            inventory.add("blend.visit", 1, VISIT), inventory.add("blend.targets", MAX_TARGETS, np.int32)
        )
        self.batch = GroupBatch(
            layers=activations(blend.trained.net, _GROUPS * _GROUP),
            log_weights=zeros((_GROUPS, _GROUP)),
            probabilities=zeros(_GROUP + LANES),
            targets=zeros(_KEPT_CANDIDATES, np.int32),
            sampling_weights=zeros(_KEPT_CANDIDATES),
        )
        self._trials, self._trials_taken = zeros((_TRIALS_KEPT, len(self._scored))), int(progress["trials"][0])

    def learn_visit(self) -> None:
        """Scores each channel on the visit that was sampled last, and trains on it."""
        blend = self._blend
        _learn_visit(
            blend.trained, blend.served, blend.scaling, self._buffer, self.batch, self._kept, self.visit, self._trials
        )

    def sample_visit(self, pool: Pool, inputs: Array, scores: Array) -> None:
        """Keeps the pool of a visit that is about to begin, and sets when the next is due."""
        _keep_pool(self._kept, self._progress, self.visit, self._clock, pool, inputs, scores)

    def take_trials(self) -> list[dict[str, float]]:
        count = int(self._progress["trials"][0])
        rows = np.arange(max(self._trials_taken, count - _TRIALS_KEPT), count) % _TRIALS_KEPT
        self._trials_taken = count
        return [dict(zip(self._scored, trial, strict=True)) for trial in self._trials[rows].tolist()]

    def drop_items(self, dropped: Array) -> None:
        self._abandon_visit()

    def drop_users(self, dropped: Array) -> None:
        if dropped[self.visit.meta["user"][0]]:
            self._abandon_visit()

    def _abandon_visit(self) -> None:
        for array in (*self.visit, *self._kept):
            array[...] = 0
