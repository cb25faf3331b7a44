import asyncio
import json
import math
import random
import signal
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.ports import HOST, Port
from narrows_loadgen.wan import flags
from narrows_loadgen.wan.clock import Clock
from narrows_loadgen.wan.line import Line
from narrows_loadgen.wan.relay import Relay
from narrows_loadgen.wan.schedule import Schedule


class JumpingClock:
    """Jumps to whatever moment is awaited."""

    def __init__(self):
        self.time = 0.0

    def now(self):
        return self.time

    async def sleep_until(self, moment):
        await asyncio.sleep(0)
        self.time = max(self.time, moment)


async def echo(reader, writer):
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()


@pytest.fixture
async def target():
    with closing(await asyncio.start_server(echo, HOST, 0)) as server:
        yield server.sockets[0].getsockname()


@pytest.fixture
async def dial():
    writers = []

    async def dial(address):
        reader, writer = await asyncio.open_connection(*address)
        writers.append(writer)
        return reader, writer

    yield dial
    for writer in writers:
        writer.close()


@pytest.fixture
async def start(target):
    started = []

    async def start(clock, **line):
        relay = Relay(target, Line(**line), Line(**line), clock)
        server = await asyncio.start_server(relay.accept, HOST, 0)
        started.append((relay, server))
        return relay, server.sockets[0].getsockname()

    yield start
    for relay, server in started:
        server.close()
        await relay.cut()


@pytest.fixture
def ports():
    ports = Port(), Port()
    yield [flags.address(port.address)[1] for port in ports]
    for port in ports:
        port.close()


async def round_trip(connection, payload=b"hello"):
    reader, writer = connection
    writer.write(payload)
    return await reader.readexactly(len(payload))


async def is_dropped(connection):
    with suppress(ConnectionError):
        return await connection[0].read() == b""
    return True


def narrows(*words):
    return CliRunner().invoke(main, ["wan", *map(str, words)])


def test_a_line_queues_what_it_cannot_send_yet_and_saves_up_no_idle_time():
    line = Line(bits_per_s=8000)
    assert [line.send(1000, now) for now in (0, 0, 0.5, 100)] == [1, 2, 3, 101]


async def test_a_round_trip_takes_both_delays_and_both_sending_times(start, dial):
    clock = JumpingClock()
    _, address = await start(clock, bits_per_s=80_000, delay_s=0.3)
    await round_trip(await dial(address), b"x" * 100)
    assert clock.time == pytest.approx(2 * (0.3 + 0.01))


async def test_connections_share_the_bandwidth_and_keep_their_bytes_in_order(start, dial):
    clock = JumpingClock()
    relay, address = await start(clock, bits_per_s=800_000)
    payloads = [random.Random(seed).randbytes(100_000) for seed in range(3)]
    trips = [round_trip(await dial(address), payload) for payload in payloads]
    assert await asyncio.gather(*trips) == payloads
    assert (relay.up.passed, relay.down.passed) == (300_000, 300_000)
    # The way back overlaps the way there: at best wholly, at worst not at all.
    assert 3 <= clock.time <= 6.1


async def test_the_answer_still_comes_after_the_caller_has_finished_sending(start, dial):
    _, address = await start(JumpingClock(), delay_s=1)
    reader, writer = await dial(address)
    writer.write(b"last words")
    writer.write_eof()
    assert await reader.read() == b"last words"


async def test_a_silence_holds_bytes_back_until_its_last_cause_ends(start, dial):
    relay, address = await start(Clock())
    old = await dial(address)
    await round_trip(old)
    relay.begin_silence("one")
    relay.begin_silence("another")
    held = asyncio.create_task(round_trip(old, b"held"))
    relay.end_silence("one")
    # Each of these takes the loop through more turns than passing the bytes on would.
    for _ in range(10):
        assert await is_dropped(await dial(address))
    assert (relay.up.passed, held.done()) == (5, False)
    relay.end_silence("another")
    assert await held == b"held"


async def test_the_schedule_silences_the_end_of_every_period():
    class Enough(Exception):
        pass

    class Watching(JumpingClock):
        async def sleep_until(self, moment):
            spans.append((self.time, moment, relay.is_silent))
            self.time = moment
            if len(spans) == 4:
                raise Enough

    spans, clock = [], Watching()
    relay = Relay((HOST, 1), Line(), Line(), clock)
    with pytest.raises(Enough):
        await Schedule(period_s=600, outage_s=30).run(relay, clock)
    assert spans == [(0, 570, False), (570, 600, True), (600, 1170, False), (1170, 1200, True)]


async def test_the_command_takes_orders_and_ends_cleanly(target, dial, ports):
    address = (HOST, ports[0])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "narrows", "wan", "run", f"--control-port={ports[1]}"),
        *(f"--listen={HOST}:{ports[0]}", f"--to={HOST}:{target[1]}"),
        *("--bandwidth=1mbit", "--delay=1ms", "--outage-every=1h"),
        stderr=subprocess.PIPE,
    )

    def order(word):
        return json.loads(narrows(word, "--control-port", ports[1]).output)

    try:
        assert b"Relaying" in await process.stderr.readline()
        first = await dial(address)
        await round_trip(first)
        assert order("status") == {"state": "up", "connections": 1, "up_bytes": 5, "down_bytes": 5}
        assert order("silence")["state"] == "silent"
        assert order("mend")["state"] == "up"
        await round_trip(first)
        assert order("cut") == {"state": "cut", "connections": 0, "up_bytes": 10, "down_bytes": 10}
        assert await is_dropped(first)
        assert await is_dropped(await dial(address))

        browser = await dial((HOST, ports[1]))
        browser[1].write(b"POST / HTTP/1.1\r\n\r\nmend\n")
        assert await is_dropped(browser)
        assert order("status")["state"] == "cut"

        order("mend")
        await round_trip(await dial(address))
        process.send_signal(signal.SIGTERM)
        assert (await process.stderr.read(), await process.wait()) == (b"", 0)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_a_taken_port_names_the_flag_to_change(target, ports):
    words = [f"--listen={HOST}:{ports[0]}", f"--to={HOST}:{ports[1]}"]
    done = subprocess.run(
        [sys.executable, "-m", "narrows", "wan", "run", *words, f"--control-port={target[1]}"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.endswith("Change --control-port.\n")


def test_an_order_without_a_relay_says_how_to_start_one(ports):
    done = narrows("cut", "--control-port", ports[0])
    assert done.exit_code == 1
    assert "narrows wan run" in done.output


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (flags.bits_per_s, "64kbit", 64_000),
        (flags.bits_per_s, "1.5Mbit", 1_500_000),
        (flags.bits_per_s, "unlimited", math.inf),
        (flags.seconds, "40ms", 0.04),
        (flags.seconds, "10m", 600),
        (flags.seconds, "0", 0),
        (flags.address, "cloud-proxy:8443", ("cloud-proxy", 8443)),
        (flags.address, "[::1]:80", ("::1", 80)),
    ],
)
def test_flags_carry_their_units(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    "flag",
    [
        "--bandwidth=0kbit",
        "--bandwidth=100",
        "--bandwidth=1MB",
        "--delay=-1s",
        "--delay=nan",
        "--delay=40",
        "--outage-every=30s",
        "--to=localhost",
        "--to=localhost:70000",
        "--to=local..host:80",
    ],
)
def test_a_wrong_flag_is_refused_by_name(flag, ports):
    done = narrows("run", f"--listen={HOST}:{ports[0]}", f"--to={HOST}:{ports[1]}", flag)
    assert done.exit_code == 2
    assert flag.partition("=")[0] in done.output
