"""A server on loopback that resets each connection, as one does that is being killed."""

import asyncio
import socket
import struct

import uvloop

from narrows_loadgen.ports import HOST

TURNS = 16
"""More than any client takes from connecting to waiting for its answer."""


def outcomes_of_resets(call):
    """What `await call(address)` raises or returns, for a reset at each turn of a site's loop."""
    return uvloop.run(_each_turn(call))


async def _each_turn(call):
    loop, outcomes = asyncio.get_running_loop(), []

    def reset(connection, turns):
        if turns:
            loop.call_soon(reset, connection, turns - 1)
        else:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()

    with socket.create_server((HOST, 0)) as server:
        loop.add_reader(server, lambda: reset(server.accept()[0], len(outcomes)))
        for _ in range(TURNS):
            calling = call(f"{HOST}:{server.getsockname()[1]}")
            outcomes += await asyncio.gather(calling, return_exceptions=True)
        loop.remove_reader(server)
    return outcomes
