"""Properties and OAuth tokens. `tests/streams/worker/test_serve_company.py` has them on a real broker."""

import time
from types import SimpleNamespace

import pytest

from freshrecall.ops.config.settings import load_settings, settings_from
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka import oauth
from freshrecall.streams.kafka.clients import client_config, consumer_config, producer_config
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.settings import OAuthSettings
from tests.support.identity import CLIENT, SECRET, Issuer


def kafka(**table):
    return settings_from({"kafka": table}).kafka


def test_properties_have_the_last_word_in_every_client():
    settings = kafka(properties={"linger.ms": 50, "fetch": {"wait.max.ms": 100}, "acks": "all"})
    assert producer_config(settings, {"linger.ms": 1})["linger.ms"] == "50"
    assert consumer_config(settings, options={"fetch.wait.max.ms": 7})["fetch.wait.max.ms"] == "100"
    assert load_settings(environ={"FRESHRECALL_KAFKA_PROPERTIES_CLIENT_RACK": "a"}).kafka.properties == {
        "client.rack": "a"
    }


def test_a_hosted_clusters_snippet_becomes_settings_and_its_secrets_are_masked():
    snippet = {
        "bootstrap.servers": "broker.example.com:9092",
        "security.protocol": "SASL_SSL",
        "sasl.mechanisms": "PLAIN",
        "sasl.username": "key",
        "sasl.password": "hush-hush",
        "session.timeout.ms": 45000,
    }
    plain = {"brokers": "broker.example.com:9092", "username": "key", "password": "hush-hush"}
    assert kafka(properties=snippet) == kafka(**plain, tls=True, session_timeout=45)
    registry = {"properties": {"basic.auth.user.info": "key:hush-too"}}
    assert "hush" not in repr(settings_from({"kafka": {"properties": snippet}, "registry": registry}))


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"acks": 1}, "could be lost"),
        ({"topic.acks": 0}, "could be lost"),
        ({"Enable.Auto.Commit": True}, "passed over"),
        ({"isolation.level": "read_uncommitted"}, "aborted records"),
        ({"ssl.keystore.location": "a.p12"}, "requests topic cannot follow"),
        ({"enable.ssl.certificate.verification": False}, "requests topic cannot follow"),
        ({"bootstrap.servers": "b:2"}, "differ; keep one"),
        ({"security.protocol": "sasl_ssl"}, "needs kafka.username"),
        ({"lingre.ms": 1}, "No such configuration property"),
        ({"batch.size": "large"}, "batch.size"),
    ],
)
def test_a_property_that_cannot_be_kept_is_refused(properties, cause):
    with pytest.raises(FreshrecallError, match=cause):
        Cluster(kafka(brokers="127.0.0.1:1", properties=properties))


def test_a_token_is_renewed_at_half_its_life_and_outlasts_the_providers_absence(tmp_path, monkeypatch):
    clock = SimpleNamespace(time=lambda: 1000)
    monkeypatch.setattr(oauth, "time", clock)

    def token_at(now):
        clock.time = lambda: now
        return source.token().expires

    with Issuer(tmp_path, life=100) as issuer:
        source = oauth.token_source(
            OAuthSettings(endpoint=issuer.url, client_id=CLIENT, client_secret=SECRET, scope="k")
        )
        assert [token_at(now) for now in (1000, 1049, 1051)] == [1100, 1100, 1151]
        assert [form["scope"] for form in issuer.grants] == [["k"]] * 2
        issuer.failing = 503
        assert token_at(1150) == 1151
        with pytest.raises(KafkaAway, match="503"):
            token_at(1152)
        issuer.failing = None
        assert token_at(1153) == 1253


def test_a_wrong_secret_is_told_at_once_and_not_shown(tmp_path):
    with Issuer(tmp_path) as issuer, pytest.raises(FreshrecallError, match=r"401.*client_secret") as refusal:
        client_config(kafka(oauth={"endpoint": issuer.url, "client_id": CLIENT, "client_secret": "hush"}))
    assert refusal.type is FreshrecallError
    assert "hush" not in str(refusal.value)


def signed():
    return "signed", (int(time.time()) // 1000 + 2) * 1_000_000  # in milliseconds, as MSK's signer gives it


def test_a_hook_gives_the_token():
    token, expires, *_ = client_config(kafka(oauth={"hook": f"{__name__}:signed"}))["oauth_cb"]("")
    assert (token, 0 < expires - time.time() <= 2000) == ("signed", True)
    with pytest.raises(FreshrecallError, match="MODULE:FUNCTION"):
        client_config(kafka(oauth={"hook": "no_such_module:token"}))
