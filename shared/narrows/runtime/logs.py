"""One structured line for each event, from narrows and from its libraries."""

import logging
import os
import queue
import socket
import sys
import threading
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from narrows.model.names import printable
from narrows.runtime import recent_logs, request_ids
from narrows.runtime.settings import Settings

_MAX_QUEUED_LINES = 10_000
_FLUSH_S = 1
_TALKATIVE = ("httpx", "httpcore", "hpack", "uvicorn", "websockets", "filelock")


def start_logging(settings: Settings) -> None:
    def add_origin(_: object, __: str, event: EventDict) -> EventDict:
        event["site"] = settings.site
        if request_id := request_ids.current():
            event["request_id"] = request_id
        return event

    as_text = settings.log_format == "text" or (not settings.log_format and sys.stderr.isatty())
    rendering: list[Processor] = (
        [_escape, structlog.dev.ConsoleRenderer(colors=False, pad_event_to=0)]
        if as_text
        else [structlog.processors.EventRenamer("message"), structlog.processors.JSONRenderer()]
    )
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    handler = _Unblocking(sys.stderr.fileno())
    handler.formatter = structlog.stdlib.ProcessorFormatter(
        processors=[
            structlog.processors.TimeStamper("iso", key="time"),
            structlog.stdlib.add_log_level,
            structlog.stdlib.add_logger_name,
            structlog.stdlib.ExtraAdder(),
            add_origin,
            structlog.processors.format_exc_info,
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            recent_logs.remember,
            *rendering,
        ]
    )
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("asyncio").addFilter(_is_news)
    for library in _TALKATIVE:
        logging.getLogger(library).setLevel(max(level, logging.WARNING))


def _is_news(record: logging.LogRecord) -> bool:
    """Libraries let these escape when a proxy hangs up or a name fails. Both are reported once."""
    return not (record.exc_info and isinstance(record.exc_info[1], EOFError | socket.gaierror))


def _escape(_: object, __: str, event: EventDict) -> EventDict:
    return {
        key: printable(value) if isinstance(value, str) and key != "exception" else value
        for key, value in event.items()
    }


class _Unblocking(logging.Handler):
    """Drops lines when their reader has stalled, which would otherwise stall the site."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: queue.Queue[bytes | threading.Event] = queue.Queue(_MAX_QUEUED_LINES)
        threading.Thread(target=self._write_all, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except queue.Full:
            pass
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        written = threading.Event()
        with suppress(queue.Full):
            self._lines.put(written, timeout=_FLUSH_S)
            written.wait(_FLUSH_S)

    def _write_all(self) -> None:
        while True:
            line = self._lines.get()
            if isinstance(line, threading.Event):
                line.set()
                continue
            with suppress(OSError):
                while line:
                    line = line[os.write(self._descriptor, line) :]
