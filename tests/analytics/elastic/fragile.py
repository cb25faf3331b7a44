"""An operator that can be made to fail in each way. It imports nothing of the tests."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

RAISES, DEADLY, GREEDY, STUCK, WORDY = -1, -2, -3, -4, -5


def install(folder):
    """As a package would be. Returns what is to be on the path."""
    (info := Path(folder) / "fragile-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fragile\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[narrows.operators]\nfragile = fragile:Fragile\n")
    (module := Path(folder) / "fragile.py").write_text(Path(__file__).read_text())
    return [info, module]


class Fragile:
    """Squares `n`, and says who did. It cannot be made while the file `unless` exists."""

    reads = ("n",)
    adds = (("square", pa.int64()), ("worker", pa.string()))

    def __init__(self, ms=0, unless=None, dies=False):
        if dies or (unless and Path(unless).exists()):
            os._exit(3)
        print("A line with no end", end="", file=sys.stdout, flush=True)
        self.row_s, self.name = ms / 1000, f"{socket.gethostname()}:{os.getpid()}"

    def begin(self, number):
        self.name += f":{number}:{time.time_ns()}"

    def __call__(self, rows):
        odd = set(pc.filter(rows["n"], pc.less(rows["n"], 0)).to_pylist())
        if DEADLY in odd:
            os.kill(os.getpid(), signal.SIGKILL)
        if RAISES in odd:
            raise ValueError("unlucky")
        if GREEDY in odd:
            bytearray(2**33)
        time.sleep(3600 if STUCK in odd else self.row_s * len(rows))
        name = "x" * 9 * 2**20 if WORDY in odd else self.name
        names = [name] + [self.name] * (len(rows) - 1)
        return {"square": pc.multiply(rows["n"], rows["n"]), "worker": names}
