"""Translates one pipeline: `python -m narrows_analytics.flink SOCKET_FD MEMORY_BYTES`."""

import sys

from narrows.runtime.heap import lasting, spare_dataframes

spare_dataframes()
with lasting():
    from narrows.backends.sql.confined import connect
    from narrows.backends.sql.functions import Functions
    from narrows.model.errors import NarrowsError
    from narrows.runtime.worker_process import give_way, join_parent
    from narrows_analytics.engine.workbench import Workbench
    from narrows_analytics.flink.translation import translated

channel, memory_bytes = join_parent()
sys.setrecursionlimit(8000)
functions = Functions.of(db := connect(memory_bytes))
give_way(memory_bytes)
design = channel.recv()
try:
    channel.send(translated(design, Workbench(db, functions, design)))
except NarrowsError as error:
    channel.send(
        type(error)(error.detail, **{k: v for k, v in error.facts.items() if k == "place"})
    )
