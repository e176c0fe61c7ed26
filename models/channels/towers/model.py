"""The user and item towers that `two_tower` and `youtube` share.

The user tower pools the embeddings of recent items at two speeds, and those of the user's features, and adds a small
network's output. One table embeds an item both as history and as a candidate, which learns faster than two.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann import index as ivf
from freshrecall.models.nn.embeddings import WIDTH, Embeddings, add_tokens, prefetch_vector, start
from freshrecall.models.nn.network import Network, add_scaled, dot, forward, set_scaled
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.training.observe import VISIT_SECONDS
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, load, prefetch, spread, store
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import Ragged, row_of

DEPTH = 16  # recent items pooled
INPUTS = 2 * WIDTH + LANES  # the fast pool, the slow pool, and a few numbers
DIRECT = 0.5  # the weight of each pool in the output, beside the network's


class Towers(NamedTuple):
    ids: Embeddings
    features: Embeddings
    net: Network
    length: Array  # of a user's vector: one over the temperature
    normalised: bool  # if not, item vectors are plain output weights with no features, and no length is set
    user_tokens: Ragged
    item_tokens: Ragged
    pooling: Array
    x: Array
    outputs: Array


def pooling_weights() -> Array:
    """By the number of items, and of those in the newest visit: unit-length weights for the fast and the slow pool."""
    depth, in_visit, back = np.ogrid[: DEPTH + 1, : DEPTH + 1, :DEPTH]
    present = (back < depth) * np.where(back < in_visit, 1, 0.5)
    weights = np.stack([present * 0.4**back, present / (back + 1) ** 0.8], axis=2)
    return np.asarray(weights / np.sqrt((weights**2).sum(3, keepdims=True) + 1e-9), np.float32)


@inlined
def in_newest_visit(ages: Array, depth: int) -> int:
    count = 0
    while count < depth and ages[count] - ages[0] < VISIT_SECONDS:
        count += 1
    return count


@inlined
def normalise(towers: Towers, vector: Array, out: Array, length: float) -> float:
    """Returns the scale that it applied."""
    scale = f32(length) / np.sqrt(dot(vector, vector) + f32(1e-8)) if towers.normalised else f32(1)
    set_scaled(out, vector, scale)
    return scale


@kernel
def set_input(towers: Towers, n: int, user: int, recent: Array, in_visit: int, idle: float, age: float) -> None:
    """`idle` is the seconds since the user's last event, and `age` the events since the example."""
    x, weights, vectors = towers.x[n], towers.pooling[len(recent), in_visit], towers.ids.vectors
    for at in range(0, WIDTH, LANES):
        fast = slow = spread(0)
        for back in range(len(recent)):
            lanes = load(vectors, recent[back] * WIDTH + at)
            fast, slow = fast + lanes * weights[0, back], slow + lanes * weights[1, back]
        store(x, at, fast)
        store(x, WIDTH + at, slow)
    add_tokens(x[WIDTH : 2 * WIDTH], towers.features, row_of(towers.user_tokens, user))
    x[2 * WIDTH] = np.log2(f32(1 + idle)) * 0.1 - 0.8
    x[2 * WIDTH + 1] = np.log2(f32(1 + age / 256)) * 0.2
    x[2 * WIDTH + 2] = len(recent) / DEPTH - 0.5


@kernel
def user_outputs(towers: Towers, samples: int) -> None:
    forward(towers.net, towers.x, samples, towers.outputs)
    for n in range(samples):
        add_scaled(towers.outputs[n], towers.x[n], DIRECT)
        add_scaled(towers.outputs[n], towers.x[n, WIDTH:], DIRECT)


@kernel
def item_vector(towers: Towers, item: int, out: Array) -> float:
    """Returns the scale of `normalise`. Row 0 gives zeros."""
    start(towers.ids, item)
    set_scaled(out, towers.ids.vectors[item], 1.0)
    if towers.normalised:
        add_tokens(out, towers.features, row_of(towers.item_tokens, item))
    return normalise(towers, out, out, 1.0)


@kernel
def refresh(towers: Towers, index: ivf.Index, items: Array, count: int) -> None:
    for item in items[:count]:
        prefetch_vector(index.vectors, item)
        prefetch(index.codes, index.places[item].slot * WIDTH)
        prefetch(index.scales, index.places[item].slot)
    for item in items[:count]:
        if item:
            item_vector(towers, item, towers.outputs[0])
            ivf.update(index, item, towers.outputs[0])


@kernel
def embed_query(towers: Towers, pool: Pool, out: Array) -> None:
    query = pool.query[0]
    depth = min(query.depth, DEPTH)
    set_input(towers, 0, query.user, pool.seeds[:depth], in_newest_visit(pool.ages, depth), query.idle, 0.0)
    user_outputs(towers, 1)
    normalise(towers, towers.outputs[0], out, towers.length[0])
