"""The catalog's process: `python -m narrows_postgres.catalog SOCKET_FD MEMORY_BYTES`."""

from narrows.runtime.heap import lasting, spare_dataframes

spare_dataframes()
with lasting():
    from narrows_postgres.catalog.worker import main

main()
