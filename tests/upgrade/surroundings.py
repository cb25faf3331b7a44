"""What a fixture's sites need around them, both when it is made and when it is opened.

Kept fixtures hold these values, so none of them may change.
"""

import errno
from contextlib import closing, contextmanager

from tests.support.hooks import Hook
from tests.support.live import eventually
from tests.support.servers import Mosquitto

T0 = 1_735_689_600
"""The start of 2025, in seconds."""

ROOT = "the-root-token-of-the-fixture"
READER = "a-read-token-of-the-fixture"
REVOKED = "a-revoked-token-of-the-fixture"

# A stored address must lead to this test's own servers, so it is one that nothing else takes.
_HOST = "127.84.20.1"
MQTT_ADDRESS = (_HOST, 18421)
MQTT_URL = f"mqtt://{_HOST}:{MQTT_ADDRESS[1]}"

_CENTURY_S = 100 * 365 * 86_400
SETTINGS = {
    "token": ROOT,
    "peer_token": "the-peer-token-of-the-fixture",
    "peer_url": "none",
    "idempotency_window_s": _CENTURY_S,
    "seal_after_s": _CENTURY_S,
    "min_free_bytes": "1MiB",
    "gossip_interval_s": 0.2,
    "audit_stream": "decisions",
}


@contextmanager
def receiver():
    """Of webhooks and actuators. Holding its port also makes any other run wait its turn."""

    def bound():
        try:
            return Hook(address=(_HOST, 18420))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None

    with eventually(bound, 240) as hook:
        yield hook


@contextmanager
def mqtt_broker(folder):
    listener = f"listener {MQTT_ADDRESS[1]} {_HOST}"
    with closing(Mosquitto(folder, listener, "allow_anonymous true", "log_type all")) as broker:
        with (broker.folder / "rights").open("r+") as rights:
            for_users = rights.read()
            rights.seek(0)
            rights.write(f"topic readwrite plant/#\n{for_users}")
        yield broker.start()
