"""Fills a short list with the most popular items of the whole catalogue, while eligible ones remain."""

from __future__ import annotations

import numpy as np

from freshrecall.models.channels.trending.channel import Trending
from freshrecall.models.pool.candidates import most_offered
from freshrecall.models.pool.eligibility import Eligibility, all_eligible
from freshrecall.models.retrieval.listing import Listing, append_fillers, keep_fillers
from freshrecall.state.jit.kernel import pinned
from freshrecall.state.tables.arrays import zeros

_TRIED_FOR_CATEGORIES = 8192  # a limit per category may leave a list short for good, so the search for more is bounded

_all_eligible = pinned(all_eligible)


class TopUp:
    def __init__(self, trending: Trending, source: int, listing: Listing, eligibility: Eligibility) -> None:
        """`source` is that channel's number."""
        self._trending, self._source, self._listing, self._eligibility = trending, source, listing, eligibility
        self._items, self._scores = zeros(most_offered(trending.store), np.int32), zeros(most_offered(trending.store))

    def __call__(self, k: int) -> None:
        listing, eligibility, items, scores = self._listing, self._eligibility, self._items, self._scores
        most, size = _TRIED_FOR_CATEGORIES if listing.draft[0]["max_per_category"] else len(items), 0
        while size < k:
            count = _all_eligible(eligibility, self._trending.store.clock["top_item"], most, items)
            if not (count := keep_fillers(listing, eligibility, items, count)):
                break
            self._trending.score(items, count, scores)
            size = append_fillers(listing, eligibility, items, scores, count, 1 << self._source)
