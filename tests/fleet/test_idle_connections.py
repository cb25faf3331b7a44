import time
from contextlib import closing
from http.client import HTTPConnection

import httpx


def test_an_idle_connection_stays_open_for_longer_than_httpx_reuses_it(fleet):
    url = httpx.URL(fleet.start("plant").url)
    with closing(HTTPConnection(url.host, url.port)) as connection:
        for idle_s in (0, httpx.Limits().keepalive_expiry + 1):
            time.sleep(idle_s)
            connection.request("GET", "/healthz")
            with connection.getresponse() as answer:
                assert (answer.status, bool(answer.read())) == (200, True)
