"""The start of a connection: TLS, the client's wishes, and its token."""

import asyncio
import re
import ssl
from dataclasses import dataclass

from narrows.model.errors import Unauthorized, Unavailable
from narrows.runtime.keyring import Grant, Keyring
from narrows_postgres import messages, variables
from narrows_postgres.channel import Channel
from narrows_postgres.errors import Fatal, Refusal, State
from narrows_postgres.messages import CANCEL_REQUEST, GSS_REQUEST, TLS_REQUEST, VERSION, Body

_OPTION = re.compile(r"(?<!\S)(?:-c\s*+|--)([\w.-]++)=((?:\\.|\S)*)")
_MAX_GREETING_BYTES = 10_000


@dataclass(frozen=True)
class Opening:
    """The first message, after any that ask for encryption."""

    code: int
    body: Body
    is_encrypted: bool


async def opening(channel: Channel, tls: ssl.SSLContext | None) -> Opening:
    """Reads the bare socket up to the handshake, so that nothing sent before it counts after."""
    loop, accepted, head = asyncio.get_running_loop(), channel.socket, b""
    while len(head) < 8:
        if not (more := await loop.sock_recv(accepted, 8 - len(head))):
            raise ConnectionResetError
        head += more
        if (code := int.from_bytes(head[4:])) == GSS_REQUEST or (code == TLS_REQUEST and not tls):
            await loop.sock_sendall(accepted, b"N")
            head = b""
    if is_encrypted := int.from_bytes(head[4:]) == TLS_REQUEST:
        await loop.sock_sendall(accepted, b"S")
    await channel.open(tls if is_encrypted else None)
    head = await channel.read(8) if is_encrypted else head
    size, code = int.from_bytes(head[:4]), int.from_bytes(head[4:])
    if not 8 <= size <= _MAX_GREETING_BYTES or (code >> 16 != 3 and code != CANCEL_REQUEST):
        raise Fatal(State.PROTOCOL_VIOLATION, "This port speaks PostgreSQL's protocol 3.0.")
    return Opening(code, Body(await channel.read(size - 8)), is_encrypted)


def wishes(opened: Opening, channel: Channel) -> dict[str, str]:
    given = {name: opened.body.text() for name in iter(opened.body.text, "")}
    extensions = [name for name in given if name.startswith("_pq_.")]
    if opened.code != VERSION or extensions:
        channel.send(messages.older_version(extensions))
    return {name: value for name, value in given.items() if name not in extensions}


async def authenticate(channel: Channel, keyring: Keyring) -> tuple[Grant, bytes]:
    """The password is a token. A site keeps only its hash, which rules out SCRAM."""
    secret = b""
    if keyring.guarded:
        channel.send(messages.PASSWORD_WANTED)
        await channel.flush()
        kind, body = await channel.receive(_MAX_GREETING_BYTES)
        secret = body.terminated() if kind == b"p" else b""
    try:
        grant = await keyring.identify(secret)
    except Unauthorized:
        raise Fatal(State.WRONG_PASSWORD, "The password is wrong. Give a token as it.") from None
    except Unavailable as error:
        raise Fatal(State.CANNOT_CONNECT_NOW, error.detail) from None
    if "read" not in grant.scopes or (keyring.guarded and grant.internal):
        raise Fatal(
            State.NOT_AUTHORIZED,
            f"This needs a token with the scope read, which {grant.name} lacks. Make one with "
            "`narrows token create`.",
        )
    return grant, secret


def initial_values(given: dict[str, str]) -> tuple[variables.Values, list[str]]:
    """The settings that the client has asked for, and a warning for each that it cannot have."""
    asked = {k: v for k, v in given.items() if k not in ("user", "database", "options")}
    options = _OPTION.findall(given.get("options", ""))
    asked |= {name.replace("-", "_"): re.sub(r"\\(.)", r"\1", value) for name, value in options}
    values: variables.Values = {}
    warnings = []
    for name, value in asked.items():
        try:
            values = variables.changed(values, name, value)
        except Refusal as refusal:
            # Drivers send their machine's zone and encoding unasked, and heed what they are told.
            if refusal.state != State.NOT_SUPPORTED:
                raise
            warnings.append(refusal.message)
    return values, warnings
