"""Networks that score a user and an item together, as `nfm` and `ncf` share them.

Their scores are no inner product, so they propose nothing and rescore what the other channels pooled. They train by
softmax over the positive and the sampled negatives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.base import Channel, Input, Place, Wiring
from freshrecall.models.channels.factorisation.bags import (
    BAGS,
    ITEM_FEATURE,
    Bags,
    bags,
    descend_bags,
    pool_bag,
    put_example,
    put_item,
    put_user,
    set_slopes,
)
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.network import (
    Scorer,
    adam,
    add_scaled,
    initial_parameters,
    input_slopes,
    logits,
    network,
    scorer_gradients,
    softmax,
)
from freshrecall.models.pool.candidates import POOL, Pool
from freshrecall.models.training.observe import Examples
from freshrecall.state.jit.kernel import bind, inlined, kernel, long_kernel
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, zeros

_HIDDEN = 32
_RATE = 3e-4


class Rescorer(NamedTuple):
    bags: Bags
    scorer: Scorer
    steps: Array
    bi_interaction: bool  # the input is all pairwise products pooled; if not, the user, the item and their product
    masks: Array  # scratch from here on
    x: Array
    out: Array
    chances: Array
    x_slopes: Array
    work: Array


@inlined
def _set_input(model: Rescorer, bag: int, x: Array) -> None:
    pool_bag(model.bags, bag, model.masks)
    user, item, squares = model.bags.sums[0], model.bags.sums[bag], model.bags.squares
    for k in range(WIDTH):
        if model.bi_interaction:
            x[k] = ((user[k] + item[k]) ** 2 - squares[0, k] - squares[bag, k]) / 2
        else:
            x[k], x[WIDTH + k], x[2 * WIDTH + k] = user[k] * item[k], user[k], item[k]


@kernel
def softmax_loss(model: Rescorer, count: int, weight: float) -> float:
    """The loss over the filled bags. Leaves its gradients in `bags.slopes` and the scorer."""
    sums, slopes, items = model.bags.sums, model.x_slopes, count - 1
    of_user, of_user_squares, of_item, of_squares = model.work[0], model.work[1], model.work[2], model.work[3]
    pool_bag(model.bags, 0, model.masks)
    for n in range(items):
        _set_input(model, n + 1, model.x[n])
    logits(model.scorer, model.x, items, model.out)
    for n in range(items):
        model.chances[n] = model.out[n, 0]
    softmax(model.chances, items)
    for n in range(items):
        model.out[n, 0] = weight * (model.chances[n] - (n == 0))
    scorer_gradients(model.scorer, model.x, items, model.out)
    model.work[:] = 0
    for n in range(items):
        input_slopes(model.scorer.net, n, slopes)
        add_scaled(slopes, model.scorer.linear[0], model.out[n, 0])
        for k in range(WIDTH):
            if model.bi_interaction:
                of_item[k], of_squares[k] = slopes[k] * (sums[0, k] + sums[n + 1, k]), -slopes[k] / 2
                of_user[k] += of_item[k]
                of_user_squares[k] += of_squares[k]
            else:
                of_item[k] = slopes[k] * sums[0, k] + slopes[2 * WIDTH + k]
                of_user[k] += slopes[k] * sums[n + 1, k] + slopes[WIDTH + k]
        set_slopes(model.bags, n + 1, model.masks, of_item, of_squares)
    set_slopes(model.bags, 0, model.masks, of_user, of_user_squares)
    return float(-weight * np.log(model.chances[0]))


@long_kernel
def _learn(model: Rescorer, examples: Examples) -> None:
    for n in range(examples.size[0]):
        if examples.rows[n].kept:
            count = put_example(model.bags, examples, n)
            softmax_loss(model, count, min(examples.rows[n].weight, 4.0))
            descend_bags(model.bags, count)
            model.steps[0] += 1
            adam(model.scorer.net.parameters, _RATE, model.steps[0])
            adam(model.scorer.linear, _RATE, model.steps[0])


@kernel
def _describe(model: Rescorer, pool: Pool, place: Place) -> None:
    query = pool.query[0]
    put_user(model.bags, query.user, pool.seeds[: query.depth])
    pool_bag(model.bags, 0, model.masks)
    for slot in range(query.size):
        put_item(model.bags, 1, pool.items[slot])
        _set_input(model, 1, model.x[slot])
    logits(model.scorer, model.x, query.size, model.out)
    best = -np.inf
    for slot in range(query.size):
        best = max(best, model.out[slot, 0])
    for slot in range(query.size):
        pool.scores[place.channel, slot] = model.out[slot, 0]
        pool.inputs[slot, place.column] = model.out[slot, 0] - best


class RescoringChannel(Channel):
    inputs = (Input("behind_best", prior=0.1),)
    proposals = 0
    needs_negatives = True

    def __init__(self, wiring: Wiring, bi_interaction: bool) -> None:
        super().__init__(wiring)
        world, width = wiring.world, WIDTH if bi_interaction else 3 * WIDTH
        parameters, linear = initial_parameters(width, _HIDDEN, 1, world.settings.seed, 0.1), zeros((4, width))
        linear[0, :WIDTH] = 1  # so that it starts as a factorisation machine
        adopt = world.arrays.adopt
        self.model = model = Rescorer(
            bags(world, self.name),
            Scorer(
                network(adopt(f"{self.name}.network", parameters), width, POOL), adopt(f"{self.name}.linear", linear)
            ),
            steps=world.arrays.add(f"{self.name}.steps", 1, np.int64),
            bi_interaction=bi_interaction,
            masks=np.ones((ITEM_FEATURE + 1, WIDTH), np.float32),
            x=zeros((POOL + 4, width)),
            out=zeros((POOL, 1)),
            chances=zeros(BAGS + LANES),
            x_slopes=zeros(width),
            work=zeros((4, WIDTH)),
        )
        self.learn = bind(_learn, model, wiring.examples)
        self.describe = bind(_describe, model, wiring.pool, wiring.place)

    def proposing(self, count: int) -> list[Callable[[], object]]:
        return []
