"""Tokens, TLS, limits, cancelling, and what happens when a site or a process is down."""

import struct
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest
import trustme

from narrows_postgres.errors import Refusal
from narrows_postgres.portals import IDLE_S, HeldAnswers, Portal
from tests.postgres.clients import Bare, bind, connect, execute, message, parse, query, state_of
from tests.support.live import eventually, metric

ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000)"


def busy_workers(site):
    children = psutil.Process(site.pid_of("datastore")).children()
    return [one for one in children if one.cpu_times().user > 2]


def test_the_password_is_a_token_that_may_read(cloud):
    writer = cloud.create_token("writer", "write")
    for password, cause in (("wrong", "password is wrong"), (writer, "scope read")):
        with pytest.raises(psycopg.OperationalError, match=cause):
            connect(cloud.postgres, password)
    assert metric(cloud, 'narrows_postgres_errors_total{sqlstate="28P01"}', "postgres") >= 1
    assert writer not in cloud.log()
    assert cloud.reader not in cloud.log()


def test_a_token_sees_only_its_streams_until_it_is_revoked(cloud):
    token = cloud.create_token("narrow", "read", streams=["pg_up"])
    with connect(cloud.postgres, token) as connection:
        assert connection.execute("SELECT value FROM pg_up").fetchall() == [(1,)]
        for sql in (
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
            "SELECT name FROM system.streams",
        ):
            assert connection.execute(sql).fetchall() == [("pg_up",)]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("SELECT * FROM pumps")
        cloud.http.delete(f"{cloud.url_of('manager')}/v1/resources/token/narrow").raise_for_status()
        with pytest.raises(psycopg.errors.InvalidPassword, match="revoked"):
            eventually(lambda: not connection.execute("SELECT value FROM pg_up"))
        assert connection.closed


def test_with_a_certificate_only_tls_is_served(fleet, port, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "site.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = {"postgres_tls_cert": pem, "postgres_tls_key": pem}
    site = fleet.start("alone", token="root", postgres_listen=port, **tls)
    with pytest.raises(psycopg.OperationalError, match="needs TLS"):
        connect(port, "root", sslmode="disable")
    with Bare(port, greet=False) as client:  # What comes before the handshake is not obeyed.
        client.send(struct.pack("!II", 8, 80877103), query("SELECT 1"))
        assert client.socket.recv(1) == b"S"
        assert b"SELECT" not in client.socket.recv(1000)
    with (
        connect(port, "root", sslmode="verify-full", sslrootcert=ca) as connection,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(connection.execute, ENDLESS)
        eventually(lambda: connection.cancel_safe() or running.done())
        assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
        assert len(connection.execute("SELECT * FROM range(100000)").fetchall()) == 100_000
    assert site.client.streams() == []


@pytest.mark.cold
def test_a_cancel_or_a_hang_up_ends_the_work_and_a_stop_lets_it_finish(fleet, port):
    site = fleet.start("alone", postgres_listen=port)
    with Bare(port) as client:
        key = dict(client.greeting)["K"]
        client.send(query(ENDLESS))
        (worker,) = eventually(lambda: busy_workers(site))
        for sent, goes_on in ((key[:4] + bytes(4), True), (key, False)):
            with Bare(port, greet=False) as other:
                other.send(struct.pack("!II", 16, 80877102), sent)
                assert other.receive() is None
            assert not goes_on or busy_workers(site) == [worker]
        assert state_of(client.until_ready()[0][1]) == "57014"
        eventually(lambda: not worker.is_running())
        client.send(query(ENDLESS))
        (worker,) = eventually(lambda: busy_workers(site))
    eventually(lambda: not worker.is_running())

    with Bare(port) as idle, Bare(port) as reading, ThreadPoolExecutor() as pool:
        reading.send(query("SELECT repeat('x', 1000) FROM range(30000)"))
        assert reading.receive()[0] == "T"
        stopping = pool.submit(site.stop)
        eventually(lambda: "Stopping" in site.log())
        assert reading.until_ready()[-2] == ("C", b"SELECT 30000\0")
        assert state_of(idle.receive()[1]) == "57P01"
        stopping.result()
    assert site.exit_codes() == [0]


def test_connections_and_unread_answers_have_limits(fleet, port):
    limits = {"max_postgres_connections": 2, "max_result_bytes": 100_000}
    site = fleet.start("alone", postgres_listen=port, **limits)
    silent = [Bare(port, greet=False) for _ in range(210)]
    with Bare(port) as client, connect(port):
        with pytest.raises(psycopg.OperationalError, match="max_postgres_connections"):
            connect(port)
        assert silent[0].receive() is None
        client.send(parse("SELECT * FROM range(12000)"))
        for name in "abcde":
            client.send(bind(portal=name), execute(1, name))
        client.send(message("H"))
        while (answer := client.receive())[0] != "E":
            pass
        assert state_of(answer[1]) == "53200"
        assert metric(site, "narrows_postgres_held_bytes", "postgres") >= 4 * 96_000
    for one in silent:
        one.__exit__()
    eventually(lambda: not metric(site, "narrows_postgres_connections", "postgres"))
    assert not metric(site, "narrows_postgres_held_bytes", "postgres")


def test_an_answer_that_lies_unread_makes_room():
    now = [0]
    held = HeldAnswers(100, lambda: now[0])
    idle, fetched, late = (Portal(None, is_named=True) for _ in range(3))
    for portal in (idle, fetched):
        held.hold(portal, 45)
    with pytest.raises(Refusal, match="yet to read"):
        held.hold(late, 45)
    now[0] += IDLE_S
    held.use(fetched)
    held.hold(late, 45)
    held.hold(Portal(None), 1000)
    assert held.size == 1090
    held.use(fetched)
    with pytest.raises(Refusal, match="made room"):
        held.use(idle)


def test_a_missing_site_is_an_error_or_a_warning_and_is_in_a_table(fleet, port):
    services = "datastore", "broker", "manager", "postgres"
    cloud = fleet.start("cloud", split=services, token="root", postgres_listen=port)
    plants = []
    for name in ("near", "far"):
        link = cloud.create_token(name, "link", site=name)
        plants.append(fleet.start(name, parent=cloud, parent_token=link))
        plants[-1].client.write_lines("tanks level=1")
    dashboards = cloud.create_token("dashboards", "read", allow_partial=True)
    count, warnings = "SELECT count(*) FROM tanks", []
    with connect(port, "root") as strict, connect(port, dashboards) as lenient:
        assert strict.execute(count).fetchone() == (2,)
        plants[1].kill()
        down = "SELECT name FROM system.sites WHERE NOT connected"
        assert eventually(lambda: lenient.execute(down).fetchall()) == [("far",)]

        with pytest.raises(psycopg.Error, match="out of reach: far") as refused:
            strict.execute(count)
        assert refused.value.sqlstate == "58000"
        strict.execute("SET allow_partial = on")
        for connection in (strict, lenient):
            connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
            assert connection.execute(count).fetchone() == (1,)
            assert connection.execute("SHOW missing_sites").fetchone() == ("far",)
        assert warnings == ["Partial answer: the site far is missing."] * 2
        with pytest.raises(psycopg.Error, match="out of reach"):
            lenient.execute(f"SET LOCAL allow_partial = off; {count}")

        cloud.kill("datastore")
        with pytest.raises(psycopg.Error, match="Cannot reach this site's datastore"):
            lenient.execute(count)
        cloud.restart(wait=False)
        cloud.wait_ready()
        assert lenient.execute(count).fetchone() == (1,)
