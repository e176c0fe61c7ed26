import numpy as np
import pytest

from freshrecall.models.records import ItemRecord
from freshrecall.models.training import sampling
from freshrecall.models.training.frequency import ESTIMATE, probability, record_sighting
from freshrecall.ops.testing.engines import engine_with, events


def paper_errors(rate):
    """Yi et al.'s simulation: 1,000 items in batches of 128, with weights i ** 2 that flip after step 10,000."""
    random, estimates, errors = np.random.default_rng(0), np.zeros(1000, ESTIMATE), {}
    weights = np.arange(1000.0) ** 2
    for step in range(1, 20_001):
        q = (weights if step <= 10_000 else weights[::-1]) / weights.sum()
        for item in np.argpartition(random.exponential(size=1000) / (q + 1e-30), 128)[:128].tolist():
            record_sighting(estimates, item, step, rate)
        if step in (10_000, 10_500, 20_000):
            estimated = np.array([probability(estimates, item, step, rate, 0.01) for item in range(1000)])
            errors[step] = np.abs(estimated - 128 * q).sum() / 256
    return errors


def test_the_estimator_matches_the_papers_simulation():
    slow, fast = paper_errors(0.01), paper_errors(0.1)
    # The published algorithm with four hashes gives 0.049, 0.518, 0.061 and 0.094, 0.141, 0.105.
    assert slow[10_000] < 0.049
    assert slow[20_000] < 0.061
    assert fast[20_000] < 0.105
    assert fast[10_500] < 0.141 < slow[10_500] < 0.53


def test_a_new_item_is_not_taken_for_a_rare_one_and_a_gone_item_fades():
    estimates = np.zeros(1, ESTIMATE)
    for step in range(10**9, 10**9 + 200, 10):
        record_sighting(estimates, 0, step, 0.1)
    assert probability(estimates, 0, step, 0.1, 1e-6) == pytest.approx(0.1)
    assert probability(estimates, 0, step + 100_000, 0.1, 1e-6) < 2e-4


def test_an_item_that_fills_the_stream_has_probability_one():
    engine = engine_with("trending")
    engine.learn(events(*((f"u{n}", "only") for n in range(100))))
    assert probability(engine.arrays()["frequency"], 1, 100, 0.1, 0.5) == 1


def test_easy_negatives_follow_frequency_to_the_power_three_quarters():
    engine, shares = engine_with("trending", max_users=100_000), 1 / np.arange(1, 101)
    engine.change([ItemRecord(f"i{n}") for n in range(100)])
    drawn = np.random.default_rng(0).choice(100, 50_000, p=shares / shares.sum())
    engine.learn(events(*((f"u{n}", f"i{item}") for n, item in enumerate(drawn))))
    counts = np.bincount([sampling.easy_negative(engine.sampler, draw) for draw in range(50_000)])[1:]
    assert np.polyfit(np.log(shares), np.log(counts), 1)[0] == pytest.approx(0.75, abs=0.04)


def test_hot_positives_are_kept_by_the_word2vec_rule():
    assert sampling.keep_probability(0.1, 1e-3) == pytest.approx((10 + 1) / 100)
    assert sampling.keep_probability(1e-3, 1e-3) == sampling.keep_probability(0.5, 0.0) == 1


def test_hard_negatives_are_the_set_share_and_come_from_dislikes_impressions_and_the_same_category():
    engine = engine_with("trending", hard_negatives=0.3)
    engine.change([ItemRecord(name, {"category": name[0]}) for name in ("a1", "a2", "b1", "disliked", "shown")])
    engine.learn(events(("me", "disliked", "dislike"), ("me", "shown", "impression")))
    engine.learn(events(*((f"u{n}", ("a1", "a2", "b1")[n % 3]) for n in range(900))))
    drawn = [sampling.hard_negative(engine.sampler, engine.store.tables, 1, 1, draw) for draw in range(3000)]
    assert {engine.store.item_names[row] for row in drawn if row} == {"a1", "a2", "disliked", "shown"}
    assert np.mean(np.array(drawn) > 0) == pytest.approx(0.3, abs=0.03)
