"""Who may talk to a worker, and how it answers while it has no Kafka. These workers never find a broker."""

import json

import pytest

from freshrecall.ops.config.http_settings import HttpSettings
from freshrecall.ops.web.operations import OPERATIONS
from freshrecall.state.errors import FreshrecallError
from tests.support.broker import free_port
from tests.support.faults import plantable
from tests.support.http_calls import call
from tests.support.workers import Deployment, wait_for

TOKEN, PASSWORD = "a-token-of-some-length", "kafkas-own-password"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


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
    secrets = {"HTTP_TOKEN": TOKEN, "KAFKA_USERNAME": "worker", "KAFKA_PASSWORD": PASSWORD}
    yield from stranded(tmp_path_factory.mktemp("locked"), {f"FRESHRECALL_{k}": v for k, v in secrets.items()})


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
        answers = {
            operation.name: call(
                locked, operation.path.format(user="u", item="i", name="list"), method=operation.method
            )
            for operation in OPERATIONS
        }
        opened = {name for name, answer in answers.items() if answer.status != 401}
        assert opened == {"healthz", "readyz", "openapi", "schema"}

    @pytest.mark.parametrize(
        "given", ["Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"]
    )
    def test_a_wrong_token_is_refused(self, locked, given):
        assert call(locked, "/status", headers={"Authorization": given}).error == (401, "unauthorized")

    def test_the_token_opens_it_under_any_name(self, locked):
        assert call(locked, "/status", headers=BEARER | {"Host": "recall.internal"}).status == 200

    def test_no_secret_is_shown_and_the_log_is_json(self, locked):
        shown = [call(locked, path, headers=BEARER).body.decode() for path in ("/status", "/metrics")]
        for text in (*shown, locked.log()):
            assert TOKEN not in text
            assert PASSWORD not in text
        assert any("listening" in json.loads(line)["message"] for line in locked.log().splitlines())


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
