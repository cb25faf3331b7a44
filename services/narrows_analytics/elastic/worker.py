"""A worker's process: `python -m narrows_analytics.elastic.worker SOCKET_FD MEMORY_BYTES`."""

import os
import time
from multiprocessing.connection import Connection

import pyarrow as pa

from narrows.formats.ipc import pack, unpack
from narrows.model.errors import BadInput
from narrows.runtime.heap import spare_dataframes
from narrows.runtime.worker_process import give_way, join_parent
from narrows_analytics.elastic.child import OUT_OF_MEMORY
from narrows_analytics.elastic.operators import Loaded
from narrows_analytics.elastic.wire import MAX_MESSAGE_BYTES, Hello, Job, Usage

_MAX_REASON = 500


def _serve(channel: Connection) -> None:
    job = Job.model_validate_json(channel.recv_bytes())
    try:
        home = "The image" if job.image else "This site"
        operator = Loaded(job.operator, job.params, job.number, home)
    except BadInput as error:
        channel.send_bytes(Hello(error=error.detail).model_dump_json().encode())
        return
    adds = operator.adds.serialize().to_pybytes()
    hello = Hello(reads=tuple(map(str, operator.reads)), adds=adds)
    channel.send_bytes(hello.model_dump_json().encode())
    while True:
        rows = unpack(channel.recv_bytes())
        began, cpu_before = time.monotonic(), time.process_time()
        parts = list(map(pack, _sorted_out(operator, rows)))
        usage = Usage(
            busy_s=time.monotonic() - began,
            cpu_s=time.process_time() - cpu_before,
            is_too_large=sum(map(len, parts)) > MAX_MESSAGE_BYTES,
        )
        channel.send_bytes(usage.before(*([] if usage.is_too_large else parts)))


def _sorted_out(operator: Loaded, rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """What it adds to the rows that it can take, and the numbers of the others with the reasons."""
    made, numbers, reasons = [operator.adds.empty_table()], list[int](), list[str]()

    def attempt(first: int, count: int) -> None:
        try:
            made.append(operator(rows.slice(first, count)))
        except BadInput as error:
            if half := count // 2:
                attempt(first, half)
                attempt(first + half, count - half)
            else:
                numbers.append(first)
                reasons.append(error.detail[:_MAX_REASON])

    attempt(0, len(rows))
    faults = {"row": pa.array(numbers, pa.int64()), "reason": pa.array(reasons, pa.string())}
    return pa.concat_tables(made).combine_chunks(), pa.table(faults)


def main() -> None:
    spare_dataframes()
    channel, memory_bytes = join_parent()
    give_way(memory_bytes)
    try:
        _serve(channel)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except (EOFError, ConnectionError):
        pass
    # An operator's own threads must not keep it alive.
    os._exit(0)


if __name__ == "__main__":
    main()
