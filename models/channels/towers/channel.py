"""The channel that `two_tower` and `youtube` share."""

from __future__ import annotations

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.config import (
    FeatureLearningRate,
    Fraction,
    InitialNorm,
    LearningRate,
    NetworkLearningRate,
    OtherSessionWeight,
    Power,
    Weight,
)
from freshrecall.models.channels.replay import BasketShare, NewPerBatch, ReplayExamples, replay_buffer
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.towers.model import INPUTS, Towers, embed_user, export_items
from freshrecall.models.channels.towers.training import new_tower_batch, train
from freshrecall.models.channels.vector import VectorChannel, VectorConfig
from freshrecall.models.nn.embeddings import WIDTH, Adagrad
from freshrecall.models.nn.network import Activations, activations, network
from freshrecall.models.training.examples import Examples
from freshrecall.models.training.recency import DEPTH, weights_table
from freshrecall.state.jit.kernel import pinned
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, zeros

_HIDDEN = 32
_SQUARE_DECAY = 0.998  # of AdaGrad's sums for ids
_OUTPUT_SCALE = 0.3  # of the network's first weights, so that the plain sums lead at first
_INITIAL_INVERSE_TEMPERATURE = 6.0

_export_items = pinned(export_items)

Epsilon = Annotated[Weight, Meta(description="AdaGrad's epsilon for ids; more makes the first steps smaller")]
IdWeightDecay = Annotated[Weight, Meta(description="L2 regularisation of the embeddings of ids")]
FeatureEpsilon = Annotated[Weight, Meta(description="AdaGrad's epsilon for features")]
FeatureWeightDecay = Annotated[Weight, Meta(description="L2 regularisation of the embeddings of features")]


class TowerConfig(VectorConfig, frozen=True, kw_only=True):
    learning_rate: LearningRate = 0.2
    initial_norm: InitialNorm = 0.15
    epsilon: Epsilon = 50.0
    weight_decay: IdWeightDecay = 0.0
    feature_learning_rate: FeatureLearningRate = 0.033
    feature_epsilon: FeatureEpsilon = 100.0
    feature_weight_decay: FeatureWeightDecay = 0.3
    network_learning_rate: NetworkLearningRate = 1e-3
    fast_decay: Annotated[Fraction, Meta(description="In the fast sum, an item's weight over the next newer's")] = 0.4
    slow_power: Annotated[Power, Meta(description="In the slow sum, weight falls with position to this power")] = 0.8
    other_session_weight: OtherSessionWeight = 0.5
    replay_examples: ReplayExamples = 400_000
    new_per_batch: NewPerBatch = 8
    basket_share: BasketShare = 0.5


class TowerChannel(VectorChannel):
    config: TowerConfig
    normalised: ClassVar[bool]

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        self.towers, self.buffer = self._make_towers(setup), replay_buffer(setup, whole_user=False)
        self.batch = new_tower_batch(self.towers.net)

    def _make_towers(self, setup: ChannelSetup) -> Towers:
        store, config, back = self.store, self.config, np.arange(DEPTH)
        of_ids = Adagrad(config.learning_rate, config.initial_norm, config.epsilon, config.weight_decay, _SQUARE_DECAY)
        of_features = Adagrad(config.feature_learning_rate, 0, config.feature_epsilon, config.feature_weight_decay)
        net = network(INPUTS, _HIDDEN, WIDTH, store.settings.seed, _OUTPUT_SCALE)
        setup.array("network", net.parameters)
        return Towers(
            ids=setup.embeddings("items", store.items, of_ids),
            features=setup.embeddings("features", store.features, of_features),
            net=net,
            network_learning_rate=float(config.network_learning_rate),
            inverse_temperature=setup.array("inverse_temperature", np.full(1, _INITIAL_INVERSE_TEMPERATURE)),
            normalised=self.normalised,
            user_tokens=store.user_tokens,
            item_tokens=store.item_tokens,
            fast_weights=weights_table(config.fast_decay**back, config.other_session_weight),
            slow_weights=weights_table(1 / (back + 1) ** config.slow_power, config.other_session_weight),
        )

    def learn(self, examples: Examples) -> None:
        train(self.towers, self.buffer, self.batch, self.writer, examples)

    def refresh(self, items: Array) -> None:
        _export_items(self.towers, self.writer, self.batch.exported, items)

    def new_model_scratch(self) -> tuple[Activations, Array]:
        return activations(self.towers.net, 1), zeros((2, DEPTH))

    def embedding(self, search: Search) -> Bound:
        layers, weights = search.scratch.model
        return Bound(embed_user, self.towers, layers, weights, search.pool, search.scratch.vector)

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        self.buffer.drop_items(dropped)

    def drop_users(self, dropped: Array) -> None:
        self.buffer.drop_users(dropped)
