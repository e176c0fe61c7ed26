"""Parts the items that are related to one into those like it, and those that go with it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from freshrecall.models.channel_names import CONTENT
from freshrecall.models.records import Relation
from freshrecall.state.tables.arrays import Array

TOGETHER_BY = "itemcf"
_TINY = 1e-9
# Logits. Those of likeness are for each unit of it, and the others are the powers of a probability or a score.
_ALIKE_LIKENESS, _ALIKE_BLEND = 20.0, 0.25
_TOGETHER_LIKENESS, _TOGETHER_BLEND = -6.0, 0.05  # more of the blend would give best-sellers for every seed
_KINDRED = 0.25  # likeness up to this is not held against a complement, which is often of the same range or brand
_PAIRS_FLOOR = 1e-4  # of the best pair's score: low enough that an item with no pair comes after any substitute


def relate(relation: Relation, own: Mapping[str, Array], blend: Array) -> None:
    """Replaces the blend's probabilities for a pool. `own` has each channel's scores for it."""
    likeness = own.get(CONTENT, np.zeros(len(blend)))
    if relation == "alike":
        logits = _ALIKE_LIKENESS * likeness + _ALIKE_BLEND * np.log(blend + _TINY)
    else:
        pairs = own.get(TOGETHER_BY, blend)
        logits = np.log(pairs + _PAIRS_FLOOR * pairs.max() + _TINY) + _TOGETHER_BLEND * np.log(blend + _TINY)
        logits += _TOGETHER_LIKENESS * np.maximum(likeness - _KINDRED, 0)
    odds = np.exp(logits - logits.max())
    blend[:] = odds / odds.sum()
