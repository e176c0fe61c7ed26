"""Floors on candidate quality: on simulated traffic always, and on the real logs where they are beside the checkout."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.ops.testing.engines import ask, shop_engine
from tests.support.programs import run

SHARED = Path(__file__).resolve().parents[3] / "shared"
REQUIRED = {"yoochoose-100k": 0.565, "deskdrop": 0.795, "ml-100k": 0.335, "movietweetings-100k": 0.345}
FLOORS = dict.fromkeys(CHANNEL_NAMES, 0.2) | {"fm": 0.13, "ffm": 0.12, "content": 0.05, "trending": 0.05, "blend": 0.3}


@pytest.fixture(scope="module")
def simulated():
    engine, shop = shop_engine(*CHANNEL_NAMES, items=2000, users=3000, count=30_000)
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
        seen = {entry.item for entry in engine.history(user, 10_000) if entry.kind == "positive"}
        if seen and item not in seen and kind not in ("impression", "dislike"):
            hits.append(item in ask(engine, user, ts=coming.ts[n], k=100).items[:20])
        engine.learn(coming[n : n + 1])
    assert np.mean([trial["blend"] for trial in engine.take_trials()]) == pytest.approx(np.mean(hits), abs=0.01)


@pytest.mark.parametrize("log", REQUIRED)
def test_default_settings_meet_the_required_recall(log):
    if not (SHARED / "data" / log).exists():
        pytest.skip(f"the log {log} may not be redistributed, and is not in {SHARED / 'data'}")
    command = [sys.executable, "-B", SHARED / "quality" / "scorecard.py", SHARED / "data" / log]
    result = json.loads(run(*command, check=True, timeout=None).stdout)
    assert result["recall@20"] >= REQUIRED[log]
    assert result["seen items offered"] == 0
