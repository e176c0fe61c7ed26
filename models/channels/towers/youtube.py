"""YouTube's candidate network (Covington, Adams and Sargin 2016).

Summed history, user features and the example's age go through a tower. The loss is a softmax over the clicked item and
negatives sampled by frequency, corrected for that sampling. The output weights are the item vectors, and a
query has age zero.
"""

from __future__ import annotations

from freshrecall.models.channels.config import FeatureLearningRate, InitialNorm, LearningRate
from freshrecall.models.channels.towers.channel import (
    Epsilon,
    FeatureEpsilon,
    FeatureWeightDecay,
    IdWeightDecay,
    TowerChannel,
    TowerConfig,
)


class YouTubeConfig(TowerConfig, frozen=True, kw_only=True):
    learning_rate: LearningRate = 0.3
    initial_norm: InitialNorm = 0.3
    epsilon: Epsilon = 0.0
    weight_decay: IdWeightDecay = 0.05
    feature_learning_rate: FeatureLearningRate = 0.05
    feature_epsilon: FeatureEpsilon = 0.0
    feature_weight_decay: FeatureWeightDecay = 0.05


class YouTube(TowerChannel):
    config: YouTubeConfig
    normalised = False
