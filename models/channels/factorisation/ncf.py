"""Neural collaborative filtering (He et al. 2017): a network in place of the dot product.

    score = network(user * item, user, item)

The elementwise product gives it the paper's generalised matrix factorisation as a starting point.
"""

from __future__ import annotations

from freshrecall.models.channels.factorisation.rescoring import RescoringChannel


class NCF(RescoringChannel):
    bi_interaction = False
