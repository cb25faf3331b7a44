"""A site with tokens and a process for each service, behind a proxy."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.proxy import SERVICES, proxy
from tests.console.tab import PAGES, html

ROOT = "rööt secret"


@pytest.fixture(scope="module")
def site(browser, shared_fleet):
    site = shared_fleet.start("north", token=ROOT, split=SERVICES)
    for stream in ("pumps", "secrets"):
        site.client.write(stream, [{"v": 1}])
    return site


@pytest.fixture(scope="module")
def url(site):
    with proxy(site) as url:
        yield url


@pytest.fixture
def tab(open_tab, url):
    tab = open_tab(url)
    tab.page.goto(f"{url}/")
    expect(tab.page.locator("h1")).to_have_text("This site needs a token")
    return tab


def test_signing_in_and_out(tab):
    tab.sign_in("wrong")
    expect(tab.page.locator("main")).to_contain_text("The site refuses that token")
    tab.look("sign-in")
    tab.sign_in(ROOT)
    for name in PAGES:
        expect(tab.visit(name).locator(".notice")).to_have_count(0)
    tab.visit("SQL")
    expect(tab.run("SELECT v + 41 FROM pumps").locator("td")).to_have_text("42")
    assert not [url for url in tab.requests if "secret" in url]
    assert tab.page.evaluate("[document.cookie, localStorage.length]") == ["", 0]

    tab.press("Sign out")
    expect(tab.page.get_by_label("Token")).to_be_visible()
    assert (tab.page.url, tab.page.evaluate("sessionStorage.length")) == (tab.url, 0)


def test_a_token_sees_only_its_own_and_ends_when_revoked(tab, site):
    tab.sign_in(site.create_token(html("token"), "read", streams=["pumps"]))
    for name, scope in (("Pipelines", "write"), ("Triggers", "write"), ("Commands", "control")):
        lacking = tab.visit(name).locator(".notice")
        expect(lacking).to_contain_text(re.compile(f"This token may not see.*scope {scope}"))
        expect(lacking).to_contain_text(html("token"))
    expect(tab.card("Audit log")).to_contain_text("Nothing has been decided")
    tab.look("scope-lacking")
    for name in ("Partitions", "SQL"):
        expect(tab.visit(name)).to_contain_text("pumps")
        expect(tab.page.locator("main")).not_to_contain_text("secrets")
    expect(tab.run("FROM secrets")).to_contain_text("The query failed")

    site.create_token(html("token"), "read")
    tab.refresh()
    expect(tab.page.locator("main")).to_contain_text("The site refuses that token")
    expect(tab.page.locator("main")).not_to_contain_text("pumps")


def test_without_the_proxy_the_page_says_what_it_lacks(open_tab, site):
    tab = open_tab(site.url_of("console")).open("Sites")
    tab.sign_in(ROOT)
    expect(tab.page.locator("main")).to_contain_text("No broker service runs at this address")
    tab.look("no-proxy")


def test_figures_go_stale_while_a_service_is_down(tab, site):
    tab.sign_in(ROOT)
    main = tab.visit("Sites")
    expect(tab.card("Site north")).to_contain_text("Disk free")
    site.kill("broker")
    site.kill("analytics")
    tab.refresh()
    expect(main).to_contain_text(re.compile(r"Stale: the links as of \d{4}.*broker service"))
    expect(main).to_contain_text("Degraded: broker")
    expect(tab.card("Sites and their links")).to_contain_text("north")
    tab.look("service-down")
    expect(tab.visit("Pipelines")).to_contain_text("Cannot show the pipelines")

    site.restart()
    tab.refresh()
    expect(main).to_contain_text("This site has no pipelines")
    expect(main.locator(".notice")).to_have_count(0)
