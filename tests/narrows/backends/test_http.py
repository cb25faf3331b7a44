"""The client on real sockets. tests/narrows/test_resets.py has the failures of TCP."""

import os
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import pytest

from narrows.backends.http import HttpClient
from narrows_loadgen.ports import HOST


@pytest.fixture
def contexts(certificates):
    ca, cert, key = certificates
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(cert, key)
    return serving, ssl.create_default_context(cafile=ca)


@contextmanager
def one_connection(context, answer):
    """Keeps it open until the client has closed it, so that no reset overtakes the answer."""

    def serve():
        with server.accept()[0] as plain, suppress(ConnectionError):
            with suppress(ssl.SSLError), context.wrap_socket(plain.dup(), server_side=True) as tls:
                tls.recv(4096)
                answer(tls)
            while plain.recv(4096):
                pass

    with socket.create_server((HOST, 0)) as server, ThreadPoolExecutor() as threads:
        server.settimeout(30)
        served = threads.submit(serve)
        yield f"https://{HOST}:{server.getsockname()[1]}"
        served.result()


async def test_a_server_that_wants_a_clients_certificate(contexts):
    serving, trusted = contexts
    serving.verify_mode = ssl.CERT_REQUIRED
    with one_connection(serving, None) as url:
        async with HttpClient(verify=trusted, trust_env=False, timeout=30) as client:
            with pytest.raises(httpx.ReadError, match="certificate required"):
                await client.get(url)


async def test_a_damaged_record_in_a_streamed_body(contexts):
    def answer(tls):
        tls.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n")
        os.write(tls.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))

    serving, trusted = contexts
    with one_connection(serving, answer) as url:
        client = HttpClient(verify=trusted, trust_env=False, timeout=30)
        async with client, client.stream("GET", url) as response:
            with pytest.raises(httpx.ReadError, match="SSL"):
                await response.aread()


async def test_a_fault_in_the_code_is_not_taken_for_an_outage():
    async with HttpClient(transport=httpx.MockTransport(lambda _: None.status)) as client:
        with pytest.raises(AttributeError, match="status"):
            await client.get("http://in-process.invalid")


async def test_no_request_searches_the_disk_again_for_an_absent_module(contexts, monkeypatch):
    serving, trusted = contexts

    async def ask():
        with one_connection(serving, lambda tls: tls.sendall(b"HTTP/1.1 204 OK\r\n\r\n")) as url:
            async with HttpClient(verify=trusted, trust_env=False, timeout=30) as client:
                return (await client.get(url)).status_code

    await ask()
    sought = []
    finder = SimpleNamespace(find_spec=lambda name, *_: sought.append(name))
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finder])
    assert (await ask(), sought) == (204, [])
