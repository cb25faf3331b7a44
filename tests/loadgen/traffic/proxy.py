"""A reverse proxy in front of a site, which misbehaves as a test tells it to."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

LOSE_ANSWER = "lose the answer"


@contextmanager
def proxy(site, decide=lambda path, body: None, tls=None):
    """Yields its URL. `decide` gives None to forward, LOSE_ANSWER, or an httpx.Response."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = decision = decide(self.path, body)
            if not isinstance(decision, httpx.Response):
                headers = {k: v for k, v in self.headers.items() if k.lower() != "host"}
                answer = http.request(self.command, self.path, content=body, headers=headers)
            if decision == LOSE_ANSWER:
                return
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                if name not in ("content-encoding", "content-length", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = relay

    with (
        httpx.Client(base_url=site.url, trust_env=False, timeout=60) as http,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        server.handle_error = lambda *_: None  # Clients hang up, and refuse certificates.
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def scripted(word, *decisions):
    """Applies `decisions` in turn to the requests that hold `word`, and forwards all others."""
    remaining = iter(decisions)
    return lambda path, body: (
        next(remaining, None) if word.encode() in path.encode() + body else None
    )
