"""A field-aware factorisation machine (Juan et al. 2016): a feature has one vector for each opposite field.

The fields are the user's id, recent items and features, and the item's id and features. Each pair of a user field and
an item field has a block of dimensions, and two more blocks join the item's id with its features.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.factorisation.bags import HISTORY, ITEM_FEATURE, ITEM_ID, USER_FEATURE, USER_ID
from freshrecall.models.channels.factorisation.machine import FactorisationChannel, Layout
from freshrecall.models.nn.embeddings import WIDTH

# Dimensions by pair of fields. Ids carry the most, so they get the most.
_PAIRS = dict(zip(product((USER_ID, HISTORY, USER_FEATURE), (ITEM_ID, ITEM_FEATURE)), (6, 2, 13, 3, 2, 1), strict=True))
_OWN = 2


def layout() -> Layout:
    masks, shared, own = (
        np.zeros((ITEM_FEATURE + 1, WIDTH), np.float32),
        np.zeros(WIDTH, np.float32),
        np.zeros(WIDTH, np.float32),
    )
    partner, start = np.arange(WIDTH), 0
    for fields, size in _PAIRS.items():
        masks[fields, start : start + size] = shared[start : start + size] = 1
        start += size
    of_id, of_features = np.arange(start, start + _OWN), np.arange(start + _OWN, start + 2 * _OWN)
    masks[ITEM_ID, of_id] = masks[ITEM_FEATURE, of_features] = own[of_id] = own[of_features] = 1
    partner[of_id], partner[of_features] = of_features, of_id
    return Layout(masks, shared, own, partner)


class FFM(FactorisationChannel):
    name = "ffm"

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring, layout())
