"""A webhook's receiver on loopback, which records what it is sent."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Received:
    method: str
    path: str
    headers: Message
    """In any letter case."""
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Hook:
    """Answers every request with `status`, which may be changed at any time."""

    def __init__(self, status=200, address=("127.0.0.1", 0)):
        self.status = status
        self.received = []
        """The requests that got a 2xx."""
        self.refused = []
        """The others."""
        self._changed = threading.Condition()
        self._server = ThreadingHTTPServer(address, _handler(self))
        self._server.handle_error = lambda *_: None  # Tests kill callers in mid-request.
        self.url = f"http://{address[0]}:{self._server.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def wait(self, count, *, refused=False, within_s=60):
        """`received`, or `refused`, once it has `count` requests."""
        requests = self.refused if refused else self.received
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(requests) >= count, within_s)
            assert arrived, f"Of {count} requests, there came only {requests}"
            return list(requests)

    def _record(self, request):
        with self._changed:
            status = self.status
            (self.received if 200 <= status < 300 else self.refused).append(request)
            self._changed.notify_all()
        return status


def _handler(hook):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(hook._record(Received(self.command, self.path, self.headers, body)))
            self.send_header("content-length", "0")
            self.end_headers()

        do_PUT = do_POST

        def log_message(self, *_):
            pass

    return Handler
