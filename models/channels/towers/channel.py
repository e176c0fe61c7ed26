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
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.towers.model import DEPTH, INPUTS, Towers, embed_user, export_items, history_weights
from freshrecall.models.channels.towers.training import BUFFER_SIZE, BUFFERED, PROGRESS, ReplayBuffer, new_batch, train
from freshrecall.models.channels.vector import VectorChannel, VectorConfig
from freshrecall.models.nn.embeddings import WIDTH, Adagrad
from freshrecall.models.nn.network import Activations, activations, network
from freshrecall.models.training.examples import Examples
from freshrecall.models.training.frequency import ESTIMATE
from freshrecall.state.jit.kernel import pinned
from freshrecall.state.tables.arrays import Array, zeros

_HIDDEN = 32
_OUTPUT_SCALE = 0.3  # of the network's first weights, so that the plain sums lead at first
_INITIAL_INVERSE_TEMPERATURE = 6.0

_export_items = pinned(export_items)

Epsilon = Annotated[Weight, Meta(description="AdaGrad's epsilon for ids; more makes the first steps smaller")]
IdWeightDecay = Annotated[Weight, Meta(description="L2 regularisation of the embeddings of ids")]
FeatureEpsilon = Annotated[Weight, Meta(description="AdaGrad's epsilon for features")]
FeatureWeightDecay = Annotated[Weight, Meta(description="L2 regularisation of the embeddings of features")]


class TowerConfig(VectorConfig, frozen=True, kw_only=True):
    learning_rate: LearningRate = 0.25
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
    replay_examples: Annotated[
        int, Meta(ge=1, le=2**50, description="Until it has had this many examples, batches also replay older ones")
    ] = 400_000


class TowerChannel(VectorChannel):
    config: TowerConfig
    normalised: ClassVar[bool]

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        self.towers, self.buffer = self._make_towers(setup), self._make_buffer(setup)
        self.batch = new_batch(self.towers.net)

    def _make_towers(self, setup: ChannelSetup) -> Towers:
        store, config, back = self.store, self.config, np.arange(DEPTH)
        of_ids = Adagrad(config.learning_rate, config.initial_norm, config.epsilon, config.weight_decay)
        of_features = Adagrad(config.feature_learning_rate, 0, config.feature_epsilon, config.feature_weight_decay)
        net = network(INPUTS, _HIDDEN, WIDTH, store.settings.seed, _OUTPUT_SCALE)
        setup.array("network", net.parameters)
        return Towers(
            ids=setup.embeddings("items", store.items, setup.stream("items"), of_ids),
            features=setup.embeddings("features", store.features, setup.stream("features"), of_features),
            net=net,
            inverse_temperature=setup.array("inverse_temperature", np.full(1, _INITIAL_INVERSE_TEMPERATURE)),
            normalised=self.normalised,
            user_tokens=store.user_tokens,
            item_tokens=store.item_tokens,
            fast_weights=history_weights(config.fast_decay**back, config.other_session_weight),
            slow_weights=history_weights(1 / (back + 1) ** config.slow_power, config.other_session_weight),
        )

    def _make_buffer(self, setup: ChannelSetup) -> ReplayBuffer:
        progress = setup.array("progress", zeros(1, PROGRESS))

        def stored() -> int:
            return min(int(progress["stored"][0]), BUFFER_SIZE)

        return ReplayBuffer(
            examples=setup.array("replay.examples", zeros(BUFFER_SIZE, BUFFERED), stored),
            contexts=setup.array("replay.contexts", zeros((BUFFER_SIZE, DEPTH), np.int32), stored),
            progress=progress,
            estimates=setup.item_array("frequency", ESTIMATE),
            corrected=self.store.settings.logq,
            config=self.config.as_record(),
        )

    def learn(self, examples: Examples) -> None:
        train(self.towers, self.buffer, self.batch, self.writer, examples)

    def refresh(self, items: Array) -> None:
        _export_items(self.towers, self.writer, self.batch.exported, items)

    def new_model_scratch(self) -> Activations:
        return activations(self.towers.net, 1)

    def embed_query(self, search: Search) -> None:
        embed_user(self.towers, search.scratch.model, search.pool, search.scratch.vector)

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        examples = self.buffer.examples
        examples["weight"][dropped[examples["item"]]] = 0
        for items in (examples["item"], examples["negative"], self.buffer.contexts):
            items[dropped[items]] = 0

    def drop_users(self, dropped: Array) -> None:
        theirs = np.flatnonzero(dropped[self.buffer.examples["user"]])
        self.buffer.examples[theirs] = self.buffer.contexts[theirs] = 0
