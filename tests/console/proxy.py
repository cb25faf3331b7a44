"""A reverse proxy that knows nothing of narrows's errors, and serves a site under a prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PREFIX = "/plants/north"
_SERVICES = {
    "console": ("/console",),
    "broker": ("/v1/sites",),
    "manager": ("/v1/reports", "/v1/usage", "/v1/resources"),
    "analytics": ("/v1/pipelines",),
    "controller": ("/v1/control", "/v1/rules"),
}
SERVICES = ("datastore", *_SERVICES)


def _service_of(path):
    found = (name for name, starts in _SERVICES.items() if path.startswith(starts))
    return "console" if path == "/" else next(found, "datastore")


@contextmanager
def proxy(site):
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix(PREFIX)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = [(k, v.encode("latin-1")) for k, v in self.headers.items()]
            url = site.url_of(_service_of(path)) + path
            try:
                with http.stream(self.command, url, headers=headers, content=body) as answer:
                    content = b"".join(answer.iter_raw())
            except httpx.TransportError:
                self.send_error(502)
                return
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_):
            """A page hangs up on what it no longer needs."""

    with (
        httpx.Client(trust_env=False, timeout=90) as http,
        Server(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{PREFIX}"
        finally:
            server.shutdown()
