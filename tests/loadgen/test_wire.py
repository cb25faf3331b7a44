import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from narrows_loadgen.ports import Port
from narrows_loadgen.wire import Wire


class Doubler(socketserver.BaseRequestHandler):
    """Answers with as many bytes as it gets, twice."""

    def handle(self):
        with suppress(OSError):
            while chunk := self.request.recv(65536):
                self.request.sendall(b"x" * 2 * len(chunk))


@pytest.fixture
def wire():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Doubler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with Wire(f"http://127.0.0.1:{server.server_address[1]}") as wire:
            yield wire
        server.shutdown()


def dial(wire):
    return socket.create_connection(("127.0.0.1", urlsplit(wire.url).port), timeout=30)


def receive(connection, size):
    """How many of `size` bytes arrive before the connection ends."""
    received = 0
    with suppress(ConnectionError):
        while received < size and (chunk := connection.recv(size - received)):
            received += len(chunk)
    return received


def test_it_counts_each_way_over_all_connections(wire):
    for size in (10, 30_000):
        with dial(wire) as connection:
            connection.sendall(b"a" * size)
            assert receive(connection, 2 * size) == 2 * size
    assert (wire.up, wire.down) == (30_010, 60_020)


def test_a_cut_drops_old_and_new_connections_until_mended(wire):
    with dial(wire) as old:
        old.sendall(b"a")
        assert receive(old, 2) == 2
        wire.cut()
        assert receive(old, 1) == 0
    with dial(wire) as new:
        assert receive(new, 1) == 0
    wire.mend()
    with dial(wire) as later:
        later.sendall(b"a")
        assert receive(later, 2) == 2
    assert wire.up == 2


def test_a_stall_holds_back_all_after_the_nth_byte(wire):
    with dial(wire) as connection:
        connection.sendall(b"a" * 5)
        assert receive(connection, 10) == 10
        wire.stall_after(100)
        assert not wire.stalled.is_set()
        connection.sendall(b"a" * 1000)
        assert wire.stalled.wait(30)
        assert receive(connection, 200) == 200
        assert wire.up == 105
        wire.mend()
        assert receive(connection, 1800) == 1800
    assert (wire.up, wire.stalled.is_set()) == (1005, False)


def test_a_target_that_is_down_closes_the_connection():
    port = Port()
    with Wire(port.url) as wire, dial(wire) as connection:
        assert receive(connection, 1) == 0
    port.close()
