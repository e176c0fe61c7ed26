"""The learned merge of all channels: a small network scores each candidate from what the channels say about it.

Inputs are put on a log scale where their channel asks for it, and standardised by running moments. A linear path with
set priors makes the blend sensible before any training, which `models.lessons` does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from freshrecall.models.channels.base import Channel
from freshrecall.models.nn.network import Scorer, initial_parameters, logits, network, softmax
from freshrecall.models.pool.candidates import POOL, Pool
from freshrecall.models.store.shared import World
from freshrecall.state.jit.kernel import bind, inlined, kernel
from freshrecall.state.jit.simd import LANES, Lanes, larger, load, log2, root, smaller, spread, store, where_positive
from freshrecall.state.tables.arrays import Array, Arrays, zeros

_HIDDEN = 32
_FLOOR, _MEAN, _VARIANCE = range(3)  # rows of `scales`


class Model(NamedTuple):
    served: Scorer  # a running average of the trained one
    scales: Array
    x: Array
    out: Array


@inlined
def _scaled(scales: Array, raw: Array, sample: int, at: int) -> Lanes:
    value, floor = load(raw, sample * scales.shape[1] + at), load(scales, at)
    return where_positive(floor, log2(value + floor)) + where_positive(1e-30 - floor, value)


@kernel
def standardise(scales: Array, raw: Array, samples: int, x: Array) -> None:
    width = scales.shape[1]
    for at in range(0, width, LANES):
        mean, scale = load(scales, _MEAN * width + at), 1 / root(load(scales, _VARIANCE * width + at) + 1e-4)
        for n in range(samples):
            store(x, n * width + at, smaller(larger((_scaled(scales, raw, n, at) - mean) * scale, -8), 8))


@kernel
def track_moments(scales: Array, raw: Array, samples: int, rate: float) -> None:
    width = scales.shape[1]
    for at in range(0, width, LANES):
        mean, variance = load(scales, _MEAN * width + at), load(scales, _VARIANCE * width + at)
        first = second = spread(0)
        for n in range(samples):
            deviation = _scaled(scales, raw, n, at) - mean
            first, second = first + deviation, second + deviation * deviation
        shift = first * (rate / samples)
        store(scales, _MEAN * width + at, mean + shift + 1e-20)
        variance += (second / samples - variance) * rate - shift * shift
        store(scales, _VARIANCE * width + at, larger(variance, 1e-6))


@kernel
def _score(model: Model, pool: Pool) -> None:
    size, scores = pool.query[0].size, pool.scores[-1]
    standardise(model.scales, pool.inputs, size, model.x)
    logits(model.served, model.x, size, model.out)
    for slot in range(size):
        scores[slot] = model.out[slot, 0]
    softmax(scores, size)


def _carry_over(arrays: Arrays, state: dict[str, Array], names: Array) -> None:
    """Fills `state` from the blend's saved arrays, fitted to other channels. A new input has no weight."""
    old = arrays.saved("blend.inputs").tolist()
    kept = [at for at, name in enumerate(names.tolist()) if name and name in old]
    came_from = [old.index(name) for name in names[kept].tolist()]
    for name, new in state.items():
        before = arrays.saved(f"blend.{name}")
        if name != "scales":
            new[:] = 0
        new[:, kept], new[:, len(names) :] = before[:, came_from], before[:, len(old) :]


class Blend:
    def __init__(self, world: World, pool: Pool, channels: Sequence[Channel]) -> None:
        arrays, width = world.arrays, pool.inputs.shape[1]
        inputs = [(f"{channel.name}.{one.name}", one) for channel in channels for one in channel.inputs]
        parameters = initial_parameters(width, _HIDDEN, 1, world.settings.seed, 0.1)
        names, linear, scales = zeros(width, np.uint32), zeros((4, width)), zeros((3, width))
        for at, (name, one) in enumerate(inputs):
            names[at], linear[0, at], scales[_FLOOR, at] = crc32(name.encode()), one.prior, one.floor
        scales[_VARIANCE] = 16
        state = {"network": parameters, "linear": linear, "scales": scales}
        state |= {"served_network": parameters[:1].copy(), "served_linear": linear[:1].copy()}
        self.rewired = arrays.is_restored("blend") and not np.array_equal(arrays.saved("blend.inputs"), names)
        if self.rewired:
            _carry_over(arrays, state, names)
            arrays.restart("blend")
        for name, array in (state | {"inputs": names}).items():
            arrays.adopt(f"blend.{name}", array)
        self.trained = Scorer(network(parameters, width, POOL), linear)
        served = Scorer(network(state["served_network"], width, POOL), state["served_linear"])
        self.model = Model(served, scales, zeros((POOL + 4, width)), zeros((POOL, 1)))
        self.score = bind(_score, self.model, pool)
