"""Driving a real site's pipelines."""

import json
from contextlib import contextmanager

from tests.support.live import ask, eventually


def pipelines(site, name=None):
    return f"{site.url_of('analytics')}/v1/pipelines" + (f"/{name}" if name else "")


def submit(site, name, spec, **options):
    return site.http.put(pipelines(site, name), content=spec, **options)


def put(site, name, spec):
    answer = submit(site, name, spec)
    assert answer.is_success, answer.text
    eventually(lambda: status(site, name)["state"] == "applied")


def status(site, name):
    return site.http.get(pipelines(site, name)).raise_for_status().json()["status"]


def rows_of(site, sql):
    """None while the stream does not exist."""
    answer = ask(site, sql, allow_partial=True)
    return None if "no stream or table" in answer.text else answer.raise_for_status().json()["rows"]


class Events:
    def __init__(self, lines):
        self._lines, self.rows, self.last_id = lines, [], None

    def next(self):
        fields = {}
        while (line := next(self._lines)) or "data" not in fields:
            name, _, value = line.partition(": ")
            fields[name] = value
        self.last_id = fields.get("id", self.last_id)
        return fields["event"], json.loads(fields["data"])

    def take(self, count):
        while len(self.rows) < count:
            kind, data = self.next()
            assert kind == "rows", data
            self.rows += data
        return self.rows


@contextmanager
def follow(site, query=None, last_id=None, **params):
    options = {"content": query, "params": params, "headers": {"last-event-id": last_id or ""}}
    url = f"{site.url_of('analytics')}/v1/tail"
    with site.http.stream("POST" if query else "GET", url, **options) as answer:
        assert answer.is_success, answer.read()
        events = Events(answer.iter_lines())
        assert events.next()[0] == "start"
        yield events
