"""Who may talk to a worker, and how it answers while it has no Kafka."""

import json

import pytest

from freshrecall.ops.config.http_settings import SCOPES, HttpSettings
from freshrecall.ops.config.settings import load_settings
from freshrecall.ops.web.operations import OPERATIONS
from freshrecall.ops.web.producers import RECORDS_AT_ONCE
from freshrecall.ops.web.schemas import openapi_document
from freshrecall.state.errors import FreshrecallError
from tests.support.broker import free_port
from tests.support.faults import plantable
from tests.support.http_calls import call
from tests.support.workers import Deployment, wait_for

TOKEN, PASSWORD = "a-token-of-some-length", "kafkas-own-password"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SCOPED = {scope: f"the-token-for-{scope}" for scope in SCOPES}
NEXT_READ, READ_AND_EVENTS = "the-next-token-for-read", "a-token-with-two-scopes"
TOKEN_VARIABLES = {f"FRESHRECALL_HTTP_{scope.upper()}_TOKENS": token for scope, token in SCOPED.items()} | {
    "FRESHRECALL_HTTP_TOKEN": TOKEN,
    "FRESHRECALL_HTTP_READ_TOKENS": f"{SCOPED['read']},{NEXT_READ},{READ_AND_EVENTS}",
    "FRESHRECALL_HTTP_EVENTS_TOKENS": f"{SCOPED['events']},{READ_AND_EVENTS}",
}
LISTS = {"get_candidates", "post_candidates", "similar", "item", "vector"}
OPEN = {"healthz", "readyz", "openapi", "schema"}
ALLOWED = {
    "read": LISTS,
    "history": LISTS | {"history"},
    "events": {"post_events"},
    "catalog": {"post_events"},
    "identity": {"post_events"},
    "monitor": {"metrics", "status", "timeline"},
    "admin": {operation.name for operation in OPERATIONS} - OPEN,
}


def bearer(token):
    return {"Authorization": f"Bearer {SCOPED.get(token, token)}"}


def each_route(worker, headers=None):
    return {
        route.name: call(worker, route.path.format(user="u", item="i", name="list"), None, headers, route.method)
        for route in OPERATIONS
    }


def stranded(folder, env):
    with Deployment(f"127.0.0.1:{free_port()}", folder) as deployment:
        worker = plantable(deployment, "--set", "http.ack_timeout=1", "--set", "log.level=debug", env=env)
        (worker.faults / "never give up on Kafka").touch()  # or it would exit in the middle of a slow run
        worker.start()
        wait_for(lambda: "Kafka" in (worker.status() or {}).get("reason", ""), "the worker to look for Kafka")
        yield worker


@pytest.fixture(scope="class")
def plain(tmp_path_factory):
    yield from stranded(tmp_path_factory.mktemp("plain"), {})


@pytest.fixture(scope="class")
def locked(tmp_path_factory):
    login = {"FRESHRECALL_KAFKA_USERNAME": "worker", "FRESHRECALL_KAFKA_PASSWORD": PASSWORD}
    yield from stranded(tmp_path_factory.mktemp("locked"), TOKEN_VARIABLES | login)


@pytest.fixture(scope="class")
def site(brokers, tmp_path_factory):
    """Many have had a sock and then a boot. Ann has had the sock."""
    clicks = [{"user": f"u{n}", "item": item} for n in range(30) for item in ("sock", "boot")]
    with Deployment(brokers, tmp_path_factory.mktemp("scopes")) as deployment:
        worker = deployment.serve("--channels", "itemcf,repeat", env=TOKEN_VARIABLES)
        assert call(worker, "/events", [*clicks, {"user": "ann", "item": "sock"}], bearer("events")).status == 200
        worker.wait(events=len(clicks) + 1)
        yield deployment


class TestWithoutAToken:
    @pytest.mark.parametrize(
        "headers",
        [
            {"Host": "shop.example:8080"},
            {"Host": "localhost.shop.example"},
            {"Host": "127.0.0.1.shop.example"},
            {"Origin": "https://shop.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ],
        ids=str,
    )
    def test_other_web_pages_can_neither_read_nor_write(self, plain, headers):
        assert call(plain, "/status", headers=headers).error == (403, "forbidden")
        assert call(plain, "/events", {"user": "u", "item": "i"}, headers).error == (403, "forbidden")

    @pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:9000", "[::1]:9000"])
    def test_its_own_page_is_let_in_under_any_loopback_name(self, plain, host):
        headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert call(plain, "/status", headers=headers).status == 200

    def test_it_is_alive_but_not_ready_and_says_why(self, plain):
        assert call(plain, "/healthz").status == call(plain, "/healthz", method="HEAD").status == 200
        for path in ("/readyz", "/candidates/u", "/digest", "/snapshot"):
            assert call(plain, path).error == (503, "not_ready")
        assert "Kafka" in call(plain, "/status").json["reason"]
        metrics = call(plain, "/metrics").body.decode()
        assert "\nfreshrecall_ready 0.0\n" in metrics
        assert "freshrecall_events_total" not in metrics

    def test_an_event_that_kafka_does_not_have_is_not_acknowledged(self, plain):
        answer = call(plain, "/events", {"user": "u", "item": "i"})
        assert answer.error == (503, "kafka_unavailable")
        assert answer.headers["Retry-After"]


class TestWithAToken:
    def test_only_probes_and_fixed_documents_are_open(self, locked):
        assert {name for name, answer in each_route(locked).items() if answer.status != 401} == OPEN

    @pytest.mark.parametrize("scope", SCOPES)
    def test_a_scope_opens_its_own_routes_as_the_document_says(self, locked, scope):
        answers = each_route(locked, bearer(scope))
        assert {name for name, answer in answers.items() if answer.status != 403} == ALLOWED[scope] | OPEN
        assert 401 not in {answer.status for answer in answers.values()}
        routes = [route for methods in openapi_document()["paths"].values() for route in methods.values()]
        assert {route["operationId"] for route in routes if {"token": [scope]} in route["security"]} == ALLOWED[scope]

    @pytest.mark.parametrize(
        ("token", "allowed"),
        [(TOKEN, ALLOWED["admin"]), (NEXT_READ, LISTS), (READ_AND_EVENTS, LISTS | {"post_events"})],
        ids=["http.token", "the second of a list", "in two lists"],
    )
    def test_a_token_has_every_scope_that_names_it(self, locked, token, allowed):
        answers = each_route(locked, bearer(token))
        assert {name for name, answer in answers.items() if answer.status not in (401, 403)} == allowed | OPEN

    def test_a_refusal_names_the_token_that_is_needed(self, locked):
        answers = each_route(locked, bearer("read"))
        assert "`http.monitor_tokens`" in answers["metrics"].message
        assert answers["snapshot"].message == "this route needs the administration token, `http.token`"
        assert call(locked, "/table", headers=bearer("read")).error == (404, "not_found")
        assert call(locked, "/table").error == (401, "unauthorized")

    @pytest.mark.parametrize(
        "given", ["Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"]
    )
    def test_a_wrong_token_is_refused(self, locked, given):
        assert call(locked, "/status", headers={"Authorization": given}).error == (401, "unauthorized")

    def test_the_token_opens_it_under_any_name(self, locked):
        assert call(locked, "/status", headers=BEARER | {"Host": "recall.internal"}).status == 200

    def test_no_secret_is_shown_and_the_log_is_json(self, locked):
        shown = [call(locked, path, headers=BEARER).body.decode() for path in ("/status", "/metrics")]
        settings = load_settings(environ=locked.env)
        assert set(settings.secrets()) == {TOKEN, PASSWORD, NEXT_READ, READ_AND_EVENTS, *SCOPED.values()}
        for text in (*shown, locked.log(), repr(settings)):
            assert not [secret for secret in settings.secrets() if secret in text]
        assert any("listening" in json.loads(line)["message"] for line in locked.log().splitlines())


class TestWithinARoute:
    def test_a_rankers_list_is_the_same_but_names_no_item_of_the_history(self, site):
        def lists(scope):
            worker, headers = site.workers[0], bearer(scope)
            return [
                call(worker, "/candidates/ann", None, headers).json,
                call(worker, "/candidates", {"user": "ann"}, headers).json,
                *call(worker, "/candidates", {"users": ["ann"]}, headers).json,
                *call(worker, "/candidates", [{"user": "ann"}], headers).json,
            ]

        for scope, because in (("read", None), ("history", "sock"), (TOKEN, "sock")):
            assert [(found["items"], found["because"]) for found in lists(scope)] == [(["boot"], [because])] * 4

    @pytest.mark.parametrize("field", ["items", "history"])
    def test_a_ranker_is_told_which_of_its_own_items_led_to_a_candidate(self, site, field):
        assert call(site.workers[0], "/candidates", {field: ["sock"]}, bearer("read")).json["because"] == ["sock"]

    @pytest.mark.parametrize(
        ("path", "body"),
        [
            ("/candidates/ann?only_seen=true", None),
            ("/candidates", {"user": "ann", "only_seen": True}),
            ("/candidates", {"users": ["ann"], "only_seen": True}),
            ("/candidates", [{"user": "u1"}, {"user": "ann", "only_seen": True}]),
        ],
    )
    def test_only_seen_needs_the_history_scope(self, site, path, body):
        refused = call(site.workers[0], path, body, bearer("read"))
        assert refused.error == (403, "forbidden")
        assert "`http.history_tokens`" in refused.message
        assert b'"items":["sock"]' in call(site.workers[0], path, body, bearer("history")).body

    @pytest.mark.parametrize(
        ("record", "needed"),
        [
            ({"user": "bob", "item": "sock", "kind": "impression"}, "events"),
            ({"type": "user", "user": "bob", "features": {"region": "north"}}, "events"),
            ({"type": "item", "item": "old-hat", "deleted": True}, "catalog"),
            ({"type": "merge", "from": "guest", "user": "bob"}, "identity"),
            ({"type": "forget", "user": "bob"}, "identity"),
        ],
        ids=str,
    )
    def test_each_type_of_record_needs_its_scope(self, site, record, needed):
        for scope in ("events", "catalog", "identity", "admin"):
            answer = call(site.workers[0], "/events", record, bearer(scope))
            assert answer.status == (200 if scope in (needed, "admin") else 403)
            assert answer.status == 200 or f"`http.{needed}_tokens`" in answer.message

    def test_a_call_with_one_record_beyond_the_token_sends_none(self, site):
        records = [{"user": "refused", "item": "sock"}] * (RECORDS_AT_ONCE + 1) + [{"type": "forget", "user": "ann"}]
        answer = call(site.workers[0], "/events", records, bearer("events"))
        assert f"record {RECORDS_AT_ONCE + 1} needs" in answer.message
        # Whatever the first call had queued for this user would reach Kafka before this does.
        assert call(site.workers[0], "/events", records[0] | {"kind": "impression"}, bearer("events")).status == 200
        assert [message.key() for message in site.read("events")].count(b"refused") == 1


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"token": TOKEN, "read_tokens": (NEXT_READ, "short")}, "http.read_tokens: a token must have 16 or more"),
        ({"read_tokens": (NEXT_READ,)}, "http.read_tokens needs http.token"),
        ({"token": TOKEN, "events_tokens": (TOKEN,)}, "http.events_tokens holds a token that also allows everything"),
    ],
)
def test_tokens_that_would_not_limit_anyone_are_refused(given, complaint):
    with pytest.raises(FreshrecallError, match=complaint):
        HttpSettings(**given).address()


@pytest.mark.parametrize("listen", ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "recall.internal:80"])
def test_an_address_beyond_loopback_needs_a_token(listen):
    with pytest.raises(FreshrecallError, match="FRESHRECALL_HTTP_TOKEN"):
        HttpSettings(listen=listen).address()
    assert HttpSettings(listen=listen, token=TOKEN).address()[1] == 80


@pytest.mark.parametrize(("listen", "host"), [(":80", "127.0.0.1"), ("localhost:80", "localhost"), ("[::1]:80", "::1")])
def test_loopback_needs_none(listen, host):
    assert HttpSettings(listen=listen).address() == (host, 80)


@pytest.mark.parametrize("given", [{"listen": "80"}, {"listen": "a:99999"}, {"token": ""}, {"token": "short"}], ids=str)
def test_a_malformed_address_or_a_weak_token_is_refused(given):
    with pytest.raises(FreshrecallError, match=r"HOST:PORT|16 or more"):
        HttpSettings(**given).address()
