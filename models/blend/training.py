"""Trains the blend on sampled visits, and measures live recall on the same ones.

A lesson is the pool as it stood just before a visit was learned. Once the visit's new items are known, each is kept in
a memory with a sample of its rivals, and the blend takes one softmax step on new and remembered groups. A lesson costs
a retrieval, so every visit is one while the blend is young, and a thin sample later.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.blend.scorer import Blend, Model, standardise, track_moments
from freshrecall.models.nn.draws import below, uniform
from freshrecall.models.nn.network import Scorer, adam, logits, scorer_gradients, softmax
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import World
from freshrecall.models.training.observe import LESSON, MOST_TARGETS, Visit
from freshrecall.state.jit.kernel import bind, f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, load, store
from freshrecall.state.tables.arrays import Array, record, zeros

TRIAL_K = 20
YOUTH = 80_000  # positive events; after them, the gap between lessons grows with the cube of the age
LONGEST_GAP = 1024
_ROOM = 1024  # candidates in a lesson
_GROUP, _GROUPS = 32, 8  # a target and its rivals; groups in a step
_MEMORY = 4096  # groups
_TRIALS_KEPT = 4096


class Lesson(NamedTuple):
    meta: Array
    items: Array
    inputs: Array
    scores: Array
    targets: Array  # scratch: slots
    odds: Array  # scratch: of being drawn as a rival


class Trainer(NamedTuple):
    trained: Scorer
    memory: Array
    corrections: Array  # by remembered rival: how many of the pool it stands for, as a logarithm
    x: Array  # scratch from here on
    offsets: Array
    out: Array
    chances: Array


@kernel
def _remember(trainer: Trainer, lesson: Lesson, target: int) -> None:
    """Systematic sampling by `odds`: a rival wider than the stride comes up more than once."""
    meta, odds = lesson.meta[0], lesson.odds
    at, mass = meta.memories % _MEMORY, 0.0
    meta.memories += 1
    for slot in range(meta.size):
        mass += odds[slot]
    stride = mass / (_GROUP - 1)
    mark, reached, slot = stride * uniform(meta.memories, 11), 0.0, -1
    for n in range(_GROUP):
        if n:
            while reached <= mark and slot < meta.size - 1:
                slot += 1
                reached += odds[slot]
            mark += stride
            trainer.corrections[at, n] = np.log(f32(stride / odds[slot])) if odds[slot] else -30
        source, kept = lesson.inputs[slot if n else target], trainer.memory[at, n]
        for k in range(0, len(kept), LANES):
            store(kept, k, load(source, k))


@kernel
def groups_loss(trainer: Trainer) -> float:
    """The loss of the groups in `x`, each with its target first. Leaves the gradients in the scorer."""
    logits(trainer.trained, trainer.x, _GROUPS * _GROUP, trainer.out)
    loss = 0.0
    for group in range(_GROUPS):
        out = trainer.out[group * _GROUP :]
        for n in range(_GROUP):
            trainer.chances[n] = out[n, 0] + trainer.offsets[group, n]
        softmax(trainer.chances, _GROUP)
        loss -= np.log(trainer.chances[0])
        for n in range(_GROUP):
            out[n, 0] = trainer.chances[n] - (n == 0)
    scorer_gradients(trainer.trained, trainer.x, _GROUPS * _GROUP, trainer.out)
    return loss


@inlined
def _follow(average: Array, values: Array, rate: float, shrink: float) -> None:
    for at in range(0, average.size, LANES):
        store(values, at, load(values, at) * shrink + 1e-20)
        store(average, at, load(average, at) + (load(values, at) - load(average, at)) * rate)


@kernel
def _step(model: Model, trainer: Trainer, lesson: Lesson, fresh: int) -> None:
    meta, trained = lesson.meta[0], trainer.trained
    meta.steps += 1
    held = min(meta.memories, _MEMORY)
    for group in range(_GROUPS):
        at = (meta.memories - 1 - group) % held if group < fresh else below(held, meta.steps * _GROUPS + group, 12)
        standardise(model.scales, trainer.memory[at], _GROUP, trainer.x[group * _GROUP :])
        for n in range(_GROUP):
            trainer.offsets[group, n] = trainer.corrections[at, n]
    groups_loss(trainer)
    rate = 0.004 / np.sqrt(1 + min(meta.steps, 100_000) / 3000)
    adam(trained.net.parameters, rate, meta.steps)
    adam(trained.linear, rate, meta.steps)
    pull = max(0.005, 10 / (meta.steps + 10))
    _follow(model.served.net.parameters, trained.net.parameters, pull, 1 - 0.02 * rate)
    _follow(model.served.linear, trained.linear, pull, 1.0)


@kernel
def _close(model: Model, trainer: Trainer, lesson: Lesson, visit: Visit, trials: Array) -> None:
    """Records how each channel did on the finished visit, and trains on it."""
    meta, targets = lesson.meta[0], visit.targets[: visit.lesson[0].targets]
    if not len(targets):
        return
    trial, found = trials[meta.lessons % len(trials)], 0
    trial[:] = 0
    meta.lessons += 1
    for slot in range(meta.size):
        lesson.odds[slot] = np.sqrt(lesson.scores[-1, slot]) + 0.02
        for item in targets:
            if lesson.items[slot] == item and lesson.odds[slot]:
                lesson.targets[found], lesson.odds[slot] = slot, 0
                found += 1
    for slot in lesson.targets[:found]:
        for channel in range(len(trial)):
            scores, place = lesson.scores[channel], 0
            for other in range(meta.size):
                place += scores[other] >= scores[slot]
            trial[channel] += (place <= TRIAL_K) / len(targets)
    if 0 < found < meta.size:
        track_moments(model.scales, lesson.inputs, meta.size, max(1 / (meta.steps + 1), 1e-3))
        fresh, first = min(found, 2), below(found, meta.lessons, 13)
        for n in range(fresh):
            _remember(trainer, lesson, lesson.targets[(first + n) % found])
        _step(model, trainer, lesson, fresh)


@kernel
def _open(lesson: Lesson, pool: Pool, visit: Visit, clock: Array) -> None:
    meta, query, sampled = lesson.meta[0], pool.query[0], visit.lesson[0]
    meta.size = size = min(query.size, _ROOM)
    for slot in range(size):
        lesson.items[slot] = pool.items[slot]
    for channel in range(len(pool.scores)):
        for at in range(0, size, LANES):
            store(lesson.scores[channel], at, load(pool.scores[channel], at))
        lesson.scores[channel, size : size + LANES] = 0
    for at in range(0, size * pool.inputs.shape[1], LANES):
        store(lesson.inputs, at, load(pool.inputs, at))
    sampled.user, sampled.ms, sampled.targets = query.user, query.now, 0
    sampled.due = clock[0].steps + int(min(((clock[0].steps - meta.born) / YOUTH) ** 3, LONGEST_GAP))


class Lessons:
    def __init__(self, world: World, pool: Pool, blend: Blend, channels: list[str]) -> None:
        arrays, width = world.arrays, pool.inputs.shape[1]
        self._meta = meta = arrays.add(
            "blend.meta", 1, record(size="i8", lessons="i8", memories="i8", steps="i8", born="i8")
        )
        if blend.rewired:  # young again, but with steps as small as a trained blend's
            meta["born"], meta["steps"] = world.clock["steps"], min(world.clock["steps"], 100)

        def remembered() -> int:
            return min(int(meta["memories"][0]), _MEMORY)

        self.trainer = Trainer(
            blend.trained,
            memory=arrays.adopt("blend.memory", zeros((_MEMORY, _GROUP, width)), remembered),
            corrections=arrays.adopt("blend.corrections", zeros((_MEMORY, _GROUP)), remembered),
            x=zeros((_GROUPS * _GROUP, width)),
            offsets=zeros((_GROUPS, _GROUP)),
            out=zeros((_GROUPS * _GROUP, 1)),
            chances=zeros(_GROUP + LANES),
        )
        self._lesson = lesson = Lesson(
            meta,
            items=arrays.add("blend.lesson.items", _ROOM, np.int32),
            inputs=arrays.add("blend.lesson.inputs", (_ROOM, width)),
            scores=arrays.add("blend.lesson.scores", (len(pool.scores), _ROOM)),
            targets=zeros(_ROOM, np.int32),
            odds=zeros(_ROOM),
        )
        self.visit = Visit(arrays.add("blend.visit", 1, LESSON), arrays.add("blend.targets", MOST_TARGETS, np.int32))
        self._names, self._taken = [*channels, "blend"], int(meta["lessons"][0])
        self._trials = zeros((_TRIALS_KEPT, len(self._names)))
        self.close = bind(_close, blend.model, self.trainer, lesson, self.visit, self._trials)
        self.open = bind(_open, lesson, pool, self.visit, world.tables.clock)

    def take_trials(self) -> list[dict[str, float]]:
        lessons = int(self._meta["lessons"][0])
        rows = np.arange(max(self._taken, lessons - _TRIALS_KEPT), lessons) % _TRIALS_KEPT
        self._taken = lessons
        return [dict(zip(self._names, trial, strict=True)) for trial in self._trials[rows].tolist()]

    def drop_items(self, dropped: Array) -> None:
        self._abandon()

    def drop_users(self, dropped: Array) -> None:
        if dropped[self.visit.lesson["user"][0]]:
            self._abandon()

    def _abandon(self) -> None:
        for array in (
            self.visit.lesson,
            self.visit.targets,
            self._lesson.items,
            self._lesson.inputs,
            self._lesson.scores,
        ):
            array[...] = 0
