"""Floors on candidate quality: on simulated traffic always, and on the real logs where they are beside the checkout."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.ops.notebook import Recommender
from freshrecall.ops.testing.engines import ask, shop_engine
from tests.support.programs import run

SHARED = Path(__file__).resolve().parents[3] / "shared"
# A little under the figures of docs/quality.md, which move by about 0.002 with the seed. diginetica is past the youth.
LOG_FLOORS = {
    ("new", "yoochoose-100k"): (0.571, 0.670),
    ("new", "deskdrop"): (0.799, 0.846),
    ("new", "ml-100k"): (0.340, 0.530),
    ("new", "movietweetings-100k"): (0.346, 0.438),
    ("new", "online-retail"): (0.138, 0.222),
    ("new", "diginetica"): (0.483, 0.643),
    ("any", "online-retail"): (0.278, 0.410),
    ("first", "yoochoose-100k"): (0.217, 0.346),
}
# Trending's half-life in hours, and the Recall@20 that the scorecard's own baselines get. They break ties another way.
BASELINE_RECALLS = {
    ("new", "ml-100k"): (2000, {"popular": 0.1228, "trending": 0.1235}),
    ("any", "yoochoose-100k"): (6, {}),
    ("first", "yoochoose-100k"): (6, {"trending": 0.217}),
}
CHANNELS = [name for name in CHANNEL_NAMES if name != "repeat"]
FLOORS = dict.fromkeys(CHANNELS, 0.2) | {"content": 0.012, "trending": 0.05, "blend": 0.3}


@pytest.fixture(scope="module")
def simulated():
    engine, shop = shop_engine(*CHANNEL_NAMES, items=2000, users=3000, count=20_000)
    trials = engine.take_trials()
    return engine, shop, {name: np.mean([trial[name] for trial in trials]) for name in FLOORS}


@pytest.mark.parametrize("name", FLOORS)
def test_recall_on_the_simulated_shop(simulated, name):
    assert simulated[2][name] >= FLOORS[name]  # random picks would score 0.01


def test_the_blend_beats_every_channel(simulated):
    assert max(simulated[2], key=simulated[2].get) == "blend"


def test_live_recall_agrees_with_asking_from_outside(simulated):
    engine, shop, _ = simulated
    coming, hits = shop.events(2000), []
    engine.take_trials()
    for n, (user, item, kind) in enumerate(zip(coming.users, coming.items, coming.kinds, strict=True)):
        seen = {entry.item for entry in engine.history(user, 10_000) if entry.kind != "impression"}
        if seen and item not in seen and kind not in ("impression", "dislike"):
            hits.append(item in ask(engine, user, ts=coming.ts[n]).items[:20])
        engine.learn(coming[n : n + 1])
    assert np.mean([trial["blend"] for trial in engine.take_trials()]) == pytest.approx(np.mean(hits), abs=0.01)


def scorecard(log, task, *replay_flags):
    """Scores `freshrecall replay` from outside, with code that shares nothing with `evaluate`."""
    if not (SHARED / "data" / log).exists():
        pytest.skip(f"the log {log} may not be redistributed, and is not in {SHARED / 'data'}")
    command = [sys.executable, "-B", SHARED / "quality" / "scorecard.py", SHARED / "data" / log, "--task", task]
    return json.loads(run(*command, "--", *replay_flags, check=True, timeout=None).stdout)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "log"), list(LOG_FLOORS))
def test_default_settings_hold_their_recall_on_real_logs(task, log):
    result = scorecard(log, task)
    at_20, at_50 = LOG_FLOORS[task, log]
    assert (result["recall@20"] >= at_20, result["recall@50"] >= at_50) == (True, True), result
    assert result["seen items offered"] == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("task", "log"), BASELINE_RECALLS)
def test_evaluate_agrees_with_the_scorecard_and_its_baselines_on_real_logs(task, log):
    outside, (hours, baselines) = scorecard(log, task, "--channels", "itemcf,repeat"), BASELINE_RECALLS[task, log]
    paths = {name: SHARED / "data" / log / f"{name}s.parquet" for name in ("item", "user")}
    # The scorecard sends them in the order of their ids, and the model's random draws follow that order.
    tables = {f"{name}s": pd.read_parquet(path).sort_values(name) for name, path in paths.items() if path.exists()}
    recommender, events = Recommender(channels=["itemcf", "repeat"]), SHARED / "data" / log / "events.parquet"
    visits = recommender.evaluate(events, **tables, task=task, max_visits=50_000, half_life=hours).visits()
    ours = visits[["blend.recall", "blend.deep_recall", "blend.mrr"]].mean().round(4)
    assert list(ours) == [outside["recall@20"], outside["recall@50"], outside["mrr@20"]]
    assert {name: visits[f"baseline.{name}.recall"].mean() for name in baselines} == pytest.approx(baselines, abs=0.001)
