"""The user and item towers that `two_tower` and `youtube` share.

The user tower sums the embeddings of recent items twice: with weights that fall fast, and with ones that fall slowly.
The user's features join the slow sum. The output is both sums plus a small network's function of them. One table embeds
an item both as history and as a candidate, which learns faster than two.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.updates import IndexWriter, prefetch_entries, set_vector
from freshrecall.models.nn.embeddings import WIDTH, Embeddings, add_tokens, initialise
from freshrecall.models.nn.linalg import add_scaled, dot, set_scaled
from freshrecall.models.nn.network import Activations, Network, forward
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.training.recency import DEPTH, even_out, in_newest_session
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel
from freshrecall.state.jit.simd import LANES, broadcast, fma, load, store
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import Ragged, row_of

SKIP_WEIGHT = 0.5  # of each sum in the output, beside the network's part

# The network's input: two sums, then three numbers.
FAST, SLOW, _IDLE, _EXAMPLE_AGE, _DEPTH = 0, WIDTH, 2 * WIDTH, 2 * WIDTH + 1, 2 * WIDTH + 2
INPUTS = 2 * WIDTH + LANES
_IDLE_SCALE, _IDLE_CENTRE = 0.1, 0.8  # these bring the logarithms to about -1 to 1
_AGE_SCALE, _AGE_UNIT = 0.2, 256


class Towers(NamedTuple):
    ids: Embeddings
    features: Embeddings
    net: Network
    network_learning_rate: float
    inverse_temperature: Array  # the length of a user's vector
    normalised: bool  # if not, item vectors are plain output weights with no features, and no length is set
    user_tokens: Ragged  # the store's
    item_tokens: Ragged
    fast_weights: Array  # as `recency.weights_table` gives them
    slow_weights: Array


@inlined
def normalise(towers: Towers, vector: Array, out: Array, length: float) -> float:
    """Returns the scale that it applied."""
    scale = f32(length) / np.sqrt(dot(vector, vector) + f32(1e-8)) if towers.normalised else f32(1)
    set_scaled(out, vector, scale)
    return scale


@inlined
def set_weights(towers: Towers, depth: int, in_session: int, ties: int, out: Array) -> None:
    """Writes the recent items' weights: a row for the fast sum, and one for the slow."""
    even_out(towers.fast_weights[depth, in_session], ties, depth, out[0])
    even_out(towers.slow_weights[depth, in_session], ties, depth, out[1])


@kernel
def set_input(towers: Towers, x: Array, user: int, recent: Array, weights: Array, idle: float, age: float) -> None:
    """`idle` is the seconds since the user's last event, and `age` the events since the example."""
    fast_weights, slow_weights = weights[0], weights[1]
    for at in range(0, WIDTH, LANES):
        fast = slow = broadcast(0)
        for back in range(len(recent)):
            lanes = load(towers.ids.vectors, recent[back] * WIDTH + at)
            fast, slow = fma(lanes, fast_weights[back], fast), fma(lanes, slow_weights[back], slow)
        store(x, FAST + at, fast)
        store(x, SLOW + at, slow)
    add_tokens(x[SLOW:], towers.features, row_of(towers.user_tokens, user))
    x[_IDLE] = np.log2(f32(1 + idle)) * _IDLE_SCALE - _IDLE_CENTRE
    x[_EXAMPLE_AGE] = np.log2(f32(1 + age / _AGE_UNIT)) * _AGE_SCALE
    x[_DEPTH] = len(recent) / DEPTH - 0.5


@kernel
def user_tower(towers: Towers, layers: Activations, samples: int) -> None:
    """Sets the outputs, not yet normalised, from the inputs."""
    forward(towers.net, layers, samples)
    for n in range(samples):
        add_scaled(layers.out[n], layers.x[n, FAST:], SKIP_WEIGHT)
        add_scaled(layers.out[n], layers.x[n, SLOW:], SKIP_WEIGHT)


@kernel
def item_tower(towers: Towers, item: int, out: Array) -> float:
    """Returns the scale of `normalise`. Row 0 gives zeros."""
    initialise(towers.ids, item)
    set_scaled(out, towers.ids.vectors[item], 1.0)
    if towers.normalised:
        add_tokens(out, towers.features, row_of(towers.item_tokens, item))
    return normalise(towers, out, out, 1.0)


@long_kernel
def export_items(towers: Towers, writer: IndexWriter, vector: Array, items: Array) -> None:
    """Sets these items' vectors in the index. `vector` is scratch."""
    prefetch_entries(writer.ivf, items)
    for item in items:
        if item:
            item_tower(towers, item, vector)
            set_vector(writer, item, vector)


@kernel
def embed_user(towers: Towers, layers: Activations, weights: Array, pool: Pool, out: Array) -> None:
    query = pool.query[0]
    depth = min(query.depth, DEPTH)
    set_weights(towers, depth, in_newest_session(pool.ages, depth), query.ties, weights)
    set_input(towers, layers.x[0], query.user, pool.seeds[:depth], weights, query.idle, 0.0)
    user_tower(towers, layers, 1)
    normalise(towers, layers.out[0], out, towers.inverse_temperature[0])
