import csv
import json

import pandas as pd
import pytest

from freshrecall.ops.evaluation.visit_rows import spreadsheet_text, visits_writer
from freshrecall.ops.notebook import Recommender

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMULAS = ["=1+1", "+cmd", "-2+a", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "=a\nb", "#N/A", "'quoted"]
CONVERTED = [
    "007",
    "1e5",
    "12345678901234567890",
    "1.10",
    "3-4",
    "2024-01-31",
    "SEPT2",
    "1 March",
    "5%",
    "9:30 pm",
    "TRUE",
]
PLAIN = ["ann", "42", "u1", "e5", "mark7", "Zoë", 'a,"b"\nc', "3f2b8c1e-77aa-4c0e", "a=b"]


def test_text_is_marked_only_where_a_spreadsheet_would_change_it():
    assert [spreadsheet_text(text) for text in FORMULAS + CONVERTED] == [f"'{text}" for text in FORMULAS + CONVERTED]
    assert [spreadsheet_text(text) for text in PLAIN] == PLAIN


def test_every_format_holds_the_same_visits_and_keeps_users_text(tmp_path):
    names = ["=1+1", "007", 'a,"b"\nc', "Zoë"]
    plans = ["@home", 3, ["a", "b"], None]
    records = [
        {"type": "user", "user": name, "features": {"plan": plan}} for name, plan in zip(names, plans, strict=True)
    ]
    records += [{"user": name, "item": f"={n}", "ts": 1_700_000_000_000 + n} for n, name in enumerate(names * 2)]
    evaluation = Recommender(channels=["trending"]).evaluate(records, by="plan")
    for suffix in ("csv", "jsonl", "parquet"):
        visits_writer(tmp_path / f"visits.{suffix}")(evaluation.results)

    frame = pd.read_parquet(tmp_path / "visits.parquet")
    lines = [json.loads(line) for line in (tmp_path / "visits.jsonl").read_text().splitlines()]
    with (tmp_path / "visits.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(frame) == list(lines[0]) == list(rows[0]) == list(evaluation.visits())
    assert list(frame.user) == [line["user"] for line in lines] == names
    assert [row["user"] for row in rows] == ["'=1+1", "'007", *names[2:]]
    assert [row["user.plan"] for row in rows] == ["'@home", "3", '["a","b"]', ""]
    assert (list(frame.targets[0]), lines[0]["targets"], rows[0]["targets"]) == (["=4"], ["=4"], '["=4"]')
    assert (
        frame.ts[0]
        == pd.Timestamp(lines[0]["ts"])
        == pd.Timestamp(rows[0]["ts"])
        == pd.Timestamp(1_700_000_000_004, unit="ms", tz="UTC")
    )
