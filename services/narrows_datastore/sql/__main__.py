"""A query worker's process: `python -m narrows_datastore.sql SOCKET_FD MEMORY_BYTES`."""

from narrows.runtime.heap import lasting, spare_dataframes

spare_dataframes()
with lasting():
    from narrows_datastore.sql.worker import main

main()
