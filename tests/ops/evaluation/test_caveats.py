"""Each fault of a log gets its warning, and no other."""

import numpy as np
import pandas as pd
import pytest

from freshrecall.ops.notebook import Recommender

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG, SIZE, START, MINUTE = np.random.default_rng(0), 400, 1_700_000_000_000, 60_000
ROWS = np.arange(SIZE)
TIMES = START + ROWS * MINUTE
LOG = pd.DataFrame({"user": RNG.integers(40, size=SIZE), "item": RNG.integers(500, size=SIZE), "ts": TIMES})
BY_ID = LOG.sort_values("item")
FUNNEL = LOG.iloc[ROWS // 2].assign(ts=TIMES, kind=["view", "purchase"] * (SIZE // 2))
CASES = {
    "sound": (LOG, {}, []),
    "no times": (LOG.drop(columns="ts"), {}, ["100% of the events have no time"]),
    "no times, by id": (BY_ID.drop(columns="ts"), {}, ["so it was shuffled"]),
    "made-up times": (BY_ID.assign(ts=TIMES), {}, ["in the order of their ids"]),
    "by user": (
        LOG.sort_values(["user", "ts"]),
        {"keep_order": True, "max_visits": 100},
        ["come after a later one", "grouped by user", "Too few users"],
    ),
    "dates": (LOG.assign(ts=START + ROWS // 20 * 1440 * MINUTE), {}, ["steps of 24 h"]),
    "order lines": (
        LOG.assign(user=ROWS // 4 % 40, ts=TIMES[ROWS // 4] + ROWS % 4),
        {},
        ["83% of the return visits come within a second"],
    ),
    "unknown kinds": (LOG.assign(kind=["click", "bounce"] * (SIZE // 2)), {}, ["unknown kinds, such as 'bounce'"]),
    "impressions": (LOG.assign(kind=np.where(ROWS % 3, "impression", "click")), {}, ["of the events are impressions"]),
    "purchases left out": (FUNNEL, {}, ["(100% of the kind purchase) are on items that they had before"]),
    "purchases too easy": (FUNNEL, {"task": "any"}, ["had within the hour"]),
}


def warnings_of(log, settings=None, **options):
    return Recommender(settings, channels=["trending"]).evaluate(log, **options).report.warnings


@pytest.mark.parametrize("case", CASES)
def test_a_log_is_warned_of_its_own_faults(case):
    log, options, expected = CASES[case]
    found = warnings_of(log, **options)
    assert len(found) == len(expected), found
    assert [words for words, warning in zip(expected, found, strict=True) if words not in warning] == []


def test_a_kind_that_has_a_weight_is_not_unknown():
    assert warnings_of(CASES["unknown kinds"][0], {"model.weights.bounce": 1}) == []


def test_a_profile_that_narrows_its_lists_and_expired_users_are_warned_of():
    (narrow,) = warnings_of(LOG, {"profiles.default.max_per_category": 2})
    assert "the baselines may offer" in narrow
    crowd = pd.DataFrame({"user": np.arange(5000) // 10, "item": np.arange(5000) * 7 % 1009})
    brief = {"model.max_users": 16, "model.user_retention_days": 1e-6}
    assert any("users passed their retention" in one for one in warnings_of(crowd, brief, max_visits=100))
