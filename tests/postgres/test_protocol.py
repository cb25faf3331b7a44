"""The same messages go to narrows and to a real PostgreSQL, and get the same answers."""

import random
import struct

import pytest

from tests.postgres.clients import (
    SYNC,
    Bare,
    bind,
    describe,
    execute,
    message,
    parse,
    query,
    state_of,
)

FIVE = "SELECT starts FROM pumps WHERE _site = 'plant-a' ORDER BY time LIMIT 5"
COUNT = "SELECT count(*) FROM pumps WHERE starts > $1 AND time < $2 AND pump IN ($3, $4) LIMIT $5"

SCRIPTS = {
    "nothing": [query(""), query("-- ping"), query(" ; /* */ ;")],
    "several statements": [query(f"SELECT 1; ; SET application_name = 'a;b'; {FIVE};")],
    "an error ends the rest": [query("SELECT 1; SELECT no FROM pumps; SELECT 2"), query(FIVE)],
    "no rows": [query("SELECT time, running FROM pumps WHERE false")],
    "extended": [parse(FIVE), bind(), describe("P"), execute(), SYNC],
    "binary": [parse(FIVE), bind(binary_out=True), describe("P"), execute(), SYNC],
    "extended nothing": [parse(""), describe("S"), bind(), describe("P"), execute(), SYNC],
    "extended set": [
        parse("SET jit TO off"),
        describe("S"),
        bind(),
        describe("P"),
        execute(),
        SYNC,
    ],
    "pages": [parse(FIVE), bind(), execute(2), execute(2), execute(2), execute(2), SYNC],
    "types of parameters": [
        *(parse(COUNT, name="c"), describe("S", "c"), SYNC),
        *(bind(b"500", b"2026-03-01 12:00Z", b"p0", b"p1", b"1", name="c"), execute(), SYNC),
        *(bind(b"1.5", b"2026-03-01", b"p0", b"p1", b"1", name="c"), execute(), SYNC),
    ],
    "an error skips to the sync": [
        *(parse("SELECT 1; SELECT 2"), bind(), execute(), parse(FIVE), SYNC),
        *(parse(FIVE), bind(), execute(), SYNC),
    ],
    "absent names": [bind(name="no"), SYNC, execute(portal="no"), SYNC, describe("S", "no"), SYNC],
    "names twice": [parse(FIVE, name="s"), parse(FIVE, name="s"), SYNC, query("DEALLOCATE s")],
    "closing": [
        *(parse(FIVE, name="s"), message("C", b"S", "s"), message("C", b"P", "no")),
        *(bind(name="s"), SYNC, query("DEALLOCATE ALL"), query("DEALLOCATE s")),
    ],
    "too few parameters": [parse("SELECT $1::int4"), bind(), SYNC, query("SELECT $1")],
    "a portal lasts as long as its transaction": [
        *(query("BEGIN"), parse(FIVE), bind(portal="p"), execute(2, "p"), SYNC),
        *(execute(2, "p"), SYNC, query("COMMIT"), execute(2, "p"), SYNC),
    ],
    "settings follow transactions": [
        query(f"{statements}; SHOW application_name")
        for statements in (
            "SET application_name = kept",
            "BEGIN READ ONLY; SET application_name TO 'undone'",
            "ROLLBACK",
            "BEGIN; SET LOCAL application_name = brief; SAVEPOINT a; RESET application_name",
            "ROLLBACK TO SAVEPOINT a; RELEASE a",
            "COMMIT",
            "SET LOCAL application_name = briefer",
            "SELECT 1",
            "RESET ALL",
        )
    ],
    "an error undoes the settings sent with it": [
        query("SET application_name = undone; SELECT no FROM pumps"),
        query("SHOW application_name"),
    ],
    "bad text": [
        message("Q", b"SELECT '\xff'\0"),
        query("SELECT 'open"),
        query("SELECT 1 /* /* */"),
    ],
    "a short message": [message("P", "", "SELECT 1"), SYNC, message("c"), query("SELECT 1")],
}


def gist(kind, body):
    if kind == "E":
        return kind, state_of(body)
    if kind != "T":
        return kind, body
    columns, at = [], 2
    while at < len(body):  # The name, table and modifier may differ.
        at = body.index(0, at) + 19
        columns.append((body[at - 12 : at - 6], body[at - 2 : at]))
    return kind, columns


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_answers_are_postgresqls(cloud, real_server, name):
    answers = []
    for client in (Bare(cloud.postgres, cloud.reader), Bare(real_server.address)):
        with client:
            client.send(*SCRIPTS[name], message("X"))
            answers.append([gist(*one) for one in iter(client.receive, None)])
    assert answers[0] == answers[1]


def test_a_newer_client_is_told_the_version_and_goes_on(cloud):
    with Bare(cloud.postgres, cloud.reader, version=3 << 16 | 2) as client:
        assert client.greeting[0] == ("v", struct.pack("!II", 3 << 16, 0))
        assert client.greeting[-1] == ("Z", b"I")


@pytest.mark.parametrize(
    "last",
    [query("SELECT '" + "x" * 600_000 + "'"), parse("x" * 600_000) + SYNC],
    ids=["simple", "extended"],
)
def test_a_long_message_is_refused_and_the_connection_lives(cloud, last):
    with Bare(cloud.postgres, cloud.reader) as client:
        client.send(last)
        assert [gist(*one) for one in client.until_ready()] == [("E", "54000"), ("Z", b"I")]
        client.send(query("SELECT 1"))
        assert [kind for kind, _ in client.until_ready()] == list("TDCZ")


def test_a_parameter_used_many_times_cannot_fill_the_memory(cloud):
    with Bare(cloud.postgres, cloud.reader) as client:
        client.send(parse("SELECT $1" + ", $1" * 50_000), bind(b"x" * 200_000), execute(), SYNC)
        assert gist(*client.until_ready()[-2]) == ("E", "54000")


def test_prepared_statements_have_a_limit(cloud):
    with Bare(cloud.postgres, cloud.reader) as client:
        client.send(*(parse("SELECT 1", name=f"s{number}") for number in range(1001)), SYNC)
        answers = [gist(*one) for one in client.until_ready()]
        assert answers[999:] == [("1", b""), ("E", "54000"), ("Z", b"I")]


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.1\r\n\r\n", struct.pack("!II", 8, 2 << 16)])
def test_another_protocol_is_told_what_this_one_is(cloud, sent):
    with Bare(cloud.postgres, greet=False) as client:
        client.send(sent[:8])
        assert [gist(*one) for one in client.until_ready()] == [("E", "08P01")]


def test_damaged_messages_get_errors_and_never_a_fault(cloud):
    rng = random.Random(3)
    numeric, array = struct.pack("!5h", 1, 0, 0, 0, 7), struct.pack("!7i", 1, 0, 23, 1, 1, 4, 9)
    sound = [
        parse("SELECT $1, $2, $3::date", 1700, 1007, 1184),
        describe("S"),
        bind(numeric, array, bytes(8), binary_in=True),
        execute(),
    ]
    states = set()
    with Bare(cloud.postgres, cloud.reader) as client:
        for _ in range(150):
            script = [bytearray(one) for one in sound]
            damaged = script[rng.choice((0, 2, 2, 2, 3))]
            damaged[rng.randrange(5, len(damaged))] = rng.choice((0, 1, 127, 255))
            client.send(*script, SYNC)
            answers = client.until_ready()
            assert answers[-1] == ("Z", b"I")
            states |= {state_of(body) for kind, body in answers if kind == "E"}
    assert {"08P01", "22P02"} <= states
    assert "XX000" not in states
