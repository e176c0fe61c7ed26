"""A worker on a Kafka that a company already has: others' topics, a registry, OAuth, mutual TLS and ACLs."""

import json
import signal
import time
from datetime import UTC, datetime

import pytest

from tests.support.broker import PASSWORD
from tests.support.clicks import clicks
from tests.support.company import CompanyBroker, all_topics, create_topic
from tests.support.http_calls import call
from tests.support.identity import CLIENT, SECRET, Issuer
from tests.support.shop_schemas import VIEW, change, order, order_frame
from tests.support.workers import START_SECONDS, Deployment, wait_for

pytestmark = pytest.mark.slow
TOKEN_SECONDS = 8
SETTINGS = """
[kafka]
ca_file = "{ca_file}"
topics.events = ["{shop}.views", '{shop}\\.orders.*']
topics.catalog = ["{shop}.products"]
properties."client.id" = "recall"
oauth = {{ endpoint = "{issuer}", client_id = "{client}", client_secret = "{secret}" }}

[registry]
url = "{registry}"

[topic_fields."{shop}.views"]
user = "visitor"
item = "product_id"
ts = "at"
default_kind = "view"

[topic_fields.'{shop}\\.orders.*']
user = "customer"
item = "lines[].product_id"
value = "lines[].quantity"
id = "order_id"
default_kind = "purchase"
"""


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer"), life=TOKEN_SECONDS) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def broker(java, issuer, tmp_path_factory):
    with CompanyBroker(tmp_path_factory.mktemp("company"), issuer) as broker:
        yield broker


@pytest.fixture
def site(broker, tmp_path):
    """With the ACLs that docs/kafka.md asks for, and no others."""
    with Deployment(broker.address, tmp_path) as site:
        broker.allow("topic", site.prefix, "CREATE", "DESCRIBE", "DESCRIBE_CONFIGS", "READ", "WRITE")
        broker.allow("group", site.prefix, "DESCRIBE", "READ")
        yield site


def put(site, topic, *messages, **options):
    """Messages are values, or pairs of a key and a value."""
    producer = site.producer()
    for message in messages:
        key, value = message if isinstance(message, tuple) else (None, message)
        producer.produce(topic, json.dumps(value).encode() if isinstance(value, dict) else value, key, **options)
    assert producer.flush(60) == 0


def answered(site, name):
    site.send([{"id": name, "user": "u1"}], "requests")
    return wait_for(lambda: name in {json.loads(m.value())["request"] for m in site.read("replies")}, name, 120)


def test_avro_views_protobuf_orders_and_a_debezium_catalogue_over_oauth(site, broker, issuer, registry, tmp_path):
    shop = f"shop-{site.prefix}"
    broker.allow("topic", shop, "DESCRIBE", "READ")
    create_topic(broker.address, f"{shop}.views")
    create_topic(broker.address, f"{shop}.products", cleanup_policy="compact")
    names = {"ca_file": broker.ca_file, "issuer": issuer.url, "registry": registry.url}
    (tmp_path / "shop.toml").write_text(SETTINGS.format(shop=shop, client=CLIENT, secret=SECRET, **names))
    options = "--brokers", broker.secure_address, "--config", tmp_path / "shop.toml"
    view, frame = registry.avro_writer("views-value", VIEW), order_frame(registry, "orders-value")

    def product(n):
        return json.dumps({"id": n}).encode(), change("c", after={"id": n, "title": f"Product {n}"})

    def offered():
        return set(worker.get("/candidates/u1")["items"])

    put(site, f"{shop}.products", *map(product, range(1, 21)))
    now = datetime.now(UTC)
    put(
        site,
        f"{shop}.views",
        *(view({"visitor": f"u{n % 30}", "product_id": n % 20 + 1, "at": now}) for n in range(90)),
    )
    worker = site.worker(*options, env={"FRESHRECALL_LOG_LEVEL": "debug"}).start()
    status = worker.wait(START_SECONDS, events=90, items=20, lag=0)
    assert worker.get("/items/7")["features"] == {"title": "Product 7"}
    assert [sentence.split(";")[0] for sentence in status["weaknesses"]] == [f"no topic matches {shop}\\.orders.*"]

    # The orders' topic appears, while the registry does not answer.
    registry.process.send_signal(signal.SIGSTOP)
    try:
        create_topic(broker.address, f"{shop}.orders.eu")
        bought = order(frame, order_id="o1", customer="u1", lines=[{"product_id": 5, "quantity": 2}, {"product_id": 6}])
        put(site, f"{shop}.orders.eu", bought, bought, order(frame, order_id="o2", lines=[{"product_id": 5}]))
        wait_for(lambda: "records wait for the Schema Registry" in worker.log(), "the intake to say so", 120)
        assert json.loads(site.command("lag", "--json", *options).stdout)["records"] == 3
        assert (worker.status()["events"], site.read("dead-letters")) == (90, [])
    finally:
        registry.process.send_signal(signal.SIGCONT)
    status = worker.wait(120, events=92, lag=0, weaknesses=[], dead_letters={"missing_id": 1})
    assert {kind: met["events"] for kind, met in status["kinds"].items()} == {"view": 90, "purchase": 2}
    assert "Records sent again: 1" in site.command("dead-letters", "--resend", *options).stdout
    worker.wait(lag=0, dead_letters={"missing_id": 2})
    assert "`customer` is missing" in dict(site.read("dead-letters")[-1].headers())["detail"].decode()

    # A delete, a tombstone, and a row that comes back.
    assert offered() >= {"8", "9"} and offered().isdisjoint({"5", "6"})  # noqa: PT018
    put(site, f"{shop}.products", (product(8)[0], change("d", before={"id": 8})), (product(9)[0], None))
    wait_for(lambda: offered().isdisjoint({"8", "9"}), "the withdrawals")
    wait_for(lambda: {"8", "9"}.isdisjoint(site.lists()["u1"]["items"]), "the pushed list to follow")
    put(site, f"{shop}.products", product(9))
    wait_for(lambda: "9" in offered(), "the row that came back")

    # Every client outlives its first tokens, and our own topic still takes events.
    assert answered(site, "first")
    time.sleep(2 * TOKEN_SECONDS)
    assert call(worker, "/events", {"user": "u1", "item": "3"}).status == 200
    assert answered(site, "later")
    status = worker.wait(events=93, lag=0)
    assert worker.stop() == 0
    assert SECRET not in worker.log() + json.dumps(status)
    assert "eyJ" not in worker.log()  # how every token begins
    theirs = {name for name in all_topics(broker.address) if name.startswith(shop)}
    assert theirs == {f"{shop}.{name}" for name in ("views", "products", "orders.eu")}


def mutual(broker):
    files = {"CA_FILE": broker.ca_file, "CERT_FILE": broker.cert_file, "KEY_FILE": broker.key_file}
    return {f"FRESHRECALL_KAFKA_{key}": str(value) for key, value in (files | {"KEY_PASSWORD": PASSWORD}).items()}


def test_mutual_tls_and_the_documented_acls_suffice_for_a_worker_and_the_commands(site, broker, tmp_path):
    place, env, log = ("--brokers", broker.mutual_address), mutual(broker), tmp_path / "log.jsonl"
    log.write_text("\n".join(map(json.dumps, clicks(200))))
    assert site.command("send", log, *place, env=env).returncode == 0
    worker = site.serve(*place, env=env)
    site.send([b"not json"])
    worker.wait(events=200, lag=0, weaknesses=[])
    assert answered(site, "mutual")
    for command in (["lag"], ["dead-letters", "--resend"], ["skip", "1"]):
        done = site.command(*command, *place, env=env)
        assert done.returncode == 0, done.stderr


def test_a_missing_certificate_or_grant_is_named(site, broker):
    place, env = ("--brokers", broker.mutual_address), mutual(broker)
    no_certificate = {"FRESHRECALL_KAFKA_CA_FILE": str(broker.ca_file)}
    assert "kafka.cert_file" in site.command("lag", *place, env=no_certificate).stderr
    create_topic(broker.address, private := f"private-{site.prefix}")
    worker = site.worker(*place, "--set", f'kafka.topics.events=["{private}"]', env=env).start()
    assert f"denies access to the topic {private}" in worker.refusal()


@pytest.mark.parametrize(("start", "old_events"), [("latest", 0), ("2026-01-02T00:00:00Z", 2)])
def test_a_first_start_begins_where_it_is_told_and_a_restart_where_it_left_off(site, start, old_events):
    create_topic(site.brokers, views := f"views-{site.prefix}", partitions=3, retention_ms="-1")
    create_topic(site.brokers, products := f"products-{site.prefix}")
    put(site, products, {"id": "old", "title": "Old"})
    for day, partition in [(1, 0), (1, 1), (2, 0), (3, 0)]:
        at = int(datetime(2026, 1, day, tzinfo=UTC).timestamp() * 1000)
        put(site, views, {"user": "u1", "item": "old"}, partition=partition, timestamp=at)
    topics = json.dumps({"events": [views], "catalog": [products]})
    worker = site.serve("--set", f"kafka.topics={topics}", "--set", f"kafka.start={start}")
    worker.signal_all(signal.SIGKILL)
    worker.process.wait()
    put(site, views, *clicks(5), partition=2)
    worker.start().wait(START_SECONDS, events=old_events + 5, lag=0, dead_letters={})
    assert worker.get("/items/old")["features"] == {"title": "Old"}
