"""A process with many sites in it: `python -m narrows_loadgen.bench.fan_in.host FILE`.

Each line that is added to the file has the settings of one more. They share only the interpreter:
each has its own app, folder, port, link and query workers, and adds about 5 MB.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import BinaryIO

import uvloop

from narrows.runtime.app import open_app
from narrows.runtime.heap import collect_less_often
from narrows.runtime.open_files import allow_many_files
from narrows.runtime.server import Server, listen
from narrows.runtime.settings import Settings

_POLL_S = 0.05


async def _serve(settings: Settings) -> None:
    with open_app(settings) as app, listen(*settings.address) as listener:
        await Server(app).serve([listener])


async def _host(orders: BinaryIO) -> None:
    line = b""
    async with asyncio.TaskGroup() as sites:
        while True:
            if (line := line + orders.readline()).endswith(b"\n"):
                sites.create_task(_serve(Settings(**json.loads(line))))
                line = b""
            await asyncio.sleep(_POLL_S)


if __name__ == "__main__":
    allow_many_files()
    collect_less_often()
    with Path(sys.argv[1]).open("rb") as file:
        uvloop.run(_host(file))
