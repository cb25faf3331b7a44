"""Driving the triggers of real sites."""

import json

from tests.support.live import ask, eventually


def put_trigger(site, name, /, token=None, expect_status=200, **spec):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    answer = site.http.put(f"{site.url}/v1/triggers/{name}", json=spec, headers=headers)
    assert answer.status_code == expect_status, answer.text
    return answer.json()


def status_of(site, name):
    return site.http.get(f"{site.url}/v1/triggers/{name}").raise_for_status().json()["status"]


def write(site, *lines):
    """Line protocol, with times in seconds."""
    url = f"{site.url}/api/v2/write?precision=s"
    site.http.post(url, content="\n".join(lines)).raise_for_status()


def firings(site, count=0, **params):
    """The site's list, once it has `count`."""

    def listed():
        answer = site.http.get(f"{site.url}/v1/firings", params={"limit": 1000, **params})
        return answer.raise_for_status().json()["firings"]

    eventually(lambda: len(listed()) >= count)
    return listed()


def dead_letters(site, name, count=1):
    sql = f"SELECT place, reason, rows, row FROM narrows_dead_letters WHERE name = '{name}'"
    eventually(lambda: len(ask(site, sql).json().get("rows", ())) >= count)
    return [(*about, row and json.loads(row)) for *about, row in ask(site, sql).json()["rows"]]


def states(received):
    return [one.json["state"] for one in received]
