"""An OPC UA server, whose variables follow a file of changes: `opcua_plant.py URL FOLDER`.

It applies the whole file before it listens, so its history outlasts a restart. It takes anyone,
but a user must be `narrows` with `open-sesame`.
"""

import asyncio
import json
import logging
import socket
import sys
from datetime import UTC, datetime
from pathlib import Path

from asyncua import Server, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID

URI = "urn:plant"
TYPES = {
    "Logged": ua.VariantType.Double,
    "Speed": ua.VariantType.Double,
    "Count": ua.VariantType.Int64,
    "Running": ua.VariantType.Boolean,
    "Recipe": ua.VariantType.String,
    "Profile": ua.VariantType.Int16,
}


class Users:
    def get_user(self, iserver, username=None, password=None, certificate=None):
        if (username, password) in ((None, None), ("narrows", "open-sesame")):
            return User(role=UserRole.User)
        return None


async def build(url, folder):
    server = Server(user_manager=Users())
    await server.init()
    server.set_endpoint(url)
    await server.set_application_uri(URI + ":server")
    key, cert, use = folder / "server.pem", folder / "server.der", ExtendedKeyUsageOID.SERVER_AUTH
    await setup_self_signed_certificate(key, cert, URI + ":server", socket.gethostname(), [use], {})
    await server.load_certificate(str(cert))
    await server.load_private_key(str(key))
    policies = ua.SecurityPolicyType
    server.set_security_policy([policies.NoSecurity, policies.Basic256Sha256_SignAndEncrypt])
    index = await server.register_namespace(URI)
    press = await server.nodes.objects.add_folder(ua.NodeId("Press", index), "Press")
    variables = {}
    for name, kind in TYPES.items():
        zero = ua.get_default_value(kind)
        variables[name] = await press.add_variable(ua.NodeId(name, index), name, zero, kind)
        await write(server, variables[name], name, 1_700_000_000, "BadWaitingForInitialData")
    await variables["Speed"].add_property(index, "Unit", "rpm")
    await server.historize_node_data_change(variables["Logged"], period=None)
    return server, variables


async def write(server, variable, name, second, value):
    time = datetime.fromtimestamp(second, UTC)
    if isinstance(value, str) and value.startswith("Bad"):
        data = ua.DataValue(StatusCode=ua.StatusCode(value), SourceTimestamp=time)
    elif isinstance(value, str) and value.startswith("Uncertain"):
        last = (await variable.read_data_value()).Value
        data = ua.DataValue(last, StatusCode=ua.StatusCode(value), SourceTimestamp=time)
    else:
        data = ua.DataValue(ua.Variant(value, TYPES[name]), SourceTimestamp=time)
    await server.write_attribute_value(variable.nodeid, data)


async def main(url, folder):
    server, variables = await build(url, folder)
    applied, rest, is_listening = 0, "", False
    with (folder / "changes").open() as changes:
        while True:
            *lines, rest = (rest + changes.read()).split("\n")
            for name, second, value in map(json.loads, lines):
                await write(server, variables[name], name, second, value)
                await asyncio.sleep(0)
            await asyncio.sleep(0.03)
            if lines:
                print("applied", applied := applied + len(lines), flush=True)
            if not is_listening:
                await server.start()
                print("listening", flush=(is_listening := True))


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
