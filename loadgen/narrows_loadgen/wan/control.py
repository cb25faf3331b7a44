"""Orders to a running relay, over loopback: a word goes in, and its state comes back as JSON."""

import asyncio
import json
import socket
from contextlib import closing, suppress

from narrows.model.errors import NarrowsError
from narrows_loadgen.wan.relay import Relay

HOST = "127.0.0.1"

_CAUSE = "order"
_TIMEOUT_S = 10
_MAX_ANSWER_BYTES = 1024


async def obey(relay: Relay, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, ValueError):
        match await asyncio.wait_for(reader.readline(), _TIMEOUT_S):
            case b"cut\n":
                await relay.cut()
            case b"silence\n":
                relay.begin_silence(_CAUSE)
            case b"mend\n":
                relay.end_silence(_CAUSE)
                relay.mend()
            case b"status\n":
                pass
            case _:
                return
        status = {
            "state": "cut" if relay.is_cut else "silent" if relay.is_silent else "up",
            "connections": relay.connections,
            "up_bytes": relay.up.passed,
            "down_bytes": relay.down.passed,
        }
        writer.write(json.dumps(status).encode() + b"\n")


def order(word: str, port: int) -> str:
    """The relay's status, once the order is in force."""
    try:
        with socket.create_connection((HOST, port), _TIMEOUT_S) as connection:
            connection.sendall(f"{word}\n".encode())
            with connection.makefile("rb") as answer:
                return json.dumps(json.loads(answer.readline(_MAX_ANSWER_BYTES)))
    except (OSError, ValueError) as error:
        raise NarrowsError(
            f"No relay answers at {HOST}:{port} ({error}). Start one with `narrows wan run`, "
            "or name its port with --control-port."
        ) from error
