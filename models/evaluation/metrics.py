"""How well one list did for one visit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple


class Metrics(NamedTuple):
    recall: float
    deep_recall: float  # in the whole list; the others stop at k
    ndcg: float
    mrr: float


_MISS = Metrics(0.0, 0.0, 0.0, 0.0)


def score_list(items: Sequence[str], targets: Set[str], k: int) -> Metrics:
    found = [rank for rank, item in enumerate(items, 1) if item in targets]
    if not found:
        return _MISS
    ranks = [rank for rank in found if rank <= k]
    ndcg = _gain(ranks) / _gain(range(1, min(len(targets), k) + 1))
    return Metrics(len(ranks) / len(targets), len(found) / len(targets), ndcg, 1 / ranks[0] if ranks else 0.0)


def _gain(ranks: Iterable[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)
