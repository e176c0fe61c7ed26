"""The page, in headless Chromium, on a worker that has a token."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.http_calls import AWKWARD_IDS
from tests.support.programs import program
from tests.support.workers import Deployment, wait_for

TOKEN = "a-token-of-some-length"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP, SCRIPT = AWKWARD_IDS[:2]
PLAIN = [f"item{n}" for n in range(2)]  # with the awkward ones, few enough for every list to show them all
CLICKS = [
    *({"user": name, "item": name} for name in AWKWARD_IDS),
    *({"user": f"u{n}", "item": item} for n in range(20) for item in (MARKUP, SCRIPT)),
    *({"user": "last", "item": item} for item in PLAIN),
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    executable = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture(scope="module")
def site(browser, brokers, tmp_path_factory):
    with Deployment(brokers, tmp_path_factory.mktemp("page")) as deployment:
        worker = deployment.serve("--set", "profiles.short.k=3", env={"FRESHRECALL_HTTP_TOKEN": TOKEN})
        deployment.send([*CLICKS, SCRIPT.encode()])
        worker.wait(events=len(CLICKS), lag=0)
        yield deployment


@pytest.fixture
def page(browser, site):
    """Logged in. Afterwards, checks that no script failed or was injected and nothing was fetched from elsewhere."""
    url, mishaps = site.workers[0].url, []
    page = browser.new_page(bypass_csp=True)  # the page must be safe by itself, and not only by its policy
    page.on("pageerror", mishaps.append)
    page.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))  # an open one would hang the test
    page.on("request", lambda request: request.url.startswith(f"{url}/") or mishaps.append(request.url))
    page.goto(url)
    log_in(page, TOKEN)
    expect(page.locator("#state")).to_have_text("ready")
    yield page
    assert page.locator("main img, main script").count() == 0
    page.close()
    assert mishaps == []


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open").click()


def look_up(page, kind, name):
    page.evaluate("([kind, name]) => { location.hash = new URLSearchParams({[kind]: name}) }", [kind, name])


def expect_items(page, table, names):
    """Exactly these, in any order. Playwright's own matchers would fold white space."""
    shown = f"[...document.querySelectorAll('#{table} .item')].map((cell) => cell.textContent).sort()"
    page.wait_for_function(f"(names) => JSON.stringify({shown}) === JSON.stringify(names.sort())", arg=list(names))


def test_the_page_shows_nothing_without_the_token_and_works_under_its_policy(browser, site):
    page, violations = browser.new_page(), []
    page.on("console", lambda message: "Content Security Policy" in message.text and violations.append(message.text))
    assert "default-src 'none'" in page.goto(site.workers[0].url).headers["content-security-policy"]
    log_in(page, "not-the-right-token")
    expect(page.get_by_role("alert")).to_have_text("The worker refused that token.")
    expect(page.locator("main")).to_be_hidden()
    log_in(page, TOKEN)
    expect(page.locator("#totals dd").first).to_have_text(str(len(CLICKS)))
    expect(page.locator("#candidates .item").first).to_be_visible()  # of a recent user, with nothing typed
    page.close()
    assert violations == []


def test_awkward_ids_are_shown_as_text_and_can_be_looked_up(page):
    for name in AWKWARD_IDS:
        look_up(page, "user", name)
        expect_items(page, "history", [name])
        expect_items(page, "candidates", {*AWKWARD_IDS, *PLAIN} - {name})
    expect(page.locator("#dead-letters code")).to_have_text(SCRIPT)
    expect(page.locator("#dead-letters .tag")).to_have_text("not_json")


def test_each_candidate_has_a_reason_which_leads_to_similar_items(page):
    page.get_by_label("Id", exact=True).fill(MARKUP)
    page.get_by_label("Channel").select_option("itemcf")
    best = page.locator("#candidates tr").first
    expect(best.locator(".item")).to_have_text(SCRIPT)
    expect(best.locator(".tag")).to_have_text(["itemcf"])
    expect(best.locator(".reason")).to_have_text(f"because of {MARKUP}")
    best.locator(".reason a").click()
    expect(page.locator("#list-title")).to_contain_text("Similar items")
    expect(page.get_by_label("Id", exact=True)).to_have_value(MARKUP)
    expect(page.locator("#history")).to_be_hidden()


def test_a_click_reaches_the_explorer_and_the_charts_without_a_reload(page, site):
    look_up(page, "user", "newcomer")
    expect(page.locator("#note")).to_contain_text("No event")
    site.send([{"user": "newcomer", "item": "item1"}])
    expect_items(page, "history", ["item1"])
    expect_items(page, "candidates", {*AWKWARD_IDS, "item0"})
    site.send([{"user": "newcomer", "item": "item1", "kind": kind} for kind in ("Add To Cart", MARKUP)])
    expect(page.locator("#history .tag")).to_have_text("cart")
    expect(page.locator("#kinds")).to_contain_text("add to cartcart, weight 21")
    expect(page.locator("#kinds")).to_contain_text(f"{MARKUP}unknown, so positive")

    def latency_is_shown():
        site.send([{"user": "newcomer", "item": "item1"}])  # the legend covers only the last few seconds
        return re.search(r"p99 [\d.]+ m?s", page.locator("#latency figcaption").text_content())

    wait_for(latency_is_shown, "the latency in the chart's legend")
    for chart in ("rate", "lag", "latency"):
        expect(page.locator(f"#{chart} path.series").first).to_have_attribute("d", re.compile(r"^M[\d.,L]+h0$"))


def test_the_page_says_so_when_the_worker_is_gone(page, site):
    site.workers[0].stop()
    expect(page.locator("#state")).to_have_text("the worker does not answer")
    look_up(page, "user", "last")
    expect(page.locator("#note")).to_have_text("The worker does not answer.")
    expect(page.locator("#candidates")).to_be_hidden()
