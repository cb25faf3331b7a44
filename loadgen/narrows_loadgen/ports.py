"""Loopback ports that stay ours while the server on them is down."""

import random
import socket

from narrows.model.errors import NarrowsError

HOST = "127.0.0.1"

# Below every system's ephemeral range, so that no outgoing connection takes one.
_PORTS = range(20_000, 32_000)
_ATTEMPTS = 200


class Port:
    """A free TCP port, reserved against every other Port on this machine until it is closed.

    The reservation is a UDP socket of the same number, which the kernel frees if this process dies.
    """

    def __init__(self) -> None:
        for number in random.SystemRandom().sample(_PORTS, _ATTEMPTS):
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((HOST, number))
                socket.create_server((HOST, number)).close()
            except OSError:
                claim.close()
                continue
            self._claim = claim
            self.address = f"{HOST}:{number}"
            self.url = f"http://{self.address}"
            return
        raise NarrowsError(f"No port of {HOST} is free from {_PORTS[0]} to {_PORTS[-1]}.")

    def close(self) -> None:
        self._claim.close()
