"""Valid inputs, made by the project's own encoders where it has them."""

import gzip
import hashlib
import io
import struct
import tarfile
import tempfile
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import numpy as np
import openpyxl
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from narrows.algorithms.gossip.roster import Reading
from narrows.algorithms.summaries.aggregator import create
from narrows.algorithms.topk.messages import ByHash, ByObject, ByThreshold, Everything
from narrows.algorithms.topk.node import RankedList
from narrows.formats import ipc, topk
from narrows.formats.parts import join_parts
from narrows.formats.remote_write import messages as remote
from narrows.formats.wire.table import encode_table
from narrows.model.backups import SERVICE_MANIFEST, SITE_MANIFEST, Manifest
from narrows.model.gossip import Figure
from narrows.model.link import FRAGMENT
from narrows.model.topk import Opening
from narrows_broker.meter import Meter
from narrows_broker.protocol import LinkProtocol
from narrows_collector.sparkplug.wire import Payload
from narrows_datastore.storage.commit import Header, Record
from narrows_datastore.storage.wal import Log
from narrows_gossip.node import Node

NOW = datetime(2025, 3, 30, 1, tzinfo=UTC)
ROWS = pa.table(
    {
        "time": [NOW.replace(second=n) for n in range(4)],
        "pump": ["a", "b", "a", None],
        "heat": [71.5, None, 3.25, -1.0],
        "starts": [1, 2, 3, 2**40],
        "on": [True, False, None, True],
    }
)
UNUSUAL = pa.table(
    {
        "time": pa.array([1, 2], pa.timestamp("ns", "Europe/Rome")),
        "pump": pa.array(["a", "b"]).dictionary_encode(),
        "price": [Decimal("1.50"), None],
        "day": [date(2025, 1, 1), None],
        "small": pa.array([1, 2], pa.uint8()),
    }
)
NESTED = pa.table({"list": [[1, 2], None], "struct": [{"a": "x"}, None], "blob": [b"\xff", b""]})

LINES = [
    b"pumps,pump=a heat=71.5,starts=3i 1700000000000000000\n" * 3,
    b'pumps,pump=a\\ b,hall=\\,1 note="a \\"b\\"\nc",on=t,n=1u -5\n# remark\r\nfans rpm=1e3\n',
    b"".join(b"pumps,pump=p%d heat=%d.5 %d\nfans n=%di\n" % (n % 3, n, n, n) for n in range(40)),
]
CSV = [
    b'time,pump,heat,on\n2025-01-01T00:00:00Z,"a,""b""",71.5,true\n2025-01-01T00:00:01Z,c,,false\n',
    b"\xef\xbb\xbftime;pump;heat\r\n31.01.2025 12:00:00+01:00;a;1.234,5\r\n",
    b"time\theat\n1700000000.123456789\tNaN\n1700000001\t1844674407\n",
    "time,heat\n1700000000000,1e3\n".encode("utf-16"),
]
JSON = [
    b'[{"time": "2025-01-01T00:00:00.123456789Z", "pump": "a", "heat": 71.5, "on": true},\n'
    b' {"time": "2025-01-01T00:00:01+01:00", "heat": null, "starts": 3}]',
    b'{"time": 1700000000, "heat": 1, "count": 18446744073709551615}',
]
NDJSON = [b'{"time": 1700000000000, "pump": "\\u00e9"}\n\n{"time": 1700000000001, "heat": 2}\n']
TIMES = [
    b"2025-03-30T02:30:00.123456789+01:00\n2025-10-26 02:30:00Z",
    b"31/01/2025 1:02:03 PM\n01/02/2025 12:00:00 AM",
    b"26.10.2025 02:30\n26.10.2025 24:00",
    b"Fri, 31 Jan 2025 12:00:00 GMT",
    b"20250131T120000",
    b"1700000000.25\n1.7e9",
]
SQL = [
    b'SELECT e\'a\\\'\', $x$;$x$, "a""b", 1.5 /* a /* b */ */ FROM t WHERE a::int <> $1; -- c',
    b"SELECT * FROM t WHERE a = ANY($1) AND b = ANY('{1,\"b\"}') AND c IN ($2, 3) LIMIT $2",
    b"SELECT CAST($2 AS double precision), $1::text[], time_bucket($2, time) FROM pg_catalog.t",
    b"BEGIN READ ONLY; SAVEPOINT a; SET LOCAL statement_timeout TO '5s'; ROLLBACK TO a; COMMIT",
    b"SET TIME ZONE 'UTC'; SET allow_partial = on; SET max_staleness = '5m'; RESET ALL",
    b"SET extra_float_digits = 3; SET max_link_bytes = '5MB'; SET DateStyle = ISO, MDY",
]


LOGGED = [
    b"Pump 7\n\nDate;Time;flow [l/s]\n26.10.2025;01:30;1,5\n;;\n26.10.2025;03:30;-200\n",
    b'"TOA5","a"\n"TIMESTAMP","heat"\n"TS","C"\n"","Avg"\n"2025-01-01 00:00:00",NAN\n',
    gzip.compress(CSV[0], mtime=0),
]
SHEET = (
    b'<worksheet><dimension ref="A1:B3"/><sheetData><row r="1"><c r="A1" t="str"><v>time</v></c>'
    b'<c r="B1" t="inlineStr"><is><t>heat</t></is></c></row><row r="2"><c r="A2" t="d">'
    b'<v>2025-01-01T00:00:00</v></c><c r="B2"><v>71.5</v></c></row></sheetData></worksheet>'
)


def workbook(sheet):
    book, file = io.BytesIO(), io.BytesIO()
    openpyxl.Workbook().save(book)
    with zipfile.ZipFile(book) as empty, zipfile.ZipFile(file, "w") as filled:
        for name in empty.namelist():
            filled.writestr(name, sheet if name.endswith("sheet1.xml") else empty.read(name))
    return file.getvalue()


def arrow():
    file = pa.BufferOutputStream()
    with pa.ipc.new_file(file, ROWS.schema) as writer:
        writer.write_table(ROWS)
    return [ipc.pack(ROWS), ipc.pack(UNUSUAL), ipc.pack(ROWS, "zstd"), bytes(file.getvalue())]


def parquet():
    def written(rows, **options):
        pq.write_table(rows, file := io.BytesIO(), **options)
        return file.getvalue()

    plain = {"compression": "none", "store_schema": False}
    deltas = {"use_dictionary": False, "column_encoding": {"pump": "DELTA_BYTE_ARRAY"}}
    return [written(ROWS, **plain), written(ROWS, **plain, **deltas), written(UNUSUAL)]


def wire():
    steps = np.arange(600)
    long = {"pump": [f"p{n % 3}" for n in steps], "n": steps * 7 % 90, "heat": steps % 50 / 10}
    long["words"] = [f"the word {n % 40}" for n in steps]
    return list(map(encode_table, [ROWS, UNUSUAL, NESTED, pa.table(long)]))


def remote_write():
    def series(*labels):
        encoded = [remote._Label(name=k, value=v).SerializeToString() for k, v in labels]
        samples = [{"bits": 0x4045 << 48, "time_ms": 1_700_000_000_000 + n} for n in range(2)]
        return remote._Series(labels=encoded, samples=samples).SerializeToString()

    up = series((b"__name__", b"up"), (b"job", b"a"))
    load = series((b"__name__", b"load"), (b"time", b"x"), (b"Job", b"b"))
    return [remote._Request(series=[up, load]).SerializeToString()]


_RANKED = pa.table({"k0": [f"key-{n}" for n in range(100)], "s0": range(1000, 0, -10)})
_LOOKUP = ByHash(10, np.arange(10) % 2 == 0, np.array([5, 2**32 - 1]), np.arange(7) < 3)
_THRESHOLD, _KEYS = ByThreshold(10, 700.0), ByObject(_RANKED.select([0])[:3])


def topk_requests():
    return [topk.encode_requests([one]) for one in (_THRESHOLD, _KEYS, _LOOKUP, Everything())]


def topk_replies():
    fitting = {"certified": [_THRESHOLD, _LOOKUP], "tput": [_THRESHOLD, _KEYS, Everything()]}
    return [
        topk.encode_replies(node.answer([request]))
        for algorithm, requests in fitting.items()
        for node in [RankedList(_RANKED, Opening(k=2, algorithm=algorithm), 10**6)]
        for request in requests
    ]


def aggregators(kind, columns, **settings):
    """Without their checksums."""
    steps = range(300)
    rows = pa.table(
        {
            "time": [NOW.replace(second=n % 60) for n in steps],
            "value": [n / 4 for n in steps],
            "item": [f"a/{n % 7}/{n}" for n in steps],
            "weight": steps,
        }
    )
    found = []
    for count in (3, 300):
        (aggregator := create(kind, **settings)).add(rows.select(columns)[:count])
        found.append(aggregator.serialise()[4:])
    return found


def link():
    """What a parent sends to ask one thing, deflated and not."""
    found = []
    for deflate in (True, False):
        parent = LinkProtocol("parent", Meter())
        encode = parent._codec.encode
        parent._codec.encode = lambda message, _, e=encode, d=deflate: e(message, d)
        parent.write(parent.ask(FRAGMENT, "an-id"), b"a body " * 9, True)
        parent.tick()
        sent = iter(lambda parent=parent: parent.next_message(0), None)
        found.append(b"".join(join_parts(one.data for one in sent)))
    return found


def gossiper(site):
    node = Node(site, Random(0), lambda _: True, 1000)
    node.give(dict.fromkeys(("load", "state"), Reading(1, 1000)), {"state": Figure(states=(0, 1))})
    return node


def gossip():
    """What the site `b` sends to `a`, in order."""
    nodes, sent = {site: gossiper(site) for site in "ab"}, []
    for site in "ab" * 4:
        bundles = list(nodes[site].tick({"a", "b"} - {site}).items())
        for to, bundle in bundles:
            sent += [bundle.written()] if to == "a" else []
            bundles += nodes[to].receive(bundle).items()
    return sent


def sparkplug():
    birth = Payload(timestamp=1_700_000_000_000, seq=0)
    birth.metrics.add(name=b"bdSeq", datatype=8, long_value=1)
    birth.metrics.add(name=b"heat", alias=1, datatype=10, double_value=1.5)
    birth.metrics.add(name=b"at", alias=2, datatype=13, long_value=1_700_000_000_000)
    birth.metrics.add(name=b"log", alias=3, datatype=24, bytes_value=bytes(8))
    note = birth.metrics.add(name=b"note", alias=4, datatype=12, string_value=b"a")
    note.properties.keys.append(b"Quality")
    note.properties.values.add(int_value=192)
    motor = birth.metrics.add(name=b"motor", datatype=19).template_value
    motor.metrics.add(name=b"rpm", datatype=2, int_value=65535)
    table = birth.metrics.add(name=b"set", datatype=16).dataset_value
    table.columns.append(b"a")
    table.types.append(3)
    table.rows.add().elements.add(int_value=1)
    data = Payload(timestamp=1_700_000_000_001, seq=1)
    data.metrics.add(alias=1, timestamp=1_700_000_000_001, double_value=2.5)
    plain = [one.SerializeToString() for one in (birth, data)]
    packed = Payload(uuid=b"SPBV1.0_COMPRESSED", body=gzip.compress(plain[0], mtime=0))
    return [*plain, packed.SerializeToString()]


PARAMETERS = [
    b"-12",
    b"1.5e3",
    b"\\x00ff",
    b'{1,"a\\"b",NULL}',
    struct.pack("!q", 10**12),
    struct.pack("!HhHHHH", 2, 0, 0, 2, 12, 5000),
    struct.pack("!iiiiiii", 1, 0, 23, 1, 1, 4, 7),
]


def postgres_messages():
    def message(kind, *fields):
        return kind + struct.pack("!i", 4 + sum(map(len, fields))) + b"".join(fields)

    extended = [
        message(b"P", b"s\0SELECT $1, $2\0", struct.pack("!hii", 2, 23, 0)),
        message(b"D", b"Ss\0"),
        message(b"B", b"p\0s\0", struct.pack("!hhhhiii", 2, 1, 0, 2, 4, 7, 1), b"a\0\1\0\1"),
        message(b"D", b"Pp\0"),
        message(b"E", b"p\0", struct.pack("!i", 1)),
        message(b"H"),
        message(b"C", b"Pp\0"),
        message(b"S"),
        message(b"X"),
    ]
    simple = [message(b"Q", b"BEGIN; SHOW ALL; SELECT 1; DEALLOCATE ALL\0"), message(b"X")]
    return [b"".join(extended), b"".join(simple)]


def log_record():
    header = Header(
        stream="pumps", identity="append", tags=(), epoch="e", first_seq=1, rows_per_seq=9
    )
    return b"".join(Record(header, ROWS.select(["time"])).encode())


def log_segment():
    with tempfile.TemporaryDirectory() as folder:
        log, record = Log(Path(folder)), log_record()
        log.append([[record], [record]])
        number = log.append([[record]])
        log.close()
        return log.path(number).read_bytes()


def backup():
    manifest = Manifest(site="a", version="1", taken_at=NOW, services=["manager"])
    files = {
        "manager/state.db": b"rows",
        f"manager/{SERVICE_MANIFEST}": orjson.dumps(
            {"state.db": hashlib.sha256(b"rows").hexdigest()}
        ),
        SITE_MANIFEST: manifest.model_dump_json().encode(),
    }
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 0.5
            archive.addfile(member, io.BytesIO(content))
    plain = file.getvalue().rstrip(b"\0") + bytes(1024)
    return [plain, gzip.compress(plain, mtime=0)]
