"""A field-aware factorisation machine (Juan et al. 2016): a feature has one vector for each opposite field.

The fields are the user's id, items, and features or context, and the item's id and features. Each pair of a user field
and an item field has a block of dimensions, and two more blocks join the item's id with its features.
"""

from __future__ import annotations

import numpy as np

from freshrecall.models.channels.factorisation.bags import (
    CONTEXT,
    FIELDS,
    HISTORY,
    ITEM_FEATURE,
    ITEM_ID,
    LATEST,
    USER_FEATURE,
    USER_ID,
)
from freshrecall.models.channels.factorisation.fm import FM
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.state.tables.arrays import Array, zeros

# Ids carry the most, so they get the most.
_DIMENSIONS = {
    (USER_ID, ITEM_ID): 6,
    (USER_ID, ITEM_FEATURE): 2,
    (HISTORY, ITEM_ID): 13,
    (HISTORY, ITEM_FEATURE): 3,
    (USER_FEATURE, ITEM_ID): 2,
    (USER_FEATURE, ITEM_FEATURE): 1,
}
_OWN_DIMENSIONS = 2  # of the item's id for its features, and as many the other way


class FFM(FM):
    @staticmethod
    def dimensions() -> tuple[Array, Array, Array, Array]:
        masks, shared, own, partner, start = zeros((FIELDS, WIDTH)), zeros(WIDTH), zeros(WIDTH), np.arange(WIDTH), 0
        for fields, size in _DIMENSIONS.items():
            masks[fields, start : start + size] = shared[start : start + size] = 1
            start += size
        of_id = np.arange(start, start + _OWN_DIMENSIONS)
        of_features = of_id + _OWN_DIMENSIONS
        masks[ITEM_ID, of_id] = masks[ITEM_FEATURE, of_features] = own[of_id] = own[of_features] = 1
        partner[of_id], partner[of_features] = of_features, of_id
        masks[CONTEXT], masks[LATEST] = masks[USER_FEATURE], masks[HISTORY]
        return masks, shared, own, partner
