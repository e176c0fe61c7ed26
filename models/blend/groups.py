"""One ranker's training. Each target that was in a visit's pool makes a group with some negatives from that pool.

Groups go into a replay buffer, and the ranker takes softmax steps on new and replayed ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.blend.scaling import Scaling, standardise, track_moments
from freshrecall.models.blend.scorer import Ranker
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
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, load, store
from freshrecall.state.tables.arrays import Array, zeros

KEPT_CANDIDATES = 1024
_GROUP = 32  # a target and its negatives
_GROUPS, _NEW_GROUPS = 8, 2  # in a step
_MAX_GROUPS = 8  # of one visit
_MIN_SAMPLING_WEIGHT = 0.02  # added to the square root of a candidate's probability, so that the tail is drawn too
_NO_NEGATIVE = -30.0  # the log weight of a place in a group that holds none
_LEARNING_RATE, _RATE_HALF_STEPS, _RATE_FINAL_STEPS = 0.0025, 3000, 100_000  # the rate falls as 1 / sqrt, then stays
_WEIGHT_DECAY = 0.02
_AVERAGING_STEPS, _MIN_AVERAGING_RATE = 10, 0.003  # how fast the served weights follow, at first and in the end
_MIN_MOMENT_RATE = 1e-3
_NEGATIVE_STREAM, _REPLAY_STREAM, _TARGET_STREAM = 11, 12, 13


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
    sampling_weights: Array  # by slot; 0 for a target


@kernel
def _add_group(buffer: GroupBuffer, kept: KeptPool, weights: Array, target: int) -> None:
    """Draws the negatives by systematic sampling, in which one that weighs more than the stride comes up again."""
    progress, width, mass = buffer.progress[0], kept.inputs.shape[1], 0.0
    at = progress.groups % len(buffer.inputs)
    group, log_weights = buffer.inputs[at], buffer.log_weights[at]
    progress.groups += 1
    copy_floats(group[0], kept.inputs[target], width)
    for weight in weights:
        mass += weight
    stride = mass / (_GROUP - 1)
    pointer, reached, slot = stride * uniform(progress.groups, _NEGATIVE_STREAM), 0.0, -1
    for n in range(1, _GROUP):
        while reached <= pointer and slot < len(weights) - 1:
            slot += 1
            reached += weights[slot]
        pointer += stride
        log_weights[n] = np.log(f32(stride / weights[slot])) if weights[slot] else _NO_NEGATIVE
        copy_floats(group[n], kept.inputs[slot], width)


@inlined
def _fill_batch(scaling: Scaling, buffer: GroupBuffer, batch: GroupBatch, new: int) -> None:
    progress = buffer.progress[0]
    held = min(progress.groups, len(buffer.inputs))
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
def _learn(
    trained: Scorer,
    served: Scorer,
    scaling: Scaling,
    buffer: GroupBuffer,
    batch: GroupBatch,
    kept: KeptPool,
    size: int,
    targets: Array,
) -> None:
    progress, weights = buffer.progress[0], batch.sampling_weights[:size]
    for slot in range(size):
        weights[slot] = np.sqrt(kept.scores[-1, slot]) + _MIN_SAMPLING_WEIGHT
    for slot in targets:
        weights[slot] = 0
    track_moments(scaling, kept.inputs, size, max(1 / (progress.steps + 1), _MIN_MOMENT_RATE))
    groups, first = min(len(targets), _MAX_GROUPS), below(len(targets), progress.steps, _TARGET_STREAM)
    for n in range(groups):
        _add_group(buffer, kept, weights, targets[(first + n * len(targets) // groups) % len(targets)])
        if n % _NEW_GROUPS == _NEW_GROUPS - 1 or n == groups - 1:
            progress.steps += 1
            _fill_batch(scaling, buffer, batch, n % _NEW_GROUPS + 1)
            groups_loss(trained, batch)
            _descend(trained, served, progress.steps)


class GroupTrainer:
    def __init__(self, shared: Store, ranker: Ranker, groups_kept: int) -> None:
        inventory, name, self._ranker = shared.inventory, ranker.name, ranker
        progress = ranker.progress

        def ring(part: str, *shape: int) -> Array:
            array = zeros((groups_kept, _GROUP, *shape))
            return inventory.adopt(f"{name}.replay.{part}", array, lambda: min(int(progress["groups"][0]), len(array)))

        self._buffer = GroupBuffer(ring("inputs", len(ranker.scaling.means)), ring("log_weights"), progress)
        self.batch = GroupBatch(
            layers=activations(ranker.trained.net, _GROUPS * _GROUP),
            log_weights=zeros((_GROUPS, _GROUP)),
            probabilities=zeros(_GROUP + LANES),
            sampling_weights=zeros(KEPT_CANDIDATES),
        )

    def learn(self, kept: KeptPool, size: int, targets: Array) -> None:
        """`targets` are slots of the kept pool."""
        if len(targets) < size:
            ranker = self._ranker
            _learn(ranker.trained, ranker.served, ranker.scaling, self._buffer, self.batch, kept, size, targets)
