"""The page in headless Chromium, on a worker with a token. The first test needs it empty, and the last stops it."""

import re

import pytest
from playwright.sync_api import expect

from freshrecall.models.store.titles import STEP_ROWS
from freshrecall.ops.web.operations import OPERATIONS
from tests.support.http_calls import AWKWARD_IDS
from tests.support.live_page import DASH, TOKEN, figure, log_in, look_up, opened
from tests.support.workers import Deployment, wait_for

MONITOR_TOKEN = "a-token-for-prometheus"
MARKUP, SCRIPT = AWKWARD_IDS[:2]
PLAIN = [f"item{n}" for n in range(2)]  # with the awkward ones, few enough for every list to show them all
UNTITLED = '{"title": {"$exists": false}}'
CATALOGUE = [
    *({"item": n, "title": f"Trail boot, size {n}", "brand": "Cairn", "price": n} for n in range(30, 45)),
    *({"item": f"lace{n}", "title": "Boot lace", "hidden": True} for n in range(STEP_ROWS)),  # a search takes two steps
    {"item": 50, "title": f"Crème {MARKUP}", "brand": SCRIPT, "price": 5, "embedding": [1 / n for n in range(1, 65)]},
    {"item": 51, "title": "Old sandal", "deleted": True},
]
CLICKS = [
    *({"user": name, "item": name} for name in AWKWARD_IDS),
    *({"user": f"u{n}", "item": item} for n in range(20) for item in (MARKUP, SCRIPT)),
    *({"user": "walker", "item": n} for n in range(30, 44)),
    *({"user": "last", "item": item} for item in PLAIN),
]
REFUSED = 9  # one more than the page shows

# The least contrast of a tag or a pill in any tone, as WCAG defines it. A canvas turns any colour into sRGB.
LEAST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const rules = [...document.styleSheets[0].cssRules];
  const tones = rules.flatMap((rule) => rule.selectorText?.match(/^\\[data-tone="(\\w+)"\\]$/)?.[1] ?? []);
  return Math.min(...tones.flatMap((tone) => ["tag", "pill"].map((className) => {
    const node = document.body.appendChild(Object.assign(document.createElement("span"), { className }));
    node.dataset.tone = tone;
    const [text, ground] = ["color", "backgroundColor"].map((part) => luminance(getComputedStyle(node)[part]));
    node.remove();
    return Math.max(text / ground, ground / text);
  })));
}"""


@pytest.fixture(scope="module")
def empty_site(browser, brokers, tmp_path_factory):
    with Deployment(brokers, tmp_path_factory.mktemp("page")) as deployment:
        others = f'kafka.topics.events=["{deployment.topic("views")}", "{deployment.prefix}-orders-.*"]'
        tokens = {"FRESHRECALL_HTTP_TOKEN": TOKEN, "FRESHRECALL_HTTP_MONITOR_TOKENS": MONITOR_TOKEN}
        deployment.serve("--set", "profiles.short.k=5", "--set", others, env=tokens)
        yield deployment


@pytest.fixture(scope="module")
def site(empty_site):
    empty_site.send(CATALOGUE, "catalog", key="item")
    empty_site.send([*CLICKS, *[SCRIPT.encode()] * REFUSED])
    empty_site.workers[0].wait(events=len(CLICKS), lag=0)
    return empty_site


@pytest.fixture(scope="module")
def page(browser, empty_site):
    with opened(browser, empty_site.workers[0]) as page:
        yield page


def expect_items(page, table, names):
    """Exactly these, in any order. Playwright's own matchers would fold white space."""
    shown = f"[...document.querySelectorAll('#{table} .item a')].map((link) => link.textContent).sort()"
    page.wait_for_function(f"(names) => JSON.stringify({shown}) === JSON.stringify(names.sort())", arg=list(names))


def boots(*sizes):
    return [f"Trail boot, size {size}" for size in sizes]


def ask(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def test_an_empty_page_names_every_topic_and_its_own_polling_is_no_traffic(page, empty_site):
    topics = [
        *map(empty_site.topic, ("events", "views")),
        f"{empty_site.prefix}-orders-.*",
        empty_site.topic("catalog"),
    ]
    expect(page.locator("#inputs code")).to_have_text(topics)
    expect(page.locator("#welcome")).to_be_visible()
    look_up(page, user="mistyped")
    expect(page.locator("#note")).to_contain_text("No event has been learned for this user")
    assert empty_site.workers[0].get("/status")["quality"]["fallback_share"] is None
    expect(figure(page, "Fallback lists")).to_have_text(DASH)


def test_the_page_shows_nothing_without_the_token_and_works_under_its_policy(browser, site):
    page, violations = browser.new_page(), []
    page.on("console", lambda message: "Content Security Policy" in message.text and violations.append(message.text))
    assert "default-src 'none'" in page.goto(site.workers[0].url).headers["content-security-policy"]
    for token in ("not-the-right-token", MONITOR_TOKEN):
        log_in(page, token)
        expect(page.get_by_role("alert")).to_have_text("The worker refused that token.")
        expect(page.locator("main")).to_be_hidden()
    log_in(page, TOKEN)
    expect(figure(page, "Events learned")).to_have_text(str(len(CLICKS)))
    expect(page.locator("#welcome")).to_be_hidden()
    expect(page.locator("#history .item").first).to_be_visible()  # of a recent user, with nothing typed

    page.get_by_role("link", name="API").click()
    expect(page.locator("#routes h2")).to_have_count(len(OPERATIONS))
    expect(page.locator("#get_candidates")).to_contain_text("Candidates wanted; unset means the profile's (at least 1")
    page.locator("#get_candidates").get_by_role("link", name="CandidateList").click()
    expect(page.locator("section:target")).to_contain_text("scoresrequiredarray of number")
    page.close()
    assert violations == []


def test_awkward_ids_are_shown_as_text_and_can_be_looked_up(page, site):
    for name in AWKWARD_IDS:
        look_up(page, user=name, filter=UNTITLED)
        expect_items(page, "history", [name])
        expect_items(page, "candidates", {*AWKWARD_IDS, *PLAIN} - {name})
    expect(page.locator("#dead-letters code").first).to_have_text(SCRIPT)
    expect(page.locator("#dead-letters .tag").first).to_have_text("not_json")


def test_each_candidate_has_a_reason_which_leads_to_similar_items_by_the_same_profile_and_channel(page, site):
    look_up(page, user="somebody", profile="short")
    expect(page.locator("#list-extent span")).to_have_text("5 candidates.")
    expect(page.locator("#candidates tr")).to_have_count(5)
    page.get_by_label("Id or title").fill(MARKUP)
    page.get_by_label("Channel").select_option("itemcf")
    best = page.locator("#candidates tr").first
    expect(best.locator(".item")).to_have_text(SCRIPT)
    expect(best.locator(".tag")).to_have_text(["itemcf"])
    expect(best.locator(".reason")).to_have_text(f"because of {MARKUP}")
    best.locator(".reason a").click()
    expect(page.locator("#list-title")).to_contain_text("Similar items")
    for label, value in (("Id or title", MARKUP), ("Profile", "short"), ("Channel", "itemcf")):
        expect(page.get_by_label(label)).to_have_value(value)
    expect(best.locator(".tag")).to_have_text(["itemcf"])
    expect(page.locator("#history")).to_be_hidden()


def test_items_are_shown_and_found_by_title_with_their_features(page, site):
    look_up(page, user="walker", filter='{"brand": "Cairn"}')
    expect(page.locator("#candidates .item")).to_have_text(["Trail boot, size 44 44"])
    expect(page.locator("#candidates .brief")).to_have_text("Cairn · price 44")
    expect(page.locator("#history .item").first).to_contain_text("Trail boot, size")
    page.get_by_label("Look up").select_option("search")
    ask(page, "Id or title", "CREME img")
    expect_items(page, "matches", [f"Crème {MARKUP}"])
    page.locator("#matches .item a").click()
    expect(page.locator("#item-title bdi")).to_have_text(f"Crème {MARKUP}")
    expect(page.locator("#features")).to_contain_text(f"brand{SCRIPT}")
    expect(page.locator("#features")).to_contain_text("and 56 more")


def test_an_unknown_or_deleted_item_does_not_look_real(page, site):
    look_up(page, item="51")
    expect(page.locator("#item-title .tag")).to_have_text("deleted")
    expect(page.locator("#note")).to_contain_text("not on offer")
    look_up(page, item="sandal")
    expect(page.locator("#note")).to_contain_text("No record or event has named this item")
    expect(page.locator("#candidates")).to_be_hidden()
    page.get_by_role("link", name="Search the titles").click()
    expect(page.locator("#matches .item")).to_have_text("Old sandal 51deleted")


def test_whatever_is_cut_short_says_so(page, site):
    look_up(page, search="boot")
    expect(page.locator("#matches-extent span")).to_have_text(f"The 12 most clicked of {15 + STEP_ROWS:,}.")
    expect(page.locator("#matches .item")).to_contain_text(["Trail boot"] * 12)
    look_up(page, user="walker")
    expect(page.locator("#history-extent span")).to_have_text("The newest 12; there are older ones.")
    expect(page.locator("#list-extent span")).to_have_text("The first 12 of 14 candidates.")
    page.locator("#history-extent button").click()
    expect_items(page, "history", boots(*range(30, 44)))
    expect(page.locator("#history-extent button")).to_be_hidden()
    expect(page.locator("#letters-extent")).to_contain_text(f"The newest 8 of {REFUSED} records on the topic")


def test_a_filter_and_a_basket_can_be_tried(page, site):
    look_up(page, user="")
    ask(page, "Filter", '{"price": {"gte": 42}}')
    expect(page.locator("#note")).to_contain_text("did you mean `$gte`")
    ask(page, "Filter", '{"price": {"$gte": 42}}')
    expect_items(page, "candidates", boots(42, 43, 44))
    page.get_by_role("link", name="Put Trail boot, size 42 in the basket").click()
    expect_items(page, "candidates", boots(43, 44))
    expect(page.locator("#candidates .reason").first).to_have_text("because of Trail boot, size 42")
    page.locator("#basket").get_by_role("link", name="Take Trail boot, size 42 out").click()
    expect_items(page, "candidates", boots(42, 43, 44))


def test_on_a_phone_nothing_is_off_the_screen(page, site):
    look_up(page, user=MARKUP)
    expect_items(page, "history", [MARKUP])
    expect(page.locator("#dead-letters .source").first).to_be_visible()
    desktop = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    for name in ("#candidates .reason", "#candidates .sources", "#dead-letters .source"):
        expect(page.locator(name).first).to_be_visible()
    beyond = "(cells) => cells.filter((cell) => cell.getBoundingClientRect().right > 390).map((cell) => cell.outerHTML)"
    assert page.locator("td, dd, input, select, button, a").evaluate_all(beyond) == []
    page.set_viewport_size(desktop)


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_tags_of_every_tone_can_be_read(page, scheme):
    page.emulate_media(color_scheme=scheme)
    assert 4.5 <= page.evaluate(LEAST_CONTRAST) <= 21  # with no tone found it is infinite


def test_a_click_reaches_the_explorer_and_the_charts_without_a_reload(page, site):
    look_up(page, user="newcomer", filter=UNTITLED)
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
    for chart in ("rate", "latency"):
        expect(page.locator(f"#{chart} path.series").first).to_have_attribute("d", re.compile(r"^M[\d.,L]+h0$"))
    expect(page.locator("#lag path.band").first).to_have_attribute("d", re.compile(r"^M[\d.,L]+Z$"))


def test_the_page_says_so_when_the_worker_is_gone(page, site):
    site.workers[0].stop()
    expect(page.locator("#state")).to_have_text("the worker does not answer")
    expect(figure(page, "Records behind")).to_have_text(DASH)
    look_up(page, user="last")
    expect(page.locator("#note")).to_have_text("The worker does not answer.")
    expect(page.locator("#candidates")).to_be_hidden()
