"""Two towers with an in-batch softmax (Yi et al. 2019).

    logit(user, item) = cosine(u, v) / temperature - log q(item)

The item tower sums the embeddings of the id and the features, so an item with no clicks has a vector. The negatives
are the batch's other items and some uniform ones, q comes from the streaming frequency estimate, and the
temperature is learned.
"""

from __future__ import annotations

from freshrecall.models.channels.towers.channel import TowerChannel


class TwoTower(TowerChannel):
    normalised = True
