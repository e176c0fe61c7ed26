"""The routes for rankers and producers, on one real worker. `call` also checks every answer against OpenAPI."""

import gzip
import json
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlencode

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.ops.web.limits import BODIES_IN_FLIGHT
from freshrecall.ops.web.operations import OPERATIONS
from freshrecall.ops.web.schemas import openapi_document, record_schema
from freshrecall.state.storage.snapshots import read_snapshot
from tests.support.http_calls import AWKWARD_IDS, call, in_path
from tests.support.workers import Deployment, wait_for

SHOES, HATS = [f"shoe{n}" for n in range(10)], [f"hat{n}" for n in range(10)]
CATALOGUE = [
    {"type": "item", "item": item, "features": {"category": category, "size": 40 + n % 2, "sale": n < 3}}
    for category, items in (("shoes", SHOES), ("hats", HATS))
    for n, item in enumerate(items)
]
PHONE = {"device": "phone", "hour": 7}
CLICKS = [
    *(  # with times of their own, or the moments of arrival would decide which clicks form a visit
        {"user": f"u{n}", "item": (SHOES, HATS)[n % 2][(n // 2 + step) % 10], "ts": 1_700_000_000 + step}
        | ({"context": PHONE} if n % 2 else {})
        for n in range(60)
        for step in range(3)
    ),
    *({"user": name, "item": name} for name in AWKWARD_IDS),
    {"user": "ann", "item": "shoe0", "ts": 1_700_000_000},
    {"user": "ann", "item": "hat0", "kind": "dislike", "ts": 1_700_000_001},
]
EVERY_ITEM = {*SHOES, *HATS, *AWKWARD_IDS}


@pytest.fixture(scope="module")
def site(brokers, tmp_path_factory):
    with Deployment(brokers, tmp_path_factory.mktemp("http")) as deployment:
        worker = deployment.serve("--set", "profiles.short.k=3", "--set", "http.max_body_bytes=1000000")
        assert call(worker, "/events", CATALOGUE + CLICKS).status == 200
        worker.wait(events=len(CLICKS), lag=0)
        yield deployment


@pytest.fixture
def worker(site):
    return site.workers[0]


def items(worker, path, **query):
    answer = call(worker, f"{path}?{urlencode(query, doseq=True)}")
    assert answer.status == 200, answer.body
    return answer.json["items"]


def test_a_user_gets_every_eligible_item_and_the_best_first(worker):
    answer = call(worker, "/candidates/ann").json
    assert answer["user"] == "ann"
    assert set(answer["items"]) == EVERY_ITEM - {"shoe0", "hat0"}
    assert answer["scores"] == sorted(answer["scores"], reverse=True)
    assert set(items(worker, "/candidates/ann", channels="itemcf", k=2)) < set(SHOES)


def test_k_and_profiles_set_the_length(worker):
    assert len(items(worker, "/candidates/ann", k=7)) == 7
    assert len(items(worker, "/candidates/ann", profile="short")) == 3
    assert len(items(worker, "/candidates/ann", profile="short", k=5)) == 5


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"filter": '{"category": "hats"}'}, HATS),
        ({"filter.category": "hats"}, HATS),
        ({"filter.category": ["hats", "shoes"]}, HATS + SHOES),
        ({"filter.category": "hats", "filter.size": "41"}, HATS[1::2]),
        ({"filter": '{"category": "shoes"}', "filter.sale": "true"}, SHOES[:3]),
        ({"filter.category": "boats"}, []),
        ({"filter.size.$gt": 40, "filter.category.$ne": "hats"}, SHOES[1::2]),
        (
            {"filter": '{"$or": [{"sale": true}, {"size": {"$lte": 40}}]}', "filter.category": "hats"},
            {*HATS[:3], *HATS[::2]},
        ),
    ],
)
def test_both_forms_of_filter_find_exactly_their_items(worker, query, expected):
    assert set(items(worker, "/candidates/stranger", **query)) == set(expected)


def test_exclude_takes_repeats_and_commas_but_keeps_an_id_with_a_comma_whole(worker):
    left = items(worker, "/candidates/stranger", exclude=["hat1,hat2", "hat3", "{braces}\\,comma"])
    assert EVERY_ITEM - set(left) == {"hat1", "hat2", "hat3", "{braces}\\,comma"}


def test_similar_items_leave_out_the_item_itself(worker):
    similar = items(worker, "/items/shoe4/similar", channels="itemcf", k=4, exclude="shoe3")
    assert set(similar[:3]) == {"shoe2", "shoe5", "shoe6"}
    assert not {"shoe4", "shoe3"} & set(similar)


@pytest.mark.parametrize("name", AWKWARD_IDS)
def test_awkward_ids_work_in_the_path_and_in_the_query(worker, name):
    for segment, query in ((in_path(name), ""), ("-", urlencode({"id": name}))):
        assert [entry["item"] for entry in call(worker, f"/users/{segment}/history?{query}").json["history"]] == [name]
        assert call(worker, f"/users/{segment}/vector?{query}").json["known"]
        assert EVERY_ITEM - set(call(worker, f"/candidates/{segment}?{query}").json["items"]) == {name}
        assert EVERY_ITEM - set(call(worker, f"/items/{segment}/similar?{query}").json["items"]) == {name}


def test_any_text_survives_the_path(worker):
    pieces = st.sampled_from(
        ["%", "25", "2F", "2f", "/", ".", "+", " ", "?", "#", "\r\n", "\\", "é", "靴", ";", "{", "a"]
    )

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.lists(pieces, min_size=1, max_size=6).map("".join))
    def survives(name):
        assert call(worker, f"/candidates/{in_path(name)}?k=1").json["user"] == name

    survives()


def test_posted_requests_are_answered_in_order_and_like_gets(worker):
    basket = {"id": 7, "items": ["hat4"], "k": 2, "channels": ["itemcf"]}
    one = call(worker, "/candidates", basket).json
    assert (one["user"], one["request"]) == (None, "7")
    assert set(one["items"]) == {"hat3", "hat5"}
    mixed = call(worker, "/candidates", [{"user": "u1", "profile": "short"}, basket, {"user": "u2", "k": 9}]).json
    assert [(answer["user"], len(answer["items"])) for answer in mixed] == [("u1", 3), (None, 2), ("u2", 9)]
    users = [f"u{n}" for n in range(70)]
    many = call(worker, "/candidates", {"users": users, "filter": {"category": "hats"}}).json
    assert [answer["user"] for answer in many] == users
    assert set(many[41]["items"]) == set(items(worker, "/candidates/u41", **{"filter.category": "hats"}))


def test_a_context_and_only_seen_mean_the_same_in_a_url_as_in_a_body(worker):
    def scores(*asked):
        return call(worker, *asked).json["scores"]

    posted = scores("/candidates", {"user": "ann", "channels": ["fm"], "context": PHONE})
    assert posted != scores("/candidates/ann?channels=fm")
    for query in ({"context.device": "phone", "context.hour": 7}, {"context": json.dumps(PHONE)}):
        assert scores(f"/candidates/ann?channels=fm&{urlencode(query)}") == posted
    assert items(worker, "/candidates/ann", only_seen="true") == ["shoe0"]


def test_an_item_its_relations_the_channels_scores_and_the_kinds_met_can_be_read(worker):
    item = call(worker, "/items/hat1").json
    assert (item["features"], item["offered"], item["clicks"]) == (CATALOGUE[11]["features"], True, 9)
    assert call(worker, f"/items/{in_path('hat1/similar')}").status == 404
    assert set(items(worker, "/items/hat3/similar", relation="alike", k=3)) == {"hat5", "hat7", "hat9"}
    answer = call(worker, "/items/hat3/similar?relation=together&explain=true&k=4").json
    assert set(answer["items"]) == {"hat1", "hat2", "hat4", "hat5"}
    assert min(answer["explain"]["itemcf"]) > 0
    assert call(worker, "/status").json["kinds"]["dislike"] == {"events": 1, "taken_as": "dislike"}


def test_history_is_newest_first_and_reads_create_nothing(worker):
    before = call(worker, "/digest").json
    assert call(worker, "/users/ann/history").json["history"] == [
        {"item": "hat0", "kind": "dislike", "ts": 1_700_000_001_000},
        {"item": "shoe0", "kind": "click", "ts": 1_700_000_000_000},
    ]
    assert len(call(worker, "/users/ann/history?limit=1").json["history"]) == 1
    for path in ("/candidates/nobody", "/users/nobody/vector", "/items/nothing/similar"):
        assert call(worker, path).status == 200
    assert call(worker, "/users/nobody/history").json == {"user": "nobody", "known": False, "history": []}
    assert call(worker, "/digest").json == before


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/candidates/ann?k=0", None, 400, "`k`"),
        ("/candidates/ann?k=1001", None, 400, "1000"),
        ("/candidates/ann?k=ten", None, 400, "`k`"),
        ("/candidates/ann?k=1&k=2", None, 400, "twice"),
        ("/candidates/ann?exlude=hat1", None, 400, "did you mean `exclude`"),
        ("/candidates/ann?filter.size.gte=40", None, 400, "did you mean `$gte`"),
        ("/candidates", {"user": "ann", "filters": {"sale": True}}, 400, "did you mean `filter`"),
        ("/candidates", {"users": ["ann"], "limit": 5}, 400, "did you mean `k`"),
        ("/items/hat1/similar?relation=like", None, 400, "relation"),
        ("/items/nothing", None, 404, "item"),
        ("/candidates/ann?channels=ItemCF", None, 400, "itemcf"),
        ("/candidates/ann?channels=ffm", None, 400, "ffm"),
        ("/candidates/ann?profile=long", None, 400, "short"),
        ("/candidates/ann?filter=category:hats", None, 400, "filter.category="),
        ("/candidates/ann?filter=" + "%5B" * 2000, None, 400, "JSON object"),
        ("/candidates/" + "x" * 513, None, 400, "512"),
        ("/candidates/a%00b", None, 400, "NUL"),
        ("/candidates/caf%E9", None, 400, "UTF-8"),
        ("/users/ann/vector?channel=itemcf", None, 400, "two_tower"),
        ("/candidates", b"{", 400, "JSON"),
        ("/candidates", b"[" * 100_000, 400, "JSON"),
        ("/candidates?k=5", {"user": "ann"}, 400, "body"),
        ("/candidates", {"k": 5}, 400, "`user`"),
        ("/candidates", [{"user": "a"}, {"user": "b", "k": -1}], 400, "request 1"),
        ("/candidates", {"users": ["a", None]}, 400, "user 1"),
        ("/candidates", {"users": ["a"] * 1001}, 413, "1,000"),
        ("/candidates", b"[" + b"0," * 400_000 + b"0]", 413, "1,000"),
        ("/candidates", {"user": "a", "exclude": [[]] * 110_000}, 413, "200,000"),
        ("/events", b"[" + b"0," * 400_000 + b"0]", 413, "100,000"),
        ("/events", b" \n", 400, "empty"),
        ("/events", b'[{"user": "a", "item": "b"},', 400, "none of it"),
        ("/events", b"{}\n" * 100_001, 413, "100,000"),
        ("/events", b" " * 1_000_001, 413, "1,000,000 bytes"),
        ("/events", None, 405, "POST"),
        ("/table", None, 404, "/openapi.json"),
        ("/static/..%2Froutes.py", None, 404, "no such route"),
        ("/schemas/click.json", None, 404, "event"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_an_error_that_names_the_cause(worker, path, body, status, named):
    answer = call(worker, path, body)
    assert answer.status == status
    assert named in answer.message


def test_the_body_limit_applies_after_unpacking(worker):
    assert call(worker, "/events", gzip.compress(b" " * 50_000_000), {"Content-Encoding": "gzip"}).status == 413
    assert call(worker, "/events", b"not gzip at all", {"Content-Encoding": "gzip"}).status == 400


def lines(events, end="\n"):
    return "".join(json.dumps(event) + end for event in events).encode()


BODIES = {
    "array": lambda events: (json.dumps(events, indent=2).encode(), {}),
    "lines": lambda events: (lines(events), {}),
    "windows": lambda events: (b"\xef\xbb\xbf" + lines(events, "\r\n\r\n"), {}),
    "gzip": lambda events: (gzip.compress(lines(events)), {"Content-Encoding": "gzip"}),
    "chunked": lambda events: (iter([lines(events)[:9], lines(events)[9:]]), {}),
}


@pytest.mark.parametrize("form", BODIES)
def test_every_form_of_body_is_on_kafka_when_it_is_acknowledged(site, worker, form):
    events = [{"user": form, "item": item, "kept": "as it came"} for item in HATS]
    assert call(worker, "/events", *BODIES[form](events)).json == {"accepted": 10, "rejected": []}
    assert [json.loads(m.value()) for m in site.read("events") if m.key() == form.encode()] == events


def test_bad_records_are_named_by_index_and_their_neighbours_go_on(worker):
    before = worker.wait(lag=0)["events"]
    good = [{"user": "bulk", "item": "hat1"}] * 700
    body = lines(good) + b"{oops\n" + lines([{"type": "request", "user": "a"}, {"user": "a"}, *good])
    answer = call(worker, "/events", body)
    assert (answer.status, answer.json["accepted"]) == (207, 1400)
    rejected = [(reject["index"], reject["cause"]) for reject in answer.json["rejected"]]
    assert rejected == [(700, "not_json"), (701, "unknown_type"), (702, "missing_id")]
    assert call(worker, "/events", json.dumps({"item": "hat1"}, indent=2).encode()).status == 422
    assert worker.wait(events=before + 1400, lag=0)["dead_letters"] == {}


def test_a_forgotten_user_leaves_every_route(worker):
    call(worker, "/events", {"user": "gone", "item": "hat1"})
    wait_for(lambda: "gone" in call(worker, "/recent-users").json["users"])
    call(worker, "/events", {"type": "forget", "user": "gone"})
    wait_for(lambda: not call(worker, "/users/gone/history").json["known"])
    assert "gone" not in call(worker, "/recent-users").json["users"]


def test_the_snapshot_holds_the_workers_state(worker, tmp_path):
    from freshrecall.models.engine import Engine

    worker.wait(lag=0)
    (tmp_path / "snapshot").write_bytes(call(worker, "/snapshot").body)
    assert Engine(saved=read_snapshot(tmp_path / "snapshot")).digest() == call(worker, "/digest").json["digest"]


def test_every_route_of_the_document_answers_as_it_says(worker):
    assert call(worker, "/openapi.json").json == json.loads(json.dumps(openapi_document()))
    for operation in OPERATIONS:
        if operation.method == "GET":
            assert call(worker, operation.path.format(user="ann", item="hat1", name="list")).status == 200


def test_real_records_fit_their_schemas(site, worker):
    requests = [{"id": "good", "user": "ann", "k": 2}, {"id": "bad", "user": "ann", "channels": ["ffm"]}]
    site.send(requests, "requests")
    replies = wait_for(lambda: len(found := site.read("replies")) == 2 and [json.loads(m.value()) for m in found])
    assert ["error" in reply for reply in replies] == [False, True]
    lists = list(filter(None, site.lists().values()))
    records = {"event": CLICKS, "item": CATALOGUE, "request": requests, "reply": replies, "list": lists}
    for name, examples in records.items():
        validator = jsonschema.Draft202012Validator(record_schema(name))
        validator.check_schema(validator.schema)
        for example in examples:
            validator.validate(example)
        assert not validator.is_valid(examples[0] | {"user": [], "item": []})


def test_a_large_answer_is_streamed_whole_and_a_late_bad_request_still_fails_the_call(worker):
    long_names = [{"type": "item", "item": f"{n:0500}", "features": {"category": "long"}} for n in range(20)]
    call(worker, "/events", long_names)
    worker.wait(lag=0)
    requests = [{"user": f"u{n}", "filter": {"category": "long"}} for n in range(250)]
    answer = call(worker, "/candidates", requests)
    assert answer.headers["Transfer-Encoding"] == "chunked"
    assert [(one["user"], len(one["items"])) for one in answer.json] == [(one["user"], 20) for one in requests]
    assert call(worker, "/candidates", [*requests, {"user": "u1", "channels": ["ffm"]}]).status == 400
    call(worker, "/events", [item | {"deleted": True} for item in long_names])


def test_bodies_in_flight_are_bounded_and_their_room_comes_back(worker):
    event, address = {"user": "patient", "item": "hat1"}, worker.url.removeprefix("http://").split(":")
    head = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n"
    with ExitStack() as uploads:

        def fill_and_probe():
            """A probe that overlaps the uploads can have one of them refused instead, so each try starts afresh."""
            uploads.close()
            time.sleep(0.2)
            for _ in range(BODIES_IN_FLIGHT):
                uploads.enter_context(socket.create_connection(address)).sendall(head + b" " * 999_990)
            time.sleep(0.2)
            return (answer := call(worker, "/events", b"{}" + b" " * 50)).status == 429 and answer

        refusal = wait_for(fill_and_probe)
        assert (refusal.error, refusal.headers["Retry-After"]) == ((429, "overloaded"), "1")
        assert call(worker, "/candidates", {"user": "ann"}).status == 200
    wait_for(lambda: call(worker, "/events", event).status == 200)
