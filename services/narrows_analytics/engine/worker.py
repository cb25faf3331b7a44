"""A pipeline's process. Pages come in and commits go out, and the service does all other I/O."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from queue import SimpleQueue

import numpy as np

from narrows.algorithms.shedding.utility import MOST_URGENT
from narrows.backends.sql.confined import connect
from narrows.backends.sql.functions import Functions
from narrows.model.errors import BadInput, NarrowsError, TooCostly
from narrows.runtime.worker_process import NICENESS, give_way, join_parent
from narrows_analytics.engine.assembly import Assembly
from narrows_analytics.engine.chores import Chores
from narrows_analytics.engine.errands import Errands
from narrows_analytics.engine.versions import Versions
from narrows_analytics.messages import (
    Commit,
    Design,
    Epoch,
    Errand,
    Layout,
    Prepare,
    Prepared,
    Returned,
    Start,
)

_STATE_SHARE = 3
_RECURSION_LIMIT = 8000
# Stacks count towards the limit on memory.
_STACK_BYTES = 2 * 2**20


def main() -> None:
    began_at = time.time()
    channel, memory_bytes = join_parent()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    sending = threading.Lock()

    def fail(error: BaseException) -> None:
        if isinstance(error, EOFError | ConnectionError):
            os._exit(0)
        with sending, contextlib.suppress(ConnectionError):
            channel.send(_as_ours(error, memory_bytes))
        os._exit(1)

    threading.excepthook = lambda hooked: fail(hooked.exc_value or Exception())
    try:
        _serve(channel, sending, memory_bytes, began_at)
    except Exception as error:
        fail(error)


def _serve(
    channel: Connection, sending: threading.Lock, memory_bytes: int, began_at: float
) -> None:
    db = connect(memory_bytes)
    functions = Functions.of(db)
    # A thread can only lower its priority, so each task does that from here.
    give_way(memory_bytes, NICENESS - MOST_URGENT if sys.platform == "linux" else NICENESS)
    chores = Chores(db, functions)
    while not isinstance(job := channel.recv(), Start):
        try:
            channel.send(chores.do(job))
        except BadInput as error:
            channel.send(_as_ours(error, memory_bytes))
    threading.stack_size(_STACK_BYTES)

    def send(message: Commit | Errand | Layout | Prepared) -> None:
        with sending:
            channel.send(message)

    def assemble(design: Design, earlier: Sequence[Assembly]) -> Assembly:
        return Assembly(db, functions, design, np.random.default_rng(), errands, earlier)

    errands, jobs = Errands(send), SimpleQueue[Prepare | Start]()
    versions = Versions(assemble, memory_bytes // _STATE_SHARE, began_at)
    jobs.put(job)
    del job, chores
    threading.Thread(target=_listen, args=(channel, errands, versions, jobs), daemon=True).start()
    while True:
        _take_on(jobs.get(), versions, send)


def _listen(
    channel: Connection, errands: Errands, versions: Versions, jobs: SimpleQueue[Prepare | Start]
) -> None:
    while True:
        if isinstance(message := channel.recv(), Returned):
            errands.settle(message)
        elif isinstance(message, Epoch) and versions.runner:
            versions.runner.push(message)
        else:
            jobs.put(message)
        del message


def _take_on(
    job: Prepare | Start, versions: Versions, send: Callable[[Commit | Layout | Prepared], None]
) -> None:
    if isinstance(job, Prepare):
        with contextlib.suppress(NarrowsError, MemoryError):
            versions.prepare(job.design)
        send(Prepared())
        return
    send((runner := versions.start(job)).layout)

    def report() -> None:
        while commit := runner.commit():
            send(commit)

    threading.Thread(target=report, daemon=True).start()


def _as_ours(error: BaseException, memory_bytes: int) -> NarrowsError:
    is_memory = isinstance(error, TooCostly) and error.facts.get("limit") == "memory"
    if is_memory or isinstance(error, MemoryError):
        return TooCostly(
            f"It needs more than the limit of {memory_bytes} bytes of memory. Shorten `history` "
            "or its windows, or raise pipeline_memory_bytes."
        )
    if isinstance(error, NarrowsError):
        return type(error)(error.detail, **{k: v for k, v in error.facts.items() if k == "place"})
    traceback.print_exception(error)
    return NarrowsError(f"Its process failed with {type(error).__name__}. See the site's log.")
