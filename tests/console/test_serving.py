"""The service itself, without a browser."""

import re
from urllib.parse import urljoin

import httpx
import pytest

from narrows_console.assets import STATIC, read_assets
from tests.support.live import metric

FROM_A_LINK = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}


@pytest.fixture(scope="module")
def guarded(shared_fleet):
    return shared_fleet.start("guarded", token="root", services="console")


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def page(guarded):
    return f"{guarded.url_of('console')}/console/"


def test_the_page_and_all_that_it_names_need_no_token(page, http):
    assert http.get(urljoin(page, "/"), follow_redirects=True).url == page
    assert http.get(page.rstrip("/"), follow_redirects=True).url == page
    answer = http.get(page)
    assert answer.headers["cache-control"] == "no-cache"
    assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert "unsafe" not in answer.headers["content-security-policy"]

    due = [urljoin(page, name) for name in re.findall(r'(?:src|href)="(.+?)"', answer.text)]
    fetched = set()
    for url in due:
        answer = http.get(url).raise_for_status()
        assert "immutable" in answer.headers["cache-control"]
        fetched.add(url.removeprefix(page).partition("/")[2])
        named = {
            urljoin(url, n) for n in re.findall(r'(?m)^(?:import|}).* from "(.+)"', answer.text)
        }
        due += named - set(due)
    assert fetched == read_assets().files.keys()


def test_nothing_else_is_open(page, http):
    version = read_assets().version
    for path in ("0/main.js", f"{version}/%2e%2e/service.py", "%2e%2e/v1/status"):
        assert http.get(page + path).status_code == 404, path
    for path in ("/v1/status", "/metrics", "/consoles"):
        assert http.get(urljoin(page, path)).status_code == 401, path


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [("br, gzip", "gzip"), ("gzip;q=0.5", "gzip"), ("gzip;q=0, br", None), ("identity", None)],
)
def test_files_are_compressed_for_those_who_accept_it(page, http, accepted, encoding):
    url = f"{page}{read_assets().version}/main.js"
    answer = http.get(url, headers={"accept-encoding": accepted})
    assert answer.headers.get("content-encoding") == encoding
    assert answer.headers["content-type"].startswith("text/javascript")
    assert answer.content == (STATIC / "main.js").read_bytes()


def test_loads_are_counted(guarded, page, http):
    before = metric(guarded, "narrows_console_loads_total", "console")
    http.get(page)
    assert metric(guarded, "narrows_console_loads_total", "console") == before + 1


def test_a_change_to_any_file_moves_them_all(tmp_path):
    (tmp_path / "index.html").write_text("{version}/a.js")
    (tmp_path / "a.js").write_text("1")
    before = read_assets(tmp_path)
    (tmp_path / "a.js").write_text("2")
    after = read_assets(tmp_path)
    assert before.version != after.version
    assert after.page.plain == f"{after.version}/a.js".encode()


def test_a_link_may_lead_to_the_console_of_a_site_without_tokens(shared_fleet, http):
    url = shared_fleet.start("open", services="console").url_of("console")
    for method, path, headers, status in [
        ("GET", "/", FROM_A_LINK, 307),
        ("GET", "/console/", FROM_A_LINK, 200),
        ("GET", "/console/", FROM_A_LINK | {"sec-fetch-dest": "iframe"}, 403),
        ("GET", "/console/", FROM_A_LINK | {"host": "rebound.example"}, 403),
        ("POST", "/console/", FROM_A_LINK, 403),
        ("GET", "/v1/status", FROM_A_LINK, 403),
    ]:
        assert http.request(method, url + path, headers=headers).status_code == status, headers
