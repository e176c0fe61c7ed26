"""Networks that score a user and an item together, as `nfm` and `ncf` share them.

Their scores are no inner product, so they propose nothing and rescore what the other channels pooled. They train by
softmax over the positive and negatives that are drawn by frequency, and the log of that frequency is part of the score.
"""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from freshrecall.models.channels.base import Channel, ChannelSteps, Input
from freshrecall.models.channels.config import FeatureLearningRate, NetworkLearningRate
from freshrecall.models.channels.factorisation.bags import (
    FIELDS,
    BagConfig,
    Bags,
    ContextWeight,
    FeatureWeight,
    add_recent,
    bag_tables,
    descend_bags,
    initialise_bags,
    new_bags,
    put_item,
    put_query,
    put_user,
    sum_bag,
    sum_bag_backward,
)
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.adam import VALUE
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import add_scaled, softmax
from freshrecall.models.nn.network import (
    Activations,
    Scorer,
    activations,
    input_gradients,
    new_scorer,
    scorer_backward,
    scorer_forward,
    scorer_step,
)
from freshrecall.models.pool.candidates import POOL_SIZE, Pool, best_score
from freshrecall.models.training.examples import MAX_GRADIENT_WEIGHT, NEGATIVES, Examples
from freshrecall.models.training.frequency import ESTIMATE, ESTIMATOR_RATE, probability, record_sighting
from freshrecall.models.training.recency import in_newest_session
from freshrecall.models.training.sampling import NEGATIVE_POWER
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import LANES
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, record, zeros

USER, POSITIVE = range(2)  # bags. The negatives follow, and outside training the one item is in `POSITIVE`
_BAGS = 2 + NEGATIVES
_PROGRESS = record(steps="i8", live_step="i8", catalogue="i8")
_PRODUCT, _USER, _ITEM = 0, WIDTH, 2 * WIDTH  # where each part of the input begins, without bi-interaction


class RescorerConfig(BagConfig, frozen=True, kw_only=True):
    feature_learning_rate: FeatureLearningRate = 0.05
    feature_weight: FeatureWeight = 0.5
    context_weight: ContextWeight = 1.0
    network_learning_rate: NetworkLearningRate = 3e-4


class Rescorer(NamedTuple):
    """One thread's scratch, with the model that it refers to."""

    bags: Bags
    scorer: Scorer
    bi_interaction: bool
    masks: Array  # all ones: every field uses every dimension
    layers: Activations
    estimates: Array  # of frequency: its own, since the shared ones run ahead of it
    progress: Array


class Gradients(NamedTuple):
    """The learning thread's scratch."""

    offsets: Array  # by item: added to its logit
    probabilities: Array
    of_x: Array
    of_user: Array
    of_user_squares: Array
    of_item: Array
    of_item_squares: Array


@inlined
def _set_input(model: Rescorer, bag: int, x: Array) -> None:
    sum_bag(model.bags, bag, model.masks)
    user, item, squares = model.bags.sums[USER], model.bags.sums[bag], model.bags.squares
    for k in range(WIDTH):
        if model.bi_interaction:
            x[k] = ((user[k] + item[k]) ** 2 - squares[USER, k] - squares[bag, k]) / 2
        else:
            x[_PRODUCT + k], x[_USER + k], x[_ITEM + k] = user[k] * item[k], user[k], item[k]


@inlined
def _input_backward(model: Rescorer, g: Gradients, bag: int) -> None:
    """From `of_x` to the gradients of the item's embeddings. Adds to those of the user's sums."""
    user, item = model.bags.sums[USER], model.bags.sums[bag]
    for k in range(WIDTH):
        if model.bi_interaction:
            g.of_item[k], g.of_item_squares[k] = g.of_x[k] * (user[k] + item[k]), -g.of_x[k] / 2
            g.of_user[k] += g.of_item[k]
            g.of_user_squares[k] += g.of_item_squares[k]
        else:
            g.of_item[k] = g.of_x[_PRODUCT + k] * user[k] + g.of_x[_ITEM + k]
            g.of_user[k] += g.of_x[_PRODUCT + k] * item[k] + g.of_x[_USER + k]
    sum_bag_backward(model.bags, bag, model.masks, g.of_item, g.of_item_squares)


@kernel
def softmax_loss(model: Rescorer, g: Gradients, count: int, weight: float) -> float:
    """The loss over the filled bags. Leaves its gradients in `bags.gradients` and the scorer."""
    layers, items = model.layers, count - POSITIVE
    sum_bag(model.bags, USER, model.masks)
    for n in range(items):
        _set_input(model, POSITIVE + n, layers.x[n])
    scorer_forward(model.scorer, layers, items)
    for n in range(items):
        g.probabilities[n] = layers.out[n, 0] + g.offsets[n]
    softmax(g.probabilities, items)
    for n in range(items):
        layers.out[n, 0] = weight * (g.probabilities[n] - (n == 0))
    scorer_backward(model.scorer, layers, items)
    g.of_user[:] = g.of_user_squares[:] = 0
    for n in range(items):
        input_gradients(model.scorer.net, layers, n, g.of_x)
        add_scaled(g.of_x, model.scorer.linear[VALUE], layers.out[n, 0])
        _input_backward(model, g, POSITIVE + n)
    sum_bag_backward(model.bags, USER, model.masks, g.of_user, g.of_user_squares)
    return float(-weight * np.log(g.probabilities[0]))


@inlined
def _log_share(model: Rescorer, item: int) -> float:
    progress = model.progress[0]
    mean = 1 / max(progress.catalogue, 1)
    return np.log(f32(probability(model.estimates, item, progress.live_step, ESTIMATOR_RATE, mean)))  # type: ignore[no-any-return]


@kernel
def fill_bags(model: Rescorer, g: Gradients, examples: Examples, n: int) -> int:
    """With the user, the positive and the negatives, ready for training. Returns how many bags there are."""
    row, bags, count = examples.rows[n], model.bags, POSITIVE
    put_user(bags, USER, row.user, not row.backfilled, examples.history[n], examples.context[n])
    add_recent(bags, USER, examples.recent[n, : row.depth], in_newest_session(examples.ages[n], row.depth), row.ties)
    for k in range(1 + NEGATIVES):
        item = examples.negatives[n, k - 1] if k else row.item
        if item:
            put_item(bags, count, item)
            g.offsets[count - POSITIVE] = (1 - NEGATIVE_POWER) * _log_share(model, item)  # its share, over its draws
            count += 1
    initialise_bags(bags, USER, count)
    return count


@pinned
@long_kernel
def _learn(model: Rescorer, gradients: Gradients, learning_rate: float, examples: Examples) -> None:
    progress = model.progress[0]
    for n, row in enumerate(examples.rows):
        progress.live_step, progress.catalogue = row.live_step, row.catalogue
        if row.kept:
            count = fill_bags(model, gradients, examples, n)
            softmax_loss(model, gradients, count, min(row.weight, MAX_GRADIENT_WEIGHT))
            descend_bags(model.bags, count)
            progress.steps += 1
            scorer_step(model.scorer, learning_rate, progress.steps)
        if not row.backfilled:
            record_sighting(model.estimates, row.item, row.live_step, ESTIMATOR_RATE)


@kernel
def _describe(model: Rescorer, pool: Pool, inputs: Array, scores: Array) -> None:
    size = pool.query[0].size
    put_query(model.bags, pool)
    sum_bag(model.bags, USER, model.masks)
    for slot in range(size):
        put_item(model.bags, POSITIVE, pool.items[slot])
        _set_input(model, POSITIVE, model.layers.x[slot])
    scorer_forward(model.scorer, model.layers, size)
    for slot in range(size):
        scores[slot] = model.layers.out[slot, 0] + _log_share(model, pool.items[slot])
    best = best_score(pool, scores)
    for slot in range(size):
        inputs[slot].behind_best = scores[slot] - best


class RescoringChannel(Channel):
    config: RescorerConfig
    inputs = (Input("behind_best", prior=0.1),)
    needs_negatives = True
    bi_interaction: ClassVar[bool]  # the input sums all pairwise products; if not, it is user, item and their product

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        width = WIDTH if self.bi_interaction else 3 * WIDTH
        net, linear = new_scorer(width, self.store.settings.seed)
        linear[VALUE, :WIDTH] = 1  # so that it starts as a factorisation machine
        setup.array("network", net.parameters)
        self._tables, self._scorer = bag_tables(setup), Scorer(net, setup.array("linear", linear))
        self._estimates = setup.item_array("frequency", ESTIMATE)
        self._progress = setup.array("progress", zeros(1, _PROGRESS))
        self.rescorer = self.new_scratch()  # the learning thread's
        self.gradients = Gradients(zeros(_BAGS), zeros(_BAGS + LANES), zeros(width), *(zeros(WIDTH) for _ in range(4)))

    def new_scratch(self) -> Rescorer:
        masks, layers = np.ones((FIELDS, WIDTH), np.float32), activations(self._scorer.net, POOL_SIZE)
        bags = new_bags(self._tables, _BAGS)
        return Rescorer(bags, self._scorer, self.bi_interaction, masks, layers, self._estimates, self._progress)

    def learn(self, examples: Examples) -> None:
        _learn(self.rescorer, self.gradients, self.config.network_learning_rate, examples)

    def steps(self, search: Search) -> ChannelSteps:
        return ChannelSteps([], [Bound(_describe, search.scratch, search.pool, search.inputs, search.scores)])
