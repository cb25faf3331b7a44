"""OPC UA, from a real asyncua server."""

import asyncio
import json
import socket
from contextlib import closing

import pytest

from narrows_loadgen.wire import Wire
from tests.collector.plant import T0
from tests.support.live import eventually
from tests.support.servers import OpcUa


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    OpcUa.require()
    with closing(OpcUa(tmp_path_factory.mktemp("opcua"))) as server:
        server.seconds = iter(range(T0, 2 * T0))
        yield server


@pytest.fixture
def server(shared_server):
    return shared_server.start()


def opcua(url, *names, **more):
    nodes = {name: f"nsu=urn:plant;s={name}" for name in names}
    return {"url": url, "nodes": nodes, "interval_s": 0.05, **more}


def change(server, name, values):
    """Returns their seconds."""
    changes = [(next(server.seconds), value) for value in values]
    server.change(name, changes)
    return [second for second, _ in changes]


def count_up(server, name, count):
    """Each value is the second of its time."""
    seconds = [next(server.seconds) for _ in range(count)]
    server.change(name, [(second, second) for second in seconds])
    return seconds


def expect(plant, stream, node, seconds):
    sql = f"SELECT value FROM {stream} WHERE node = '{node}' AND value = epoch(time)"
    plant.expect(f"{sql} AND value >= {seconds[0]} ORDER BY 1", [[each] for each in seconds])


def test_a_folder_with_source_times_types_and_quality(plant, server):
    nodes = {"press": "ns=2;s=Press", "ghost": "ns=2;s=Absent"}
    status = plant.subscribe("folder", opcua=opcua(server.url, nodes=nodes))
    assert "ns=2;s=Absent (BadNodeIdUnknown)" in status["reason"]
    given = {"Count": 2**53 + 1, "Profile": [1, -2], "Recipe": "=A1", "Running": True}
    seconds = [change(server, name, [value])[0] for name, value in given.items()]
    seconds += change(server, "Speed", [1.5, "BadSensorFailure"])
    rows = [
        ["press/Count", 2.0**53, str(2**53 + 1), "good", 0],
        ["press/Profile", None, "[1,-2]", "good", 0],
        ["press/Recipe", None, "=A1", "good", 0],
        ["press/Running", 1, None, "good", 0],
        ["press/Speed", 1.5, None, "good", 0],
        ["press/Speed", None, None, "bad", 0x808C0000],
    ]
    plant.expect(
        "SELECT epoch(time), node, value, text, quality, status FROM folder "
        f"WHERE epoch(time) >= {seconds[0]} ORDER BY 1",
        [[second, *row] for second, row in zip(seconds, rows, strict=True)],
    )
    assert plant.rows("SELECT count(DISTINCT node) FROM folder") == [[6]]


def test_a_source_that_fails_and_keeps_its_time_spoils_no_good_row(plant, server):
    plant.subscribe("failing", opcua=opcua(server.url, "Speed"))
    (second,) = count_up(server, "Speed", 1)
    server.change("Speed", [(second, "UncertainLastUsableValue")])
    plant.expect(
        f"SELECT epoch(time) = value, quality FROM failing WHERE value = {second} ORDER BY time",
        [[True, "good"], [False, "uncertain"]],
    )


def test_the_servers_queue_bridges_a_cut_an_outage_and_a_kill(plant, server):
    with Wire(f"http://{server.address}") as wire:
        plant.subscribe("queued", opcua=opcua(wire.url.replace("http", "opc.tcp"), "Speed"))
        expect(plant, "queued", "Speed", seconds := count_up(server, "Speed", 20))

        wire.cut()
        plant.until("queued", connection="disconnected")
        seconds += count_up(server, "Speed", 100)
        eventually(server.has_applied_all)
        wire.mend()
        expect(plant, "queued", "Speed", seconds)

        plant.site.kill("datastore")
        seconds += count_up(server, "Speed", 100)
        plant.until("queued", connection="held")
        plant.site.kill("collector")
        seconds += count_up(server, "Speed", 100)
        eventually(server.has_applied_all)
        plant.site.restart()
        expect(plant, "queued", "Speed", seconds)
        assert plant.status("queued")["gaps"] == 0


def test_history_fills_in_for_a_queue_that_was_too_short(plant, server):
    plant.subscribe("short", opcua=opcua(server.url, "Logged", queue_size=1))
    expect(plant, "short", "Logged", seconds := count_up(server, "Logged", 1))
    eventually(lambda: plant.status("short")["rows"])
    plant.site.stop()
    seconds += count_up(server, "Logged", 50)
    eventually(server.has_applied_all)
    plant.site.restart()
    expect(plant, "short", "Logged", seconds)


def test_history_fills_in_for_a_server_that_has_restarted(plant, server):
    plant.subscribe("logged", opcua=opcua(server.url, "Logged", "Speed"))
    expect(plant, "logged", "Logged", seconds := count_up(server, "Logged", 20))
    seconds += count_up(server, "Logged", 200)
    server.kill()
    seconds += count_up(server, "Logged", 2500)
    plant.until("logged", connection="disconnected")
    server.start()
    seconds += count_up(server, "Logged", 20)

    expect(plant, "logged", "Logged", seconds)
    assert "no history of Speed." in plant.until("logged", gaps=1)["last_gap"]


def test_a_subscription_that_has_died_in_a_live_session_is_made_anew(plant, server):
    from asyncua import Client, ua

    async def delete_the_collectors():
        async with Client(server.url, timeout=60) as client:
            newest = await client.create_subscription(1000, None)
            request = ua.DeleteSubscriptionsRequest()
            request.Parameters.SubscriptionIds = [newest.subscription_id - 1]
            await client.uaclient.protocol.send_request(request)

    plant.subscribe("dying", opcua=opcua(server.url, "Logged"))
    expect(plant, "dying", "Logged", seconds := count_up(server, "Logged", 5))
    asyncio.run(delete_the_collectors())
    expect(plant, "dying", "Logged", seconds + count_up(server, "Logged", 5))
    assert plant.status("dying")["connections"] == 1


def test_a_deletion_ends_the_session_at_the_server(plant, server):
    from asyncua import Client, ua

    async def exists(token):
        client = Client(server.url, timeout=60)
        await client.connect_sessionless()
        client.uaclient.session.restore_authentication_token(ua.NodeId.from_string(token))
        try:
            return bool(await client.activate_session())
        except ua.uaerrors.BadSessionIdInvalid:
            return False
        finally:
            client.disconnect_socket()

    def tokens():
        return list(plant.site.folder_of("collector").glob("*/*.token"))

    eventually(lambda: not tokens())
    plant.subscribe("brief", opcua=opcua(server.url, "Speed"))
    token = json.loads(tokens()[0].read_text())["authentication_token"]
    assert asyncio.run(exists(token))
    plant.delete("brief")
    eventually(lambda: not tokens())
    assert not asyncio.run(exists(token))


def test_a_security_policy_and_a_password(plant, server, logins):
    from asyncua.crypto.cert_gen import setup_self_signed_certificate
    from cryptography.x509.oid import ExtendedKeyUsageOID

    key, cert = logins.path.with_name("own.pem"), logins.path.with_name("own.der")
    use = [ExtendedKeyUsageOID.CLIENT_AUTH]
    asyncio.run(setup_self_signed_certificate(key, cert, "urn:own", socket.gethostname(), use, {}))
    url = server.url.replace("127.0.0.1", "localhost")
    login = {"username": "narrows", "password": "open-sesame", "policy": "basic256sha256"}
    login |= {"cert": cert.name, "key": key.name, "server_cert": server.cert}

    logins.add(url, **login | {"password": "hunter2"})
    plant.put("sealed", stream="sealed", opcua=opcua(url, "Speed"))
    assert "hunter2" not in str(plant.until("sealed", saying="refuses the session"))
    logins.add(url, **login | {"server_cert": cert})
    plant.put("sealed", stream="sealed", opcua=opcua(url, "Count"))
    plant.until("sealed", saying="not the server_cert", connections=0)

    logins.add(url, **login, mode="sign")
    plant.put("sealed", stream="sealed", opcua=opcua(url, "Recipe"))
    plant.until("sealed", saying="offers only Basic256Sha256 (SignAndEncrypt)")

    logins.add(url, **login)
    plant.subscribe("sealed", opcua=opcua(url, "Speed"))
    expect(plant, "sealed", "Speed", seconds := count_up(server, "Speed", 5))
    plant.site.kill("collector")
    seconds += count_up(server, "Speed", 50)
    eventually(server.has_applied_all)
    plant.site.restart()
    expect(plant, "sealed", "Speed", seconds)


@pytest.mark.parametrize(
    ("url", "dialled"),
    [
        ("opc.tcp://127.0.0.1/Press/1", "opc.tcp://127.0.0.1:4840/Press/1"),
        ("opc.tcp://[::1]:4841", "opc.tcp://[::1]:4841"),
    ],
)
def test_the_port_has_a_default(url, dialled):
    OpcUa.require()
    from narrows_collector.opcua.client import _Client

    assert _Client(url).server_url.geturl() == dialled
