from collections import Counter, defaultdict

import numpy as np
import pytest

from freshrecall.models.channels.itemcf.channel import ItemCFConfig
from freshrecall.models.channels.itemcf.counts import MAX_NEIGHBOURS
from freshrecall.ops.testing.engines import START, ask, engine_with, events


def brute_force(rows, config):
    histories, totals, near, after = defaultdict(list), Counter(), Counter(), Counter()
    for user, item, kind in rows:
        weight = {"click": 1, "purchase": 3}[kind]
        totals[item] += weight
        for distance, earlier in enumerate(histories[user][::-1][: config.window], 1):
            near[item, earlier] = near[earlier, item] = near[item, earlier] + weight * distance**-config.near_power
            after[earlier, item] += weight * distance**-config.ordered_power
        histories[user].append(item)
    return totals, near, after


def stored_pairs(engine, item):
    arrays, store = engine.arrays(), engine.store
    start, size, _ = arrays["itemcf.rows.spans"][store.items.find(item)]
    return {store.item_names[row]: rest for row, *rest in arrays["itemcf.rows.cells"][start : start + size] if row}


OTHER_SETTINGS = {"window": 4, "near_power": 1, "ordered_power": 2, "shrink": 1, "damping": 0.8, "after_weight": 3}


@pytest.mark.parametrize("settings", [{}, OTHER_SETTINGS])
def test_counts_and_scores_equal_a_brute_force_count(settings):
    random = np.random.default_rng(1)
    rows = [
        (f"u{u}", f"i{i}", random.choice(["click", "purchase"])) for u in range(12) for i in random.permutation(8)[:6]
    ]
    rows = [rows[at] for at in random.permutation(len(rows))]
    engine, config = engine_with("itemcf", channel_configs={"itemcf": settings}), ItemCFConfig(**settings)
    engine.learn(events(*rows, gap=1))
    totals, near, after = brute_force(rows, config)
    for item in totals:
        expected = {b: [near[a, b], after[a, b], after[b, a]] for a, b in near if a == item}
        assert stored_pairs(engine, item) == {other: pytest.approx(sums, rel=1e-5) for other, sums in expected.items()}
    answer = ask(engine, items=["i0"], channels=["itemcf"], k=7)
    for other, score in zip(answer.items, answer.scores, strict=True):
        together = (1 + config.history_weight) * near["i0", other] + config.after_weight * after["i0", other]
        damping = (totals["i0"] + config.shrink) ** 0.5 * (totals[other] + config.shrink) ** config.damping
        assert score == pytest.approx(together / damping, rel=1e-4)
    assert answer.because == ["i0"] * 7


def test_a_row_stays_bounded_and_a_new_neighbour_still_displaces_old_ones():
    engine = engine_with("itemcf", max_users=50_000)
    old = [f"old{n % 1000}" for n in range(10_000)]
    mixed = [name for n in range(300) for name in ("new", *(f"old{(n * 9 + k) % 1000}" for k in range(9)))]
    engine.learn(events(*((f"u{n}", item) for n, other in enumerate(old + mixed) for item in ("hub", other)), gap=1))
    assert len(stored_pairs(engine, "hub")) <= MAX_NEIGHBOURS
    assert ask(engine, items=["hub"], channels=["itemcf"], k=1).items == ["new"]


def test_old_pairs_count_less_than_fresh_ones():
    engine = engine_with("itemcf")
    for years, other, users in ((0, "then", 8), (3, "now", 4)):
        rows = [(f"{other}{n}", item) for n in range(users) for item in ("hub", other)]
        engine.learn(events(*rows, start=START + years * 365 * 86_400_000))
    assert ask(engine, items=["hub"], channels=["itemcf"]).items == ["now", "then"]


def test_the_pairs_of_idle_items_go_when_all_rows_together_reach_their_cap():
    engine = engine_with("itemcf", max_pairs=4000)
    engine.learn(events(*((f"u{n // 4}", f"i{n}") for n in range(4096))))
    assert engine.arrays()["itemcf.rows.usage"]["held"][0] <= 4000
    assert stored_pairs(engine, "i4095")
    assert not stored_pairs(engine, "i0")
