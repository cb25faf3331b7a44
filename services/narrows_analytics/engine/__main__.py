"""A pipeline's process: `python -m narrows_analytics.engine SOCKET_FD MEMORY_BYTES`."""

from narrows.runtime.heap import lasting, spare_dataframes

spare_dataframes()
with lasting():
    from narrows_analytics.engine.worker import main

main()
