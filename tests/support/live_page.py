"""Opens a worker's live page in a browser, and uses it."""

from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect

TOKEN = "a-token-of-some-length"
DASH = "\N{EN DASH}"  # a figure that is not known
PATIENCE_MS = 60_000


@contextmanager
def opened(browser, worker):
    """Logged in. Afterwards, checks that no script failed or was injected and nothing was fetched from elsewhere."""
    mishaps = []
    page = browser.new_page(bypass_csp=True)  # the page must be safe by itself, and not only by its policy
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", mishaps.append)
    page.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))  # an open one would hang the test
    page.on("request", lambda request: request.url.startswith(f"{worker.url}/") or mishaps.append(request.url))
    page.goto(worker.url)
    log_in(page, TOKEN)
    expect(page.locator("#state")).to_have_text("ready")
    yield page
    page.close()
    assert mishaps == []


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open").click()


def look_up(page, **view):
    """Goes to the explorer's view with these fields, and leaves nothing in use that would hold it still."""
    assert page.locator("main img, main script").count() == 0
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur(); getSelection().empty()")
    page.goto(f"{page.url.partition('#')[0]}#{urlencode(view)}")


def figure(page, name):
    return page.locator(f".figures dt:text-is('{name}') + dd")
