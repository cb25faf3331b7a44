"""Writes of one line share a parse and a commit, and each is still answered as if it were alone."""

import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import httpx

from tests.support.live import metric


def at_once(site, writes):
    """Sends every (token, query, body) before it reads any answer."""
    url = httpx.URL(site.url)
    with ExitStack() as stack:
        links = [
            stack.enter_context(socket.create_connection((url.host, url.port))) for _ in writes
        ]
        for link, (token, query, body) in zip(links, writes, strict=True):
            head = f"POST /write?{query} HTTP/1.1\r\nhost: localhost\r\n"
            head += f"authorization: Bearer {token}\r\n"
            link.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        answers = [stack.enter_context(HTTPResponse(link)) for link in links]
        for answer in answers:
            answer.begin()
        return [(answer.status, answer.read().decode()) for answer in answers]


def test_lines_without_a_time_stay_apart_and_outlast_a_kill(fleet):
    site = fleet.start("plant")
    for _ in range(2):
        answers = at_once(site, [("", "", f"pump,hall=a n={n}i") for n in range(60)])
        assert answers == [(204, "")] * 60
    assert metric(site, "narrows_rows_written_total") == 120
    assert metric(site, 'narrows_http_requests_total{route="/write",status="204"}') == 120
    site.kill()
    site.restart()
    rows = site.client.query("SELECT count(*), sum(n), min(time) > ago('1 hour') FROM pump")["rows"]
    assert rows == [[120, 2 * sum(range(60)), True]]


def test_a_refused_line_spoils_no_other_and_borrows_no_right(site, token):
    narrow, reader = (
        site.create_token("a", "write", streams=["mine"]),
        site.create_token("r", "read"),
    )
    assert at_once(site, [(token, "", "theirs,k=0 x=1 0")]) == [(204, "")]
    writes = {
        (token, "precision=s", "theirs,k=1 x=1 2"): 204,
        (token, "precision=ms", "theirs,k=2 x=1 3"): 204,
        (token, "precision=days", "theirs,k=3 x=1 4"): 400,
        (token, "", 'theirs,k=4 x="text" 5000'): 400,
        (narrow, "", 'mine note="'): 400,
        (token, "", "theirs,k=5 x=1 6000"): 204,
        (narrow, "", '" 7000'): 400,
        (narrow, "", "theirs,k=6 x=1"): 403,
        (narrow, "", "MINE y=1 8000"): 204,
        (reader, "", "theirs,k=7 x=1"): 403,
        ("wrong", "", "theirs,k=8 x=1"): 401,
    }
    alone = [at_once(site, [write])[0] for write in writes]
    assert at_once(site, list(writes)) == alone
    assert [status for status, _ in alone] == list(writes.values())
    rows = site.client.query("SELECT k, epoch_us(time) FROM theirs ORDER BY k")["rows"]
    assert rows == [["0", 0], ["1", 2_000_000], ["2", 3000], ["5", 6]]


def test_a_body_that_comes_in_pieces_is_stored_whole(site, token, http):
    def pieces():
        yield b"slow x=1"
        site.client.query("SELECT 1")
        yield b"23 9"

    headers = {"authorization": f"Token {token}", "content-length": "12"}
    assert http.post("/api/v2/write", content=pieces(), headers=headers).status_code == 204
    assert site.client.query("SELECT x FROM slow")["rows"] == [[123]]
