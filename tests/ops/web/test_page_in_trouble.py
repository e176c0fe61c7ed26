"""The page under traffic, in stalls and across outages. `freshrecall lag` says what it should show."""

import itertools
import json
import re
import signal
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tests.support.broker import Broker
from tests.support.faults import holding, stallable
from tests.support.http_calls import call
from tests.support.live_page import DASH, TOKEN, figure, look_up, opened
from tests.support.workers import START_SECONDS, Deployment, wait_for

pytestmark = pytest.mark.slow

ENV = {"FRESHRECALL_HTTP_TOKEN": TOKEN}
NUMBERS = itertools.count()
ROUNDING_SECONDS = 0.5
# Read in one go, since the page is redrawn each second.
FLOW = """() => Object.fromEntries(
  [...document.querySelectorAll("#flow dt")].map((term) => [term.textContent, term.nextSibling.textContent]))"""


@pytest.fixture(scope="module")
def broker(java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="module")
def site(browser, broker, tmp_path_factory):
    """The first worker runs. The second is its peer, and is not started."""
    with Deployment(broker.address, tmp_path_factory.mktemp("trouble")) as deployment:
        first, second = (stallable(deployment, "--channels", "itemcf", env=ENV) for _ in range(2))
        first.arguments += ["--peer", second.url, "--peer", first.url]
        first.start().wait(START_SECONDS)
        yield deployment


@pytest.fixture(scope="module")
def open_page(browser, site):
    with opened(browser, site.workers[0]) as page:
        yield page


@pytest.fixture
def page(open_page, site):
    """Of a worker that has every partition and nothing to do."""
    wait_for(lambda: sum(map(len, site.workers[0].wait(lag=0)["partitions"].values())) == 7, "every partition")
    expect_state(open_page, "ready", "good")
    return open_page


def clicks():
    """New users click a new item and then one of their own. `ann` clicks it too, so her whole list changes."""
    step = next(NUMBERS)
    others = [{"user": f"u{step}-{n}", "item": item} for n in range(6) for item in (step, f"{step}-{n}")]
    return [*others, {"user": "ann", "item": step}]


@contextmanager
def traffic(site):
    stop, producer = threading.Event(), site.producer()

    def send():
        while not stop.wait(0.3):
            site.send(clicks(), producer=producer)

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def expect_state(page, text, tone):
    expect(page.locator(f"#state[data-tone={tone}]")).to_have_text(re.compile(f"^{text}$"))


def expect_the_lag_of_the_command(page, site, stage):
    """With traffic stopped. Every record must be at this stage."""
    report = json.loads(site.command("lag", "--json").stdout)
    records, written = f"{report['records']:,}", report["ts"] / 1000 - report["seconds"]
    assert report["records"] > 0

    def agreeing():
        flow = page.evaluate(FLOW)
        number, _, unit = flow.pop("Time behind").partition(" ")
        waiting = {name: count for name, count in flow.items() if count != "0"}
        same = waiting == {"Records behind": records, stage: records} and unit == "s"
        return same and float(number) >= report["seconds"] - ROUNDING_SECONDS and float(number)

    seconds = wait_for(agreeing, f"{records} records at {stage}, {report['seconds']} s behind")
    assert seconds <= time.time() - written + ROUNDING_SECONDS


def polls(page, count):
    """Waits until the explorer has asked this often, and so has drawn all but the last answer."""
    for _ in range(count):
        page.wait_for_event("response", lambda response: "/preview?" in response.url)


@pytest.mark.parametrize("stage", ["intake", "learning", "lists", "commit"])
def test_a_stall_turns_the_page_red_and_is_counted_at_its_stage(page, site, stage):
    with holding(site.workers[0], stage):
        with traffic(site):
            expect_state(page, rf"\d+ s behind, at {stage}", "bad")
            if stage == "lists":
                expect(page.locator("#rate figcaption")).to_contain_text(re.compile(r"delivered 0lists made [1-9]"))
        expect_the_lag_of_the_command(page, site, stage)
    expect_state(page, "ready", "good")
    expect(figure(page, "Records behind")).to_have_text("0")


def test_an_open_transaction_is_named(page, site):
    producer = site.producer(transactional_id="unfinished", transaction_timeout_ms=300_000)
    producer.init_transactions(60)
    producer.begin_transaction()
    site.send(clicks(), producer=producer)
    expect_state(page, r"\d+ s behind, at an open transaction", "bad")
    expect_the_lag_of_the_command(page, site, "an open transaction")
    producer.commit_transaction(60)


def test_a_stall_on_another_worker_shows_on_this_ones_page(page, site):
    other, rows = site.workers[1], page.locator("#workers tr")
    expect(rows).to_contain_text(["this one", f"{other.url} does not answer"])
    name = other.start().wait(START_SECONDS)["name"]
    wait_for(lambda: other.status()["partitions"], "its share of the partitions")
    with holding(other, "lists"):
        with traffic(site):
            expect_state(page, rf"\d+ s behind, at lists on {re.escape(name)}", "bad")
        expect_the_lag_of_the_command(page, site, "another worker")
        expect(rows.locator(".tag")).to_have_text(["ready", re.compile(r"^\d+ s behind, at lists$")])
    # The second has no peers, and knows of the first from the journal alone.
    first = {"name": site.workers[0].status()["name"], "url": None, "health": None, "error": None}
    wait_for(lambda: other.get("/workers") == {"workers": [first]}, "a comparison of the models")
    assert other.stop() == 0


@pytest.mark.parametrize("way", ["keyboard", "mouse"])
def test_a_candidate_can_be_followed_while_the_list_changes(page, site, way):
    links = page.locator("#candidates .item a")
    with traffic(site):
        look_up(page, user="ann")
        expect(page.locator("#history .item").first).to_be_visible()
        expect(links.first).not_to_have_text(links.first.text_content())  # it does change when it is left alone
        if way == "keyboard":
            page.locator("#list-title").click()  # the keyboard goes on from here
            page.mouse.move(0, 0)
            wait_for(lambda: page.keyboard.press("Tab") or links.and_(page.locator(":focus")).count(), "a candidate")
        else:
            page.locator("#candidates").hover()
            links.first.hover()
            page.mouse.down()
        item = links.and_(page.locator(":focus")).text_content()
        polls(page, 3)
        expect(page.locator("#held")).to_be_visible()
        page.keyboard.press("Enter") if way == "keyboard" else page.mouse.up()
        expect(page.locator("#item-title bdi")).to_have_text(item)
    assert parse_qs(page.url.partition("#")[2])["item"] == [item]
    expect(page.locator("#results")).to_be_focused()


def test_a_selection_stays_and_a_pause_holds_all_but_the_state(page, site):
    first, learned = page.locator("#history .item").first, figure(page, "Events learned")
    with traffic(site):
        look_up(page, user="ann")
        first.select_text()
        selected = page.evaluate("getSelection().toString()")
        polls(page, 3)
        assert page.evaluate("getSelection().toString()") == selected == first.text_content()

        page.get_by_role("button", name="Pause").click()
        page.evaluate("getSelection().empty()")
        before = first.text_content(), learned.text_content()
        with holding(site.workers[0], "lists"):
            expect_state(page, r"\d+ s behind, at lists", "bad")
        assert (first.text_content(), learned.text_content()) == before
        page.get_by_role("button", name="Resume").click()
        expect(first).not_to_have_text(before[0])
        expect(learned).not_to_have_text(before[1])


def test_with_kafka_cut_off_the_lag_is_unknown_and_not_frozen(page, site, broker):
    broker.process.send_signal(signal.SIGSTOP)
    try:
        expect_state(page, "Kafka is out of reach", "bad")
        assert set(page.evaluate(FLOW).values()) == {DASH}
        metrics = call(site.workers[0], "/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).body.decode()
        assert "\nfreshrecall_broker_up 0" in metrics
        assert "\nfreshrecall_lag_records " not in metrics
    finally:
        broker.process.send_signal(signal.SIGCONT)
    expect(figure(page, "Records behind")).to_have_text("0")


def test_after_a_restart_nothing_of_the_old_process_passes_for_the_present(page, site):
    worker, latency, lines = site.workers[0], figure(page, "Latency, p99"), page.locator("#rate .series.main")
    site.send([b"refused before the restart"])
    with traffic(site):
        expect(latency).not_to_have_text(DASH)
        assert worker.stop() == 0
    site.send(clicks())
    expect_state(page, "the worker does not answer", "bad")
    runs = lines.count()

    with holding(worker, "intake"):
        with holding(worker, "start"):
            worker.start()
            expect_state(page, "loading the model.*", "warn")
            records = json.loads(site.command("lag", "--json").stdout)["records"]
            expect(figure(page, "Records behind")).to_have_text(f"{records:,}")
            for name in ("Latency, p99", "Events learned"):
                assert figure(page, name).text_content() == DASH
        expect_the_lag_of_the_command(page, site, "intake")  # the seconds count from before the start
    wait_for(lambda: lines.count() > runs, "a new line in the chart, which does not cross the outage")
    page.reload()
    expect(page.locator("#dead-letters code")).to_have_text("refused before the restart")
