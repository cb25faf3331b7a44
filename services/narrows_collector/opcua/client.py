"""Opening a session, or taking up again the one that an earlier connection has left."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies, uacrypto
from asyncua.ua.object_ids import ObjectIds
from cryptography import x509

from narrows.model.errors import BadInput
from narrows_collector.logins import Login, unusable_files
from narrows_collector.opcua.values import time_of

LIFETIME_S = 3600
"""How long a server is asked to keep the session and its queues for a collector that is away."""
REQUEST_S = 15

# It logs each failure with a traceback, and at lower levels requests with their passwords.
logging.getLogger("asyncua").setLevel(logging.CRITICAL)


class _Client(Client):
    async def activate_session(self, *given: Any, **named: Any) -> ua.ActivateSessionResult:
        """A session that is taken up again skips the step that learns how to log in."""
        if not self._policy_ids:
            policy = self.security_policy
            endpoint = self.find_endpoint(await self.get_endpoints(), policy.Mode, policy.URI)
            self._policy_ids = endpoint.UserIdentityTokens
            if not policy.peer_certificate and endpoint.ServerCertificate:
                # Of a chain in DER, the first certificate, whose header gives its length.
                chain = endpoint.ServerCertificate
                policy.peer_certificate = chain[: 4 + int.from_bytes(chain[2:4])]
        return await super().activate_session(*given, **named)


async def connect(url: str, login: Login, token: Path, started_us: int | None) -> Client:
    """`started_us` is when the server that gave `token` had started."""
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
