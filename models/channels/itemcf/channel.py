"""Item-based collaborative filtering on decayed co-occurrence counts.

Each event pairs its item with the user's last `window` items, weighted by kind and by distance, and with a
sample of the other items of its visit. For a seed i,

    score(j) = count(i, j) / ((n(i) + shrink) ** 0.5 * (n(j) + shrink) ** damping)

and the scores from all seeds are summed, the newest weighing most.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.base import Channel, ChannelSteps, Input
from freshrecall.models.channels.config import Fraction, OtherSessionWeight, Power, Proposals, ProposerConfig, Weight
from freshrecall.models.channels.itemcf.counts import (
    MAX_NEIGHBOURS,
    PAIR,
    TOTAL,
    Counts,
    count_pairs,
    derive_damping,
    drop_neighbours,
)
from freshrecall.models.channels.itemcf.neighbours import (
    MAX_SEEDS,
    Neighbours,
    describe_neighbours,
    new_neighbours,
    offer_neighbours,
)
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.store.shared import RECENT, TICK
from freshrecall.models.training.examples import BASKET_SAMPLE, Examples
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ids import EVICTED_SHARE
from freshrecall.state.tables.ragged import clear_rows

_FLOOR = 0.003  # about the smallest sum that tells anything


class ItemCFConfig(ProposerConfig, frozen=True, kw_only=True):
    proposals: Proposals = 44
    window: Annotated[int, Meta(ge=1, le=RECENT, description="An event is paired with this many earlier items")] = 12
    near_power: Annotated[Power, Meta(description="A pair's count falls with its distance to this power")] = 0.3
    ordered_power: Annotated[Power, Meta(description="The same, for the counts that keep the order")] = 1.5
    basket_weight: Annotated[Weight, Meta(description="The count of two items of one visit")] = 1.0
    other_session_weight: OtherSessionWeight = 0.5
    shrink: Annotated[float, Meta(ge=0.01, le=1e6, description="Added to an item's clicks, against chance pairs")] = 6.0
    damping: Annotated[Fraction, Meta(description="A candidate's score is divided by its clicks to this power")] = 0.35
    half_life_days: Annotated[float, Meta(ge=1e-3, le=1e6, description="An item's pairs halve in this time")] = 365.0
    half_life_clicks: Annotated[float, Meta(ge=1, le=1e9, description="They also halve in this many clicks")] = 400.0
    seed_half_life_days: Annotated[
        float, Meta(ge=1, le=1e6, description="A seed's weight halves if it is this much older than the newest")
    ] = 90.0
    recent_decay: Annotated[Fraction, Meta(description="A seed's weight over that of the next newer one")] = 0.75
    history_power: Annotated[Power, Meta(description="In a flatter sum, weight falls with position to this power")] = (
        0.3
    )
    history_weight: Annotated[Weight, Meta(description="That flatter sum's part in the channel's own score")] = 0.1
    after_weight: Annotated[Weight, Meta(description="The part of items that came just after a seed")] = 0.2


class ItemCF(Channel):
    config: ItemCFConfig
    inputs = (
        Input("near_history", _FLOOR, prior=0.3),
        Input("near_recent", _FLOOR, prior=0.3),
        Input("after_recent", _FLOOR),
        Input("before_recent", _FLOOR),
        Input("near_last", _FLOOR),
        Input("after_last", _FLOOR),
        Input("before_last", _FLOOR),
        Input("last_count", floor=1),  # the clicks of the newest seed
        Input("best_score", _FLOOR),  # of the pool, which says how much this channel knows of the user
    )

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        config, distance = self.config, np.arange(1, self.config.window + 1, dtype=np.float32)
        growth_in_a_tick = TICK * 2 * (config.window + BASKET_SAMPLE) * MAX_NEIGHBOURS
        self.counts = Counts(
            rows=setup.item_ragged("rows", PAIR, self.store.settings.max_pairs + growth_in_a_tick),
            totals=setup.item_array("totals", TOTAL),
            damping=zeros(self.store.items.capacity),
            near_weights=distance**-config.near_power,
            ordered_weights=distance**-config.ordered_power,
            evened=zeros((2, config.window)),
            config=config.as_record(),
        )
        derive_damping(self.counts, self.store.items.used())

    def learn(self, examples: Examples) -> None:
        count_pairs(self.counts, examples)

    def new_scratch(self) -> Neighbours:
        back = np.arange(MAX_SEEDS)
        history, recent = (back + 1) ** -float(self.config.history_power), self.config.recent_decay**back
        return new_neighbours(self.store.items.capacity, history, recent)

    def steps(self, search: Search) -> ChannelSteps:
        return ChannelSteps(
            [Bound(offer_neighbours, self.counts, search.scratch, search.inlet)],
            [Bound(describe_neighbours, self.counts, search.scratch, search.pool, search.inputs, search.scores)],
        )

    def tick(self) -> None:
        """Over the cap, the longest idle items lose their rows."""
        rows, cap = self.counts.rows, self.store.settings.max_pairs
        if (excess := rows.usage[0]["held"] - cap) > 0:
            held = np.flatnonzero(rows.spans["room"][: self.store.items.used()])
            idle_first = held[np.argsort(self.store.tables.items["last_tick"][held], kind="stable")]
            freed = np.cumsum(rows.spans["room"][idle_first])
            clear_rows(rows, idle_first[: np.searchsorted(freed, excess + cap // EVICTED_SHARE) + 1])

    def drop_items(self, dropped: Array) -> None:
        drop_neighbours(self.counts, dropped)
        self.counts.damping[: len(dropped)][dropped] = 0
