"""Trains the classifier in a process of its own, so that the manager never loads scikit-learn."""

import asyncio
import importlib
import os
import pickle
import sys
import threading
from contextlib import suppress
from subprocess import PIPE
from typing import Any

import orjson

from narrows.algorithms.replication.training import Samples, train
from narrows.model.errors import Unavailable
from narrows.model.names import printable

TRAIN_WITHIN_S = 120

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


async def train_apart(samples: Samples) -> dict[str, Any]:
    """What `train` gives. Raises Unavailable, with a clause, if the process gives nothing."""
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("NARROWS_")}
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=environment | _ONE_THREAD,
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"training could not start: {error}") from error
    assert process.stdin and process.stdout and process.stderr
    try:
        async with asyncio.timeout(TRAIN_WITHIN_S):
            # It stays open: the process takes its closing for the manager's end.
            process.stdin.write(pickle.dumps(samples))
            model, said = await asyncio.gather(process.stdout.read(), process.stderr.read())
            status = await process.wait()
    except TimeoutError:
        raise Unavailable(f"training took over {TRAIN_WITHIN_S} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.wait()
    with suppress(orjson.JSONDecodeError):
        return dict(orjson.loads(model))
    last_words = said.decode(errors="replace").strip().rpartition("\n")[2][:200]
    raise Unavailable(f"training failed: {printable(last_words) or f'exit status {status}'}")


def _main() -> None:
    os.nice(10)
    samples = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_manager, daemon=True).start()
    # First, so that the only faults left to `train` are those of the data.
    try:
        importlib.import_module("sklearn")
    except ImportError:
        sys.exit("scikit-learn cannot be imported, so run pip install 'narrows[classifier]'")
    sys.stdout.buffer.write(orjson.dumps(train(samples, seed=0)))


def _end_with_manager() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _main()
