import json

import pyarrow.parquet as pq
import pytest

from freshrecall.models.records import Request
from freshrecall.ops.cli import main
from freshrecall.ops.notebook import Recommender

NOW = 1_767_300_000_000


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    recommender, path = Recommender(), tmp_path_factory.mktemp("export") / "state"
    recommender.add_items([{"item": f"i{n}", "price": n} for n in range(30)])
    recommender.learn({"user": f"u{n % 9}", "item": f"i{n * 7 % 30}", "ts": NOW - 10**6 + n} for n in range(80))
    recommender.hide("i0")
    recommender.save(path)
    return recommender, path


def export(shop, what, out, *flags):
    assert main(["export", what, "--from", str(shop[1]), "--out", str(out), "--ts", str(NOW), *flags]) == 0
    return pq.read_table(out).to_pylist() if out.suffix == ".parquet" else [*map(json.loads, out.open())]


def test_both_formats_hold_the_lists_that_requests_get(shop, tmp_path):
    flags = "--k", "3", "--filter", '{"price": {"$lt": 20}}', "--explain"
    lines, rows = (export(shop, "lists", tmp_path / name, *flags) for name in ("a.jsonl", "a.parquet"))
    lists = shop[0].candidates_for(k=3, filter={"price": {"$lt": 20}}, explain=True, ts=NOW)
    assert [(line["user"], line["items"]) for line in lines] == [(one.user, one.items) for one in lists]
    assert [(row["user"], row["rank"], row["item"], row["score_fm"]) for row in rows] == [
        (one.user, n + 1, item, one.explain["fm"][n]) for one in lists for n, item in enumerate(one.items)
    ]
    assert len(rows) == 27


def test_similar_items_and_vectors_leave_out_what_is_withdrawn(shop, tmp_path):
    similar = export(shop, "similar", tmp_path / "a.jsonl", "--relation", "together")
    assert {line["seed"]: line["items"] for line in similar} == {
        f"i{n}": shop[0].similar(f"i{n}", relation="together", ts=NOW).items for n in range(1, 30)
    }
    (tmp_path / "ids").write_text("\ufeffu3\r\n\r\n")
    (user,) = export(shop, "user-vectors", tmp_path / "u.parquet", "--ids", str(tmp_path / "ids"))
    items = export(shop, "item-vectors", tmp_path / "i.parquet")
    products = {row["item"]: sum(a * b for a, b in zip(row["vector"], user["vector"], strict=True)) for row in items}
    (answer,) = shop[0].engine.answer([Request(user="u3", channels=["fm"], k=5, ts=NOW)])
    assert len(products) == 29
    assert [products[item] for item in answer.items] == pytest.approx(answer.scores, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["lists", "--out", "a.csv"], ".parquet or .jsonl"),
        (["lists", "--out", "a.jsonl", "--filter", '{"price": {"lt": 5}}'], "`$lt`"),
        (["item-vectors", "--out", "a.parquet", "--channel", "itemcf"], "no vectors"),
        (["item-vectors", "--k", "5"], "--k is for lists"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(shop, tmp_path, monkeypatch, capsys, arguments, named):
    monkeypatch.chdir(tmp_path)
    assert main(["export", *arguments, "--from", str(shop[1])]) == 1
    assert named in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
