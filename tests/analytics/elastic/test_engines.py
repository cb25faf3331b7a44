"""An engine that takes connections and never answers."""

import socket
from contextlib import closing, suppress

import pytest

from narrows.model.errors import Unavailable
from narrows_analytics.elastic import engines

pytest.importorskip("docker")


def calls_to(server):
    server.setblocking(False)
    count = 0
    with suppress(BlockingIOError):
        while True:
            server.accept()[0].close()
            count += 1
    return count


@pytest.mark.parametrize(("left_alone_s", "calls"), [(3600, 1), (0, 3)])
async def test_one_that_hangs_is_left_alone_for_a_time(monkeypatch, left_alone_s, calls):
    monkeypatch.setattr(engines, "_WITHIN_S", 0.1)
    monkeypatch.setattr(engines, "_LEFT_ALONE_S", left_alone_s)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with closing(engines.Engine(address, "owner")) as engine:
            for call in engine.ending, engine.last_line, engine.remove:
                with pytest.raises(Unavailable, match="Cannot reach the engine"):
                    await call("container")
        assert calls_to(server) == calls
