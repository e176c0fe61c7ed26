"""The neural factorisation machine (He and Chua 2017).

    score = network(sum over pairs i < j of x[i] v[i] * x[j] v[j])

The products are elementwise, over the user's id, recent items and features and the item's id and features.
"""

from __future__ import annotations

from freshrecall.models.channels.factorisation.rescoring import RescoringChannel


class NFM(RescoringChannel):
    bi_interaction = True
