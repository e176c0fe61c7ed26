"""Exported vectors against the machines' own definitions. They may differ by a constant per user."""

from itertools import combinations

import numpy as np
import pytest
from river import facto

from freshrecall.models.channels.factorisation import bags
from freshrecall.models.channels.factorisation import machine as factorisation
from freshrecall.models.channels.factorisation.machine import LINEAR
from freshrecall.models.records import Request
from freshrecall.ops.testing.engines import shop_engine

USER = "shopper-1"


def scored_items(name):
    """For some items: the exported score, and the features of user and item as (key, field, value, embedding)."""
    engine, _ = shop_engine(name, count=3000)
    channel, query = engine.channels[name], engine.query_vector(name, Request(user=USER))
    sides, user = channel.machine.bags, engine.store.users.find(USER)
    recent = [entry.item for entry in engine.history(USER) if entry.kind == "positive"]
    bags.put_user(sides, user, engine.store.items.rows(recent))
    for item in range(1, 13):
        channel.refresh(np.array([item], np.int32))
        entries = sides.entries[: sides.ends[2]].tolist()
        assert {field for field, _, _ in entries} == set(range(5))
        features = [(f"{f}:{row}", f, x, sides.tables.by_field[f].vectors[row].astype(float)) for f, row, x in entries]
        yield float(query @ channel.index.vectors[item]), features, channel.machine.interactions


def assert_equal_but_for_a_constant(pairs):
    ours, theirs = np.array(pairs).T
    assert np.ptp(ours) > 0.1
    assert ours - ours[0] == pytest.approx(theirs - theirs[0], abs=2e-4)


def test_fm_equals_the_quadratic_formula_and_river():
    by_formula, by_river = [], []
    for score, features, _ in scored_items("fm"):
        pairwise = sum(a[2] * b[2] * a[3][:LINEAR] @ b[3][:LINEAR] for a, b in combinations(features, 2))
        by_formula.append((score, pairwise + sum(x * v[LINEAR] for _, _, x, v in features)))
        model = facto.FMRegressor(n_factors=LINEAR)
        for key, _, _, vector in features:
            model.weights[key], model.latents[key] = vector[LINEAR], vector[:LINEAR]
        by_river.append((score, model.predict_one({key: x for key, _, x, _ in features})))
    assert_equal_but_for_a_constant(by_formula)
    assert_equal_but_for_a_constant(by_river)


def test_ffm_equals_a_sum_over_pairs_of_field_specific_vectors():
    def towards(meet, field, other):
        if {field, other} == {bags.ITEM_ID, bags.ITEM_FEATURE}:
            return meet.masks[field] * meet.own > 0
        across = (field < bags.ITEM_ID) != (other < bags.ITEM_ID)
        return meet.masks[field] * meet.masks[other] * meet.shared * across > 0

    pairs = []
    for score, features, meet in scored_items("ffm"):
        pairwise = sum(
            x * y * v[towards(meet, f, g)] @ w[towards(meet, g, f)]
            for (_, f, x, v), (_, g, y, w) in combinations(features, 2)
        )
        pairs.append((score, pairwise + sum(x * v[LINEAR] for _, _, x, v in features)))
    assert_equal_but_for_a_constant(pairs)


def test_a_badly_ranked_pair_keeps_its_gradient():
    machine = shop_engine("fm", count=500)[0].channels["fm"].machine
    for bag, item in ((1, 1), (2, 2)):
        bags.put_item(machine.bags, bag, item)
    machine.bags.tables.by_field[bags.ITEM_ID].vectors[2, LINEAR] = 1e4
    assert np.isfinite(factorisation.triple_loss(machine, 3, 1.0))
    assert machine.bags.gradients[machine.bags.ends[1], LINEAR] == pytest.approx(-1)
