"""Opening a session, or taking up again the one that an earlier connection has left."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies, uacrypto
from asyncua.ua.object_ids import ObjectIds
from cryptography import x509

from narrows.model.errors import BadInput
from narrows.model.subscriptions import Address
from narrows_collector.logins import Login, unusable_files
from narrows_collector.opcua.values import time_of

LIFETIME_S = 3600
"""How long a server is asked to keep the session and its queues for a collector that is away."""
REQUEST_S = 15

_HELLO_S = 3

# It logs each failure with a traceback, and at lower levels requests with their passwords.
logging.getLogger("asyncua").setLevel(logging.CRITICAL)


class _Client(Client):
    def __init__(self, url: str, **options: Any) -> None:
        """It knows no default port, and must dial just what was checked."""
        super().__init__(urlsplit(url)._replace(netloc=Address.of(url).place).geturl(), **options)

    async def send_hello(self) -> None:
        """It would wait out a whole request for a server that has hung up at once."""
        async with asyncio.timeout(_HELLO_S):
            await super().send_hello()

    async def activate_session(self, *given: Any, **named: Any) -> ua.ActivateSessionResult:
        """A session that is taken up again skips the step that learns how to log in."""
        if not self._policy_ids:
            policy = self.security_policy
            endpoint = self.find_endpoint(await self.get_endpoints(), policy.Mode, policy.URI)
            self._policy_ids = endpoint.UserIdentityTokens
            if not policy.peer_certificate and endpoint.ServerCertificate:
                policy.peer_certificate = _first_of(endpoint.ServerCertificate)
        return await super().activate_session(*given, **named)


async def connect(url: str, login: Login, token: Path, started_us: int | None) -> Client:
    """`started_us` is when the server that gave `token` had started."""
    await _check_offer(await _client(url, login), url)
    if token.exists():  # noqa: ASYNC240
        # A server that has restarted may have given the same token to another client.
        with suppress(ua.uaerrors.BadTooManySessions):
            async with await _client(url, login) as visitor:
                if await start_of(visitor) != started_us:
                    token.unlink()  # noqa: ASYNC240
    client = await _client(url, login)
    client.session_state_path = token
    await client.connect()
    return client


async def start_of(client: Client) -> int | None:
    node = client.get_node(ObjectIds.Server_ServerStatus_StartTime)
    return time_of((await node.read_data_value(raise_on_bad_status=False)).to_python())


async def _check_offer(client: Client, url: str) -> None:
    """A server that cannot decrypt a request says nothing, so this asks in the open first."""
    policy, endpoints = (
        client.security_policy,
        await _Client(url).connect_and_get_server_endpoints(),
    )
    fitting = [
        e for e in endpoints if (e.SecurityPolicyUri, e.SecurityMode) == (policy.URI, policy.Mode)
    ]
    if not fitting:
        offers = {
            f"{str(e.SecurityPolicyUri).rpartition('#')[2]} ({e.SecurityMode.name})"
            for e in endpoints
        }
        raise BadInput(
            f"The server offers only {', '.join(sorted(offers))}. Give its login in "
            "collector_logins such a policy and mode."
        )
    shown = {_first_of(each.ServerCertificate or b"") for each in fitting}
    if policy.peer_certificate and policy.peer_certificate not in shown:
        raise BadInput("The server's certificate is not the server_cert of its login.")


def _first_of(chain: bytes) -> bytes:
    """In DER, a certificate's header gives its length."""
    return chain[: 4 + int.from_bytes(chain[2:4])]


async def _client(url: str, login: Login) -> Client:
    client = _Client(url, timeout=REQUEST_S, watchdog_intervall=REQUEST_S / 3)
    client.name = client.description = "narrows"
    client.application_uri, client.session_timeout = "urn:narrows:collector", LIFETIME_S * 1000
    if login.username:
        client.set_user(login.username)
        client.set_password(login.secret or "")
    if login.policy and login.cert and login.key and login.server_cert:
        try:
            cert, key, server_cert = map(_content, (login.cert, login.key, login.server_cert))
            own = await uacrypto.load_certificate(cert.path_or_content, cert.extension)
            names = own.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            client.application_uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
            policy = getattr(security_policies, f"SecurityPolicy{login.policy}")
            mode = ua.MessageSecurityMode[login.mode]
            await client.set_security(policy, cert, key, None, server_cert, mode)
        except (x509.ExtensionNotFound, IndexError):
            raise BadInput("The cert of its login needs a URI among its other names.") from None
        except (OSError, ValueError, TypeError) as error:
            raise unusable_files(error) from None
    return client


def _content(path: Path) -> uacrypto.CertProperties:
    content = path.read_bytes()
    return uacrypto.CertProperties(content, "pem" if b"-----BEGIN" in content else "der")
