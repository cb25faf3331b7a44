"""Two simulated presses. The first overheats at full speed. See docs/examples.md."""

import json
import random
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import click

from narrows.client import Client

TICK_S = 0.1
HISTORY_S = 600


@dataclass
class Press:
    product: str
    parts_per_s: float
    hottest: float
    """Where its temperature settles at full speed."""
    speed: float = 100
    temperature: float = 60
    made: float = 0

    def work(self, seconds: float, chance: random.Random) -> dict[str, object]:
        running, before = chance.random() > 0.08, int(self.made)
        self.made += running * seconds * self.parts_per_s * self.speed / 100
        settled = 20 + (self.hottest - 20) * self.speed / 100
        self.temperature += (settled - self.temperature) * min(1, seconds / 2)
        parts = int(self.made) - before
        return {
            "product": self.product,
            "seconds": seconds,
            "running": running,
            "parts": parts,
            "rejects": sum(chance.random() < 0.03 for _ in range(parts)),
            "speed": self.speed,
            "temperature": round(self.temperature, 1),
        }


PRESSES = {"press-1": Press("bracket", 9, 100), "press-2": Press("hinge", 17, 65)}


class Drive(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        command = json.loads(self.rfile.read(int(self.headers["content-length"])))
        PRESSES[self.path.strip("/")].speed = command["value"]
        click.echo(f"{self.path.strip('/')} now runs at {command['value']}%")
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def readings(at: float, seconds: float, chance: random.Random) -> list[dict[str, object]]:
    when = datetime.fromtimestamp(at, UTC)
    return [{"time": when, "machine": n, **p.work(seconds, chance)} for n, p in PRESSES.items()]


@click.command()
@click.option("--url", default="http://127.0.0.1:8420", help="The site.")
@click.option("--port", default=9000, help="Where the drives take commands.")
def main(url: str, port: int) -> None:
    """Write ten minutes of history, and then report ten times a second."""
    threading.Thread(
        target=HTTPServer(("127.0.0.1", port), Drive).serve_forever, daemon=True
    ).start()
    chance, began = random.Random(0), time.time()
    with Client(url) as site:
        history = (readings(began - ago, 1, chance) for ago in range(HISTORY_S, 0, -1))
        site.write("machines", [row for rows in history for row in rows])
        while True:
            site.write("machines", readings(time.time(), TICK_S, chance))
            time.sleep(TICK_S)


if __name__ == "__main__":
    main()
