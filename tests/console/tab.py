"""A browser's tab on a console, which notes all that a page must never do."""

import os
import re
from pathlib import Path
from urllib.parse import urlencode, urljoin

from playwright.sync_api import expect

PAGES = ("Sites", "SQL", "Partitions", "Pipelines", "Triggers", "Commands")
PATIENCE_MS = 90_000
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 700}

# Chromium logs every refused request, and tests provoke those.
_REFUSAL = re.compile("Failed to load resource")
_SLIP = re.compile(r"\b(NaN|undefined|null|Infinity)\b|\[object")
_SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""

expect.set_options(timeout=PATIENCE_MS)


def html(kind):
    """A name that would become elements, and call another origin, if it were parsed."""
    return f"<img src=//127.0.0.1:1><b>{kind}"


class Tab:
    def __init__(self, context, site_url):
        self.page = page = context.new_page()
        self.url = f"{site_url}/console/"
        self.requests, self.faults, self.refusals = [], [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._note)

    def open(self, name, /, **choices):
        self.page.goto(f"{self.url}#/{name.lower()}?{urlencode(choices)}")
        return self

    def visit(self, name):
        """By the page's own navigation. Returns once all of it has loaded."""
        self.page.get_by_label("Pages").get_by_role("link", name=name).click()
        expect(self.page.locator("h1")).to_have_text(name)
        self.settle()
        return self.page.locator("main")

    def settle(self):
        expect(self.page.locator("main [aria-busy]")).to_have_count(0)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, title, text):
        """The card's rows whose first cell starts with `text`."""
        first = self.page.locator("td:first-child", has_text=re.compile(f"^{_escaped(text)}"))
        return self.card(title).locator("tbody tr", has=first)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def run(self, sql):
        self.page.get_by_label("SQL", exact=True).fill(sql)
        self.page.keyboard.press("Control+Enter")
        self.settle()
        return self.card("Answer")

    def show(self, view):
        self.page.get_by_role("tab", name=view).click()
        self.settle()
        return self.page.get_by_role("tabpanel")

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        with self.page.expect_event("load"):
            self.page.keyboard.press("Enter")

    def set_hidden(self, hidden):
        """A headless tab is always in view. Coming into view makes the page poll at once."""
        self.page.evaluate(_SET_HIDDEN, hidden)

    def refresh(self):
        """Spares a test the wait for the next poll."""
        self.set_hidden(False)

    def calls(self, route=""):
        return [url for url in self.requests if f"/v1/{route}" in url]

    def look(self, name):
        """Check what holds of every page. With CONSOLE_SHOTS set to a folder, save pictures."""
        self.settle()
        main = self.page.locator("main")
        assert not _SLIP.search(main.inner_text()), main.inner_text()
        assert main.locator("img, b, script").count() == 0
        for size, scheme in ((NARROW, "dark"), (WIDE, "light")):
            self.page.set_viewport_size(size)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"]
            if folder := os.environ.get("CONSOLE_SHOTS"):
                self.page.emulate_media(color_scheme=scheme)
                self.page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)

    def assert_well_behaved(self):
        assert not self.faults, self.faults
        own = urljoin(self.url, "/")
        foreign = [url for url in self.requests if not url.removeprefix("blob:").startswith(own)]
        assert not foreign, foreign

    def _note(self, message):
        if message.type in ("error", "warning"):
            (self.refusals if _REFUSAL.match(message.text) else self.faults).append(message.text)


def _escaped(text):
    return re.sub(r"[^\w\s]", lambda sign: "\\" + sign[0], text)
