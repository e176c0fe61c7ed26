"""Two towers with an in-batch softmax (Yi et al. 2019).

    logit(user, item) = cosine(u, v) / temperature - log q(item)

The item tower sums the embeddings of the id and the features, so an item with no clicks has a vector. The negatives
are the batch's other items and some uniform ones, q comes from the streaming frequency estimate, and the
temperature is learned.
"""

from __future__ import annotations

from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.towers.training import TowerChannel
from freshrecall.models.nn.embeddings import Steps


class TwoTower(TowerChannel):
    name = "two_tower"

    def __init__(self, wiring: Wiring) -> None:
        ids, features = Steps(rate=0.25, start=0.15, calm=50), Steps(rate=0.033, start=0, calm=100, decay=0.3)
        super().__init__(wiring, normalised=True, steps=ids, feature_steps=features)
