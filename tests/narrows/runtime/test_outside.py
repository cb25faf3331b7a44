import socket
from contextlib import aclosing
from itertools import islice

import pytest

from narrows.formats.templates import as_json
from narrows.model.errors import Forbidden, Unavailable
from narrows.model.outside import Webhook
from narrows.runtime.outside import LAST_PAUSE_S, Outside, Refused, pauses
from narrows.runtime.settings import Settings
from tests.support.hooks import Hook


async def send(url, allowed=("127.0.0.1",), **more):
    settings = Settings(site="a", data="unused", token="root", outside_addresses=list(allowed))
    async with aclosing(Outside(settings)) as outside:
        await outside.send(Webhook(url=url, **more), as_json({"a": 1}), "id-1")


async def test_a_call_has_its_id_and_headers_and_no_credential_of_the_sites():
    with Hook(204) as hook:
        await send(hook.url, headers={"Content-Type": "application/x-own", "n": 5})
    ((_, _, headers, _),) = [vars(one).values() for one in hook.received]
    names = ("idempotency-key", "content-type", "n", "authorization")
    assert [headers[name] for name in names] == ["id-1", "application/x-own", "5", None]
    assert hook.received[0].json == {"a": 1}


@pytest.mark.parametrize(
    ("status", "error"),
    [(400, Refused), (422, Refused), (302, Unavailable), (401, Unavailable), (500, Unavailable)],
)
async def test_only_a_fault_of_the_message_ends_its_retries(status, error):
    with Hook(status) as hook, pytest.raises(error, match=f"answered {status}") as raised:
        await send(f"{hook.url}/secret")
    assert "secret" not in raised.value.detail


async def test_the_list_is_checked_at_each_call():
    with Hook() as hook, pytest.raises(Forbidden):
        await send(hook.url, allowed=["127.0.0.1:1"])
    assert not hook.received


async def test_a_receiver_that_is_closed_or_never_answers_is_unavailable():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        with pytest.raises(Unavailable, match="Cannot reach"):
            await send(url)
        server.listen()
        with pytest.raises(Unavailable, match="no answer"):
            await send(url, timeout_s=0.05)


def test_pauses_grow_to_a_limit():
    first, *_, last = islice(pauses(), 30)
    assert first <= 0.1
    assert LAST_PAUSE_S / 2 <= last <= LAST_PAUSE_S
