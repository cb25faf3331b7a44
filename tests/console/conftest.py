from contextlib import ExitStack, closing

import pytest

from tests.console.chromium import chromium, find_chromium
from tests.console.tab import WIDE, Tab
from tests.fleet.conftest import shared_fleet  # noqa: F401


# Playwright runs an event loop in this thread, which must end before any async test begins.
@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("chromium is not installed")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def profile(browser):
    """Shared for its cache. A token belongs to a tab, so none passes between tests."""
    with closing(browser.new_context(viewport=WIDE)) as context:
        yield context


@pytest.fixture
def open_tab(profile):
    with ExitStack() as stack:

        def start(site_url):
            tab = Tab(profile, site_url)
            stack.callback(tab.page.close)
            stack.callback(tab.assert_well_behaved)
            return tab

        yield start
