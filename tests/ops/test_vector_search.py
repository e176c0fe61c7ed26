import re
import time
from pathlib import Path

import pytest

from freshrecall.models.engine import Engine
from freshrecall.ops.cli import main
from freshrecall.ops.demo.simulator import Shop
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.streams.journal.header import open_state
from tests.support.workers import wait_for

PAGE = Path(__file__).parents[2] / "docs" / "milvus.md"


def test_the_documented_search_of_a_workers_milvus_agrees_with_the_engine_in_its_snapshot(deployment, tmp_path):
    worker = deployment.serve(env={"FRESHRECALL_MILVUS_ENABLED": "true"})
    events = Shop(300, 50).events(2000)
    deployment.send({"user": user, "item": item} for user, item in zip(events.users, events.items, strict=True))
    worker.wait(events=2000, lag=0)
    assert main(["snapshot", str(tmp_path / "state"), "--from", worker.url]) == 0
    saved = read_snapshot(tmp_path / "state")
    header, arrays = open_state(saved)
    engine = Engine(header.settings, arrays)
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1].replace("http://127.0.0.1:8080", worker.url)
    learned = time.monotonic()

    def published():
        asked, milvus = time.monotonic(), worker.get("/status")["milvus"]
        return milvus["complete"] and milvus["behind_seconds"] < asked - learned

    wait_for(published, "Milvus Lite", 120)
    exec(example, names := {})
    items, scores = engine.search("fm", names["query"]["vector"], 10, exact=True)
    assert names["query"]["known"]
    assert [hit["item"] for hit in names["hits"]] == items
    assert [hit["distance"] for hit in names["hits"]] == pytest.approx(scores.tolist(), abs=1e-4)
