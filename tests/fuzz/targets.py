"""Each parser of bytes from outside: how to call it, what it reads, and how it may refuse."""

import asyncio
import re
import struct
import tempfile
import zlib
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import orjson
import pyarrow as pa
import yaml

from narrows.algorithms.summaries.aggregator import DamagedSummary, deserialise
from narrows.cli import unpacking
from narrows.formats import documents, sql_text, templates, topk
from narrows.formats.bodies import decode_rows
from narrows.formats.line_protocol.parse import parse_lines
from narrows.formats.line_protocol.separate import parse_separate, sole_measurement
from narrows.formats.parts import join_parts, split_parts
from narrows.formats.problems import read_problem
from narrows.formats.remote_write.batches import decode_samples
from narrows.formats.rows.options import ReadOptions
from narrows.formats.table_bodies import decode_reference
from narrows.formats.wire import Allowance, decode_table
from narrows.importer.options import ImportOptions
from narrows.importer.run import Import
from narrows.model import durations, quantities
from narrows.model.coverage import Position
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.joining import Code
from narrows.model.names import fold
from narrows.model.subscriptions import Subscription
from narrows.model.topics import Pattern
from narrows_analytics.flink import wire as flink
from narrows_analytics.spread import wire as spread
from narrows_broker import greeting
from narrows_broker.meter import Meter
from narrows_broker.protocol import LinkProtocol
from narrows_broker.wire import LinkError
from narrows_collector.mqtt.inbox import Delivery
from narrows_collector.payloads.formats import Payloads
from narrows_collector.payloads.messages import Message
from narrows_collector.sparkplug.host import Host
from narrows_collector.sparkplug.nodes import Nodes
from narrows_datastore.storage.latest_index import Index
from narrows_datastore.storage.wal import DamagedLog, Log
from narrows_gossip.wire import Bundle
from narrows_manager.fleet.plans import read_entries
from narrows_manager.kinds import KINDS
from narrows_manager.specs import read_spec
from narrows_postgres import binding
from narrows_postgres import greeting as startup
from narrows_postgres.catalog.questions import is_about_the_server
from narrows_postgres.channel import Channel
from narrows_postgres.commands import SessionState
from narrows_postgres.conversation import Conversation
from narrows_postgres.errors import Refusal
from narrows_postgres.messages import Body
from narrows_postgres.portals import HeldAnswers
from narrows_postgres.session import Login, Session, has_rows
from narrows_postgres.spellings import respelled
from narrows_postgres.statements import split
from narrows_postgres.values.parameters import literal, value_of
from narrows_postgres.values.types import BY_OID
from tests.fuzz import seeds
from tests.fuzz.specs import PLAN, SPECS

_NOW_NS = 1_700_000_000 * 10**9
# The limits that callers give are small here, so that memory past them stands out.
_MAX_BYTES, _MAX_CELLS = 2**20, 2**18


class Target(NamedTuple):
    read: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    refusals: tuple[type[Exception], ...] = ()


def _text(read):
    return lambda content: read(content.decode(errors="replace"))


def _allowed(read):
    return lambda content: read(content, Allowance(_MAX_CELLS))


def _unknown(_):
    return None


def _sound(batches):
    for batch in batches:
        batch.table.validate(full=True)
        assert not batch.table["time"].null_count


def _lines(content):
    precision = ("ns", "s", "auto")[len(content) % 3]
    parsed = parse_lines(content, precision=precision, arrival_ns=_NOW_NS, known=_unknown)
    _sound(one.batch for one in parsed.batches)


def _separate_lines(content):
    """A body that gives a row among others must give that row by itself."""
    bodies = [one for one in content.split(b"\n")[:4] if sole_measurement(one)]
    options = {"precision": "ns", "known": _unknown}
    for one in parse_separate(bodies, [_NOW_NS] * len(bodies), **options) if bodies else ():
        for line, row in zip(one.lines, one.batch.table.to_pylist(), strict=True):
            (alone,) = parse_lines(bodies[line - 1], arrival_ns=_NOW_NS, **options).batches
            assert _folded(alone.batch.table.to_pylist()[0]) == _folded(row)


def _folded(row):
    return {fold(name): value for name, value in row.items() if value not in (None, 0)}


def _rows(media, content):
    options = {"known": None, "tags": [], "precision": None, "arrival_ns": _NOW_NS}
    _sound([decode_rows(content, media, stream="pumps", max_bytes=_MAX_BYTES, **options)])


def _table(content):
    starts = {b"[": "json", b"{": "json", b"\xff\xff": "x-arrow", b"PAR1": "parquet"}
    kind = next((kind for start, kind in starts.items() if content.startswith(start)), None)
    options = ReadOptions(timezone="Europe/Rome")
    media = f"application/{kind}" if kind else "text/csv"
    decode_reference(content, media, options, None, _MAX_BYTES)[0].validate(full=True)


def _imported(content):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        with closing(
            Import(Path(file.name), ImportOptions(stream="s", timezone="Europe/Rome"))
        ) as run:
            run.check()


def _from_flink(content):
    flink.table_of(memoryview(content), seeds.ROWS.schema).validate(full=True)


def _times(text):
    _rows("application/json", orjson.dumps([{"time": line} for line in text.split("\n")]))


def _spec(content):
    kind, _, body = content.partition(b"\n")
    if found := KINDS.get(kind.decode(errors="replace")):
        orjson.dumps(read_spec(found, body, ""))


def _specs():
    return [
        f"{kind}\n".encode() + orjson.dumps(spec) for kind, some in SPECS.items() for spec in some
    ]


def _template(text):
    templates.check_template(text, None)
    templates.fill(text, {"pump": '"a"', "heat": 1.5})


def _quantity(text):
    for read in (quantities._seconds, quantities._fine_seconds, Position.parse):
        with suppress(ValueError, BadInput):
            read(text)
    durations.moment_at(text, seeds.NOW)


def _summary(content):
    """Its checksum is made right, as a site with a fault would make it."""
    summary = deserialise(zlib.crc32(content[2:]).to_bytes(4, "little") + content)
    summary.serialise()
    with suppress(BadInput):
        summary.query()


def _aggregator(kind, *columns, **settings):
    made = partial(seeds.aggregators, kind, columns, **settings)
    return Target(_summary, made, (DamagedSummary, BadInput))


def _link(content):
    child = LinkProtocol("child", Meter())
    with suppress(NarrowsError):
        for message in split_parts(content):
            child.receive(message, 0)
    while child.next_message(0):
        pass


def _greeting(content):
    greeting.name_in(content)
    kind = greeting.Hello if b"identity" in content else greeting.Welcome
    greeting.written(greeting.read_greeting(kind, content, "child"))


def _greetings():
    common = {"protocol": greeting.PROTOCOL, "site": "a"}
    hello = greeting.Hello(identity="i", heartbeat_s=5, sites=[("b", "a", True)], **common)
    welcome = greeting.Welcome(others=["http://127.0.0.1:9"], **common)
    return [one.model_dump_json().encode() for one in (hello, welcome)]


_gossip_seeds = cache(seeds.gossip)


def _gossip(content):
    try:
        bundle = Bundle.model_validate_json(content)
    except ValueError as error:
        raise BadInput(str(error)) from None
    node = seeds.gossiper("a")
    for one in (*map(Bundle.model_validate_json, _gossip_seeds()[:3]), bundle):
        for answer in (*node.receive(one).values(), *node.tick({"b"}).values()):
            answer.written()


def _sparkplug(content):
    sent = [("NBIRTH", _birth()), *((kind, content) for kind in ("NDATA", "NBIRTH", "NDEATH"))]
    Host(Nodes()).take(
        Delivery(f"spBv1.0/hall/{kind}/n", payload, _NOW_NS // 1000 + number, None, False)
        for number, (kind, payload) in enumerate(sent)
    )


_birth = cache(lambda: seeds.sparkplug()[0])


def _payloads(form, made):
    stream = None if form == "lines" else "presses"
    spec = Subscription(stream=stream, mqtt=SPECS["subscription"][0]["mqtt"], format=form)

    def read(content):
        # `Payloads` itself would log an exception and go on.
        messages = [Message("plant/a/heat", content or b"1", {"line": "a"}, _NOW_NS)] * 2
        _sound(one.batch for one in Payloads(spec)._reader.decode(messages, _unknown).tables)

    return Target(read, lambda: made)


def _tokens(text):
    for token in sql_text.tokens(text):
        assert text[token.start : token.end] == token.text
    assert "unclosed" not in [one.kind for one in sql_text.tokens(sql_text.string_constant(text))]


def _statements(text):
    state, arguments = SessionState({}), [binding.Argument(one, None) for one in ("{1}", "2")]
    for statement in split(text):
        if has_rows(statement):
            binding.inferred(statement, {})
            is_about_the_server(statement)
            statement.edited([*respelled(statement), *binding.bound(statement, arguments)])
        else:
            state.run(statement)


def _parameter(content):
    for kind in BY_OID.values():
        for is_binary in (False, True):
            with suppress(Refusal), binding.reading(1, kind):
                literal(value_of(content, kind, is_binary=is_binary), kind)


def _startup(content):
    opened = startup.Opening(startup.VERSION, Body(content), False)
    startup.initial_values(startup.wishes(opened, _Client(b"")))


class _Client:
    receive = Channel.receive

    def __init__(self, content):
        self._body = memoryview(content)

    async def read(self, size):
        taken, self._body = self._body[:size], self._body[size:]
        if len(taken) < size:
            raise ConnectionResetError
        return bytes(taken)

    def send(self, *messages):
        pass

    async def flush(self, if_full=False):
        pass


class _Answering:
    """Stands in for the datastore and for the catalog's worker."""

    async def listing(self):
        return pa.table({"name": ["t"], "column_names": [["a"]], "column_types": [["BIGINT"]]})

    async def run(self, job):
        return seeds.ROWS

    async def query(self, sql, **terms):
        facts = {"missing_sites": [], "stats": {"link_bytes": 0}}
        return SimpleNamespace(rows=seeds.ROWS, facts=facts, caveats=list)


_runner = cache(asyncio.Runner)


def _conversation(content):
    async def talk():
        login = Login("a", "b", SimpleNamespace(token=None), 1)
        session = Session(login, SessionState({}), _Answering(), _Answering())
        held = HeldAnswers(_MAX_BYTES, lambda: 0)
        await Conversation(_Client(content), session, held, nullcontext).run()

    _runner().run(talk())


def _log(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"{1:012d}.wal").write_bytes(content)
        assert all(record == _record() for _, record in Log(Path(folder)).replay())


_record = cache(seeds.log_record)


def _backup(content):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        unpacking.check(Path(file.name))


def _spread():
    rows = spread.Rows(instance="a", count=len(seeds.ROWS))
    return [spread.encoded(spread.Given(log="l"), [spread.Note(rows, [seeds.arrow()[0]])])]


def _body(media, made):
    return Target(partial(_rows, media), made, (BadInput,))


TARGETS = {
    "line-protocol": Target(_lines, lambda: seeds.LINES, (BadInput,)),
    "separate-lines": Target(_separate_lines, lambda: seeds.LINES),
    "csv": _body("text/csv", lambda: seeds.CSV[:3]),
    "csv-utf-16": _body("text/csv; charset=utf-16", lambda: seeds.CSV[3:]),
    "json": _body("application/json", lambda: seeds.JSON),
    "ndjson": _body("application/x-ndjson", lambda: seeds.NDJSON),
    "arrow": _body("application/vnd.apache.arrow.stream", seeds.arrow),
    "parquet": _body("application/vnd.apache.parquet", seeds.parquet),
    "table": Target(
        _table,
        lambda: [*seeds.CSV[:3], seeds.NDJSON[0], seeds.arrow()[0], seeds.parquet()[0]],
        (BadInput,),
    ),
    "import": Target(
        _imported,
        lambda: [*seeds.LOGGED, *seeds.CSV[:3], *seeds.NDJSON],
        (BadInput,),
    ),
    "import-sheet": Target(
        lambda content: _imported(seeds.workbook(content)),
        lambda: [seeds.SHEET, re.sub(rb' r="[A-Z]\d"', b"", seeds.SHEET)],
        (BadInput,),
    ),
    "times": Target(_text(_times), lambda: seeds.TIMES, (BadInput,)),
    "remote-write": Target(
        lambda content: _sound(one.batch for one in decode_samples(content).batches),
        seeds.remote_write,
        (BadInput,),
    ),
    "yaml": Target(
        lambda content: documents.parse_document(content, ""),
        lambda: [yaml.dump(one).encode() for one in (SPECS["trigger"], SPECS["link-policy"])],
        (BadInput,),
    ),
    "specs": Target(_spec, _specs, (BadInput,)),
    "fleet-plan": Target(read_entries, lambda: [orjson.dumps(PLAN)], (BadInput,)),
    "templates": Target(
        _text(_template),
        lambda: [b"{{ pump }} is at {{heat}}", b'{"a": ["{{ heat }}", {"b": "at {{ pump }}"}]}'],
        (BadInput,),
    ),
    "quantities": Target(
        _text(_quantity), lambda: [b"1.5h", b"30 d", b"2025-03-01T06:00+01:00"], (ValueError,)
    ),
    "topics": Target(
        _text(lambda text: Pattern.of(text).tags("a/b/c")), lambda: [b"a/{x}/+/#"], (ValueError,)
    ),
    "join-code": Target(
        _text(Code.decode),
        lambda: [Code(url="http://127.0.0.1:9", site="a", secret="s").encode().encode()],
        (BadInput,),
    ),
    "problems": Target(
        lambda content: read_problem(409, content).problem(),
        lambda: [orjson.dumps(BadInput("No.", line=1).problem())],
    ),
    "wire": Target(_allowed(decode_table), seeds.wire, (NarrowsError,)),
    "parts": Target(split_parts, lambda: [b"".join(join_parts([b"a", b""]))], (NarrowsError,)),
    "topk-requests": Target(_allowed(topk.decode_requests), seeds.topk_requests, (NarrowsError,)),
    "topk-replies": Target(_allowed(topk.decode_replies), seeds.topk_replies, (NarrowsError,)),
    "spread": Target(
        partial(spread.decoded, spread.Given, memory_bytes=_MAX_BYTES), _spread, (NarrowsError,)
    ),
    "flink": Target(
        _from_flink, lambda: [b"".join(flink._written(seeds.ROWS))], (ValueError, struct.error)
    ),
    "statistics": _aggregator("statistics", "time", "value"),
    "sample": _aggregator("sample", "time", "item"),
    "histogram": _aggregator("histogram", "value", width=0.25),
    "quantiles": _aggregator("quantiles", "value"),
    "distinct": _aggregator("distinct", "item", bits=8),
    "heavy-hitters": _aggregator("heavy-hitters", "item", "weight", bits=6),
    "tree": _aggregator("tree", "item", "weight", dimensions=["path"]),
    "link": Target(_link, seeds.link, (LinkError,)),
    "greeting": Target(_greeting, _greetings, (LinkError,)),
    "gossip": Target(_gossip, _gossip_seeds, (BadInput,)),
    "sparkplug": Target(_sparkplug, seeds.sparkplug),
    "mqtt-json": _payloads("json", seeds.JSON),
    "mqtt-value": _payloads("value", [b"71.5", b"true", b'"on"', b"-3"]),
    "mqtt-lines": _payloads("lines", seeds.LINES[:2]),
    "sql-text": Target(_text(_tokens), lambda: seeds.SQL),
    "postgres-statements": Target(_text(_statements), lambda: seeds.SQL, (Refusal,)),
    "postgres-parameters": Target(_parameter, lambda: seeds.PARAMETERS),
    "postgres-startup": Target(
        _startup,
        lambda: [b"user\0a\0options\0-c statement_timeout=5s\0_pq_.a\0b\0TimeZone\0UTC\0\0"],
        (Refusal,),
    ),
    "postgres-messages": Target(
        _conversation, seeds.postgres_messages, (Refusal, ConnectionResetError)
    ),
    "wal": Target(_log, lambda: [seeds.log_segment()], (DamagedLog,)),
    "latest-index": Target(
        Index.decode, lambda: [Index(("pump",), seeds.ROWS).encode()], (ValueError, OSError)
    ),
    "backup": Target(_backup, seeds.backup, (BadInput,)),
}
