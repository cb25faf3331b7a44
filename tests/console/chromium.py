"""Starting the machine's own Chromium."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

# Playwright's defaults stop most of its calls home, and this leaves it no name to call.
_FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        closing(
            playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        ) as browser,
    ):
        yield browser
