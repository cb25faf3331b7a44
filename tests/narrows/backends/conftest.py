import asyncio
import uuid
from contextlib import AsyncExitStack, contextmanager

import pytest
import trustme

from narrows.backends.bus import kafka as kafka_module
from narrows.backends.bus.kafka import KafkaBus
from narrows.backends.metrics import prometheus, scrape
from narrows.backends.state import redis
from narrows_loadgen.ports import HOST


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Deadlines are too long for a busy machine to miss, but 0.2 s within `with impatient():`."""

    def set_deadlines(patch, seconds):
        for module in (kafka_module, redis, prometheus, scrape):
            patch.setattr(module, "DEADLINE_S", seconds)

    @contextmanager
    def briefly():
        with monkeypatch.context() as patch:
            set_deadlines(patch, 0.2)
            yield

    set_deadlines(monkeypatch, 60)
    return briefly


@pytest.fixture
async def closed():
    """Closes a backend when the test ends, and checks that no task outlives them."""
    before = asyncio.all_tasks()
    async with AsyncExitStack() as stack:

        def later(backend):
            stack.push_async_callback(backend.close)
            return backend

        yield later
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        assert not (await asyncio.wait(left, timeout=30))[1]


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def kafka_bus(kafka, prefix, closed):
    """Makes buses on one test's topics. Kafka is left running."""

    def make(*brokers, prefix=prefix, **security):
        return closed(KafkaBus(brokers or [kafka.address], prefix, **security))

    yield make
    kafka.start()


@pytest.fixture
def certificates(tmp_path):
    """The files of an authority, and of a certificate and a key that it issued for loopback."""
    authority = trustme.CA()
    issued = authority.issue_cert(HOST)
    pems = {
        tmp_path / "ca.pem": authority.cert_pem,
        tmp_path / "cert.pem": issued.cert_chain_pems[0],
        tmp_path / "key.pem": issued.private_key_pem,
    }
    for path, pem in pems.items():
        pem.write_to_path(path)
    return list(pems)
