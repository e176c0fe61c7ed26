"""`replay`, `evaluate` and `send`, as a user runs them."""

import json
import math
import random
from collections import defaultdict

import pytest

from freshrecall.ops.cli import main
from freshrecall.ops.notebook import Recommender

START = 1_700_000_000_000


def shop_log(count=600, seed=0):
    """Users keep to one of four shelves. Times tie often, so visits interleave."""
    draw = random.Random(seed)
    users = [draw.randrange(10 + n // 12) for n in range(count)]
    users = [users[n - 2] if n % 4 > 1 and draw.random() < 0.5 else user for n, user in enumerate(users)]
    return [
        {"user": f"u{user}", "item": f"i{user % 4}-{draw.randrange(40)}", "ts": START + n // 4 * 60_000}
        for n, user in enumerate(users)
    ]


@pytest.fixture
def write(tmp_path):
    def write(records, name="log.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture
def run(capfd):
    """Gives standard output; `run.notes` is standard error."""

    def run(*argv, status=0):
        code = main(list(map(str, argv)))
        out, run.notes = capfd.readouterr()
        assert code == status, run.notes
        return out

    return run


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def test_replay_writes_a_list_for_each_user_event_or_request(run, write, tmp_path):
    log = shop_log(200)
    path = write([*log[:100], {"type": "request", "id": "r", "user": "u1", "k": 3}, *log[100:]])
    run("replay", path, "--out", tmp_path / "out.jsonl")
    final = parsed((tmp_path / "out.jsonl").read_text())
    assert sorted(one["user"] for one in final) == sorted({event["user"] for event in log})
    each = parsed(run("replay", path, "--emit", "events"))
    assert [(one["user"], one["seq"]) for one in each] == [(event["user"], n) for n, event in enumerate(log, 1)]
    assert each[-1] in final
    (reply,) = parsed(run("replay", path, "--emit", "requests"))
    assert (reply["request"], reply["seq"], len(reply["items"])) == ("r", 100, 3)


def test_a_request_that_cannot_be_answered_gets_an_error_and_the_rest_go_on(run, write):
    asks = [{"type": "request", "id": name, "user": "u1", "channels": [name]} for name in ("mf", "itemcf")]
    flags = ("--emit", "requests", "--channels", "itemcf")
    refused, answered = parsed(run("replay", write([*shop_log(50), *asks]), *flags))
    assert (refused["items"], "mf" in refused["error"]["message"], bool(answered["items"])) == ([], True, True)
    run("replay", write([*shop_log(50), asks[0]]), *flags, status=1)


def test_replay_in_two_runs_on_a_data_folder_equals_one_run(run, write, tmp_path):
    log, state = shop_log(), tmp_path / "state"
    assert run("replay", write(log[:300]), "--data-dir", state, "--channels", "itemcf,two_tower") == ""
    resumed = run("replay", write(log[300:]), "--data-dir", state, "--out", "-")
    assert resumed == run("replay", write(log), "--channels", "itemcf,two_tower")
    assert Recommender.load(state).engine.stats().events == len(log)


def test_bad_rows_are_reported_and_stop_only_a_strict_run(run, tmp_path):
    (path := tmp_path / "log.csv").write_text("user,item\na,1\n,\x1b[2J\nb,2\n")
    assert len(parsed(run("replay", path, "--bad-rows", tmp_path / "bad.jsonl"))) == 2
    assert "line 3: `user` is missing" in run.notes
    assert [(bad["line"], bad["cause"]) for bad in parsed((tmp_path / "bad.jsonl").read_text())] == [(3, "missing_id")]
    run("replay", path, "--strict", "--out", tmp_path / "out.jsonl", status=1)
    assert not (tmp_path / "out.jsonl").exists()


def test_a_catalogue_and_a_log_with_no_headers_are_named_apart_and_the_kinds_are_reported(run, tmp_path):
    (log := tmp_path / "ratings.dat").write_text("u::1::5\nu::2::1\n")
    (items := tmp_path / "movies.dat").write_text("1::Up, Away::Drama|Comedy\n")
    names = ("--columns", "user,item,rating", "--items-columns", "item,-,genres")
    assert parsed(run("send", "--dry-run", log, "--items", items, *names, "--patch", "--id-prefix", "r")) == [
        {"type": "item", "item": "1", "patch": {"genres": ["Drama", "Comedy"]}},
        {"user": "u", "item": "1", "kind": "click", "id": "r-0"},
        {"user": "u", "item": "2", "kind": "dislike", "id": "r-1"},
    ]
    assert "  1 click: click, weight 1\n  1 dislike: dislike\n  `rating` seems to run from 1 to 5" in run.notes
    run("send", "--dry-run", log, *names, status=1)
    run("send", "--dry-run", log, *names[:2], "--patch", status=1)


def test_an_input_is_never_overwritten(run, write):
    path = write(shop_log(5))
    run("replay", path, "--out", path, status=1)
    assert parsed(path.read_text()) == shop_log(5)


def test_evaluate_agrees_with_scoring_a_replay_from_outside(run, write, monkeypatch):
    monkeypatch.setattr("freshrecall.streams.files.json_rows.CHUNK_CHARACTERS", 500)  # cuts visits in two
    log, visits, seen, stream, targets = shop_log(), defaultdict(list), defaultdict(set), [], []
    for event in log:
        visits[event["ts"], event["user"]].append(event)
    for (ts, user), events in visits.items():
        items = {event["item"] for event in events}
        if ts >= log[len(log) // 2]["ts"] and seen[user] and items - seen[user]:
            stream.append({"type": "request", "user": user, "ts": ts})
            targets.append(items - seen[user])
        stream += events
        seen[user] |= items
    answers = parsed(run("replay", write(stream), "--emit", "requests"))
    sums = defaultdict(float)
    for answer, wanted in zip(answers, targets, strict=True):
        ranks = [rank for rank, item in enumerate(answer["items"][:10], 1) if item in wanted]
        sums["recall"] += len(ranks) / len(wanted)
        sums["deep_recall"] += len(wanted.intersection(answer["items"])) / len(wanted)
        sums["mrr"] += 1 / ranks[0] if ranks else 0
        sums["ndcg"] += sum(1 / math.log2(r + 1) for r in ranks) / sum(1 / math.log2(r + 2) for r in range(len(wanted)))

    report = json.loads(run("evaluate", write(log), "--json", "-k", "10"))
    blend = report["systems"]["blend"]
    assert report["visits"]["returning_users"] == len(targets) == sum(period["visits"] for period in report["periods"])
    assert sums["recall"] > 0
    for name, total in sums.items():
        assert blend["returning_users"][name] == pytest.approx(total / len(targets), abs=1e-5)
    offered = {item for answer in answers for item in answer["items"][:10]}
    assert blend["coverage"] == pytest.approx(len(offered) / len({event["item"] for event in log}), abs=1e-5)


def test_evaluate_keeps_new_users_new_items_and_negative_events_apart(run, write):
    history = [("a", "old"), ("b", "old"), ("c", "old"), ("d", "x"), ("e", "x"), ("e", "y", "impression")]
    tested = [("f", "old"), ("d", "old"), ("a", "new"), ("a", "old"), ("b", "x", "dislike"), ("b", "x")]
    path = write(dict(zip(("user", "item", "kind"), row, strict=False)) for row in history + tested)
    report = json.loads(run("evaluate", path, "--json", "--new-below", "1"))
    assert report["visits"] == {"returning_users": 2, "new_users": 1, "new_items": 1}
    blend = report["systems"]["blend"]
    assert [blend[segment]["recall"] for segment in report["visits"]] == [0.5, 1.0, 0.0]


def test_evaluate_samples_a_long_log_and_says_when_nothing_can_be_scored(run, write):
    report = json.loads(run("evaluate", write(shop_log()), "--json", "--max-visits", "60"))
    assert (report["events"], report["sampled"]) == (600, 0.2)
    assert 20 < report["visits"]["returning_users"] < 60
    run("evaluate", write({"user": n, "item": n} for n in range(9)), status=1)
    assert "nothing to score" in run.notes


def test_the_report_names_its_features_and_keeps_file_names_as_text(run, write, tmp_path):
    write([{"item": "i0-1", "<script>": "x"}], "items.jsonl")
    events, page = write(shop_log(), "events.<img>.jsonl"), tmp_path / "report.html"
    text = run("evaluate", events, "--html", page, "--channels", "itemcf")
    assert "items.jsonl: 1 item" in run.notes
    labels = [line.split("  ")[0] for line in text.split("\n\n")[1].splitlines()[-4:]]
    assert labels == ["blend", "itemcf", "baseline: popular", "baseline: trending"]
    html = page.read_text()
    assert (html.count("<polyline"), "<img" in html, "&lt;img&gt;" in html) == (2, False, True)
    run("evaluate", events, "--no-features", "--channels", "itemcf")
    assert "items.jsonl" not in run.notes


def test_the_compared_file_stands_in_for_config_and_wins_over_flags(run, write, tmp_path):
    (current := tmp_path / "current.toml").write_text("[model]\nseed = 1\n")
    (other := tmp_path / "other.toml").write_text("[profiles.default]\nk = 30\n")
    flags = ("--config", current, "--channels", "itemcf", "--set", "profiles.default.k=40")
    out = tmp_path / "visits.jsonl"
    report = json.loads(run("evaluate", write(shop_log()), *flags, "--compare", other, "--json", "--out", out))
    assert report["comparison"]["changes"] == ["model.seed: 1 -> 0", "profile.k: 40 -> 30"]
    recalls = [visit["other.blend.recall"] for visit in parsed(out.read_text()) if visit["history"]]
    theirs = report["comparison"]["systems"]["blend"]["returning_users"]
    assert sum(recalls) / len(recalls) == pytest.approx(theirs["recall"], abs=1e-5)


def test_evaluate_prints_a_task_a_split_and_its_warnings_within_80_columns(run, write):
    users = write([{"user": f"u{n}", "plan": ("free", "paid")[n % 2]} for n in range(60)], "plans.jsonl")
    log = write({"user": event["user"], "item": event["item"]} for event in shop_log())
    text = run("evaluate", log, "--users", users, "--by", "plan", "--task", "any", "--channels", "itemcf")
    assert ("baseline: own_items" in text, "\nBy plan: " in text, "\npaid " in text) == (True, True, True)
    warning = run.notes[run.notes.index("Warning: 100% of the events have no time") :]
    assert max(map(len, (text + warning).splitlines())) <= 80


def test_evaluate_refuses_a_bad_comparison_or_output_before_it_reads_the_log(run, tmp_path):
    (other := tmp_path / "other.toml").write_text("")
    for flags, cause in {
        ("--compare", tmp_path / "absent.toml"): "cannot read the settings file",
        ("--out", "visits.xlsx"): "cannot tell the format of visits.xlsx",
    }.items():
        run("evaluate", tmp_path / "unread.csv", *flags, status=1)
        assert cause in run.notes
    (current := tmp_path / "current.toml").write_text("[profiles.home]\nk = 5\n")
    run("evaluate", tmp_path / "unread.csv", "--config", current, "--profile", "home", "--compare", other, status=1)
    assert f"{other}: there is no profile 'home'" in run.notes


def test_a_seeded_worker_counts_the_overlap_of_two_files_once(run, write, deployment, tmp_path):
    log, state = shop_log(), tmp_path / "seed"
    run("replay", write(log[:200]), "--data-dir", state)
    worker = deployment.serve("--data-dir", str(state))
    catalogue = write([{"sku": "i0-1", "hidden": True}], "catalogue.jsonl")
    where = ("--brokers", deployment.brokers, "--prefix", deployment.prefix)
    run("send", write(log[200:500]), "--items", catalogue, *where)
    assert f"1 records on {deployment.prefix}.catalog and 300 records on {deployment.prefix}.events" in run.notes
    run("send", write(log[400:]), *where)
    worker.wait(events=600, lag=0)
    assert "i0-1" not in worker.get("/candidates/nobody?k=1000")["items"]
    worker.stop()
    run("replay", write(log), "--data-dir", state, status=1)
    assert "belongs to a worker" in run.notes
