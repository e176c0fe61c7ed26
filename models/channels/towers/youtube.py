"""YouTube's candidate network (Covington, Adams and Sargin 2016).

Pooled history, user features and the example's age go through a tower. The loss is a softmax over the clicked item and
negatives sampled by frequency ** 0.75, corrected for that sampling. The output weights are the item vectors, and a
query has age zero.
"""

from __future__ import annotations

from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.towers.training import TowerChannel
from freshrecall.models.nn.embeddings import Steps


class YouTube(TowerChannel):
    name = "youtube"
    needs_negatives = True

    def __init__(self, wiring: Wiring) -> None:
        ids, features = Steps(rate=0.3, start=0.3, decay=0.05), Steps(rate=0.05, start=0, decay=0.05)
        super().__init__(wiring, normalised=False, steps=ids, feature_steps=features)
