"""Exported vectors against the machines' own definitions. They may differ by a constant per user."""

from itertools import combinations

import numpy as np
import pytest
from river import facto

from freshrecall.models.channels.factorisation import bags
from freshrecall.models.channels.factorisation.machine import LINEAR, batch_loss
from freshrecall.models.records import Request
from freshrecall.models.training.frequency import ESTIMATOR_RATE, probability
from freshrecall.ops.testing.engines import shop_engine

USER = "shopper-1"


def scored_items(name):
    """For some items: the score less its frequency term, and all features as (key, field, value, embedding)."""
    engine, _ = shop_engine(name, count=3000)
    channel, query = engine.channels[name], engine.query_vector(name, Request(user=USER, context={"device": "phone"}))
    sides, frequencies = channel.machine.bags, channel.buffer.estimates
    for item in range(1, 13):
        channel.refresh(np.array([item], np.int32))
        bags.put_query(sides, engine._retriever._spaces[-1].pool)  # as the query left it
        bags.put_item(sides, 1, item)
        entries = sides.entries[: sides.ends[2]].tolist()
        assert {field for field, _, _ in entries} == set(range(bags.FIELDS))
        tables = sides.tables.by_field
        features = [(str(n), f, x, tables[f].vectors[row].astype(float)) for n, (f, row, x) in enumerate(entries)]
        clock = engine.store.clock
        share = probability(frequencies, item, clock["live_steps"], ESTIMATOR_RATE, 1 / clock["top_item"])
        relative = share * clock["top_item"] if frequencies[item]["sightings"] else 0.3
        frequency_term = channel.config.frequency_weight * np.log(relative + 0.3)
        yield float(query @ channel.index.vectors[item]) - frequency_term, features, channel.machine.interactions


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


def test_a_badly_ranked_click_keeps_its_gradient():
    channel = shop_engine("fm", count=500)[0].channels["fm"]
    batch, first = channel.batch, channel.buffer.examples[channel.batch.rows[0]]
    channel.machine.bags.tables.by_field[bags.ITEM_ID].vectors[first["item"], LINEAR] = -1e4
    batch_loss(channel.machine, channel.buffer, batch)
    assert np.isfinite(channel.machine.bags.gradients).all()
    assert batch.logits[0, 0] == pytest.approx(-first["weight"])
