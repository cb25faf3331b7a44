"""The site's credentials for its sources, in a file that no request can name, read or change.

Each is for one scheme, host and port. So whoever puts a subscription can neither send a password
to another host, nor have it travel without the TLS that it was written down for.
"""

import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, SecretStr, ValidationError, model_validator

from narrows.formats.documents import parse_as_typed
from narrows.model.errors import BadInput
from narrows.model.subscriptions import Address
from narrows.runtime.http import describe_faults
from narrows.runtime.outside import trusting_also
from narrows.runtime.settings import Settings

_FILES = ("ca", "cert", "key", "server_cert")
_OF_ANY = {"username", "password", "client_prefix"}
_OF_TLS = {"ca", "cert", "key"}
_BY_SCHEME = {
    "mqtt": _OF_ANY,
    "mqtts": _OF_ANY | _OF_TLS,
    "kafka": _OF_ANY | {"sasl"},
    "kafkas": _OF_ANY | _OF_TLS | {"sasl"},
    "opc.tcp": {"username", "password", "policy", "mode", "cert", "key", "server_cert"},
}


def _spelled_as(*choices: str) -> BeforeValidator:
    def plain(text: object) -> str:
        return "".join(filter(str.isalnum, str(text))).lower()

    return BeforeValidator(lambda given: {plain(c): c for c in choices}.get(plain(given), given))


Policy = Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"]
_Mode = Literal["Sign", "SignAndEncrypt"]
_Sasl = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


class Login(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    username: str | None = None
    password: SecretStr | None = None
    client_prefix: str = Field("narrows", min_length=1, max_length=100)
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    sasl: Annotated[_Sasl, _spelled_as(*get_args(_Sasl))] = "PLAIN"
    policy: Annotated[Policy | None, _spelled_as(*get_args(Policy))] = None
    mode: Annotated[_Mode, _spelled_as(*get_args(_Mode))] = "SignAndEncrypt"
    server_cert: Path | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        if self.key and not self.cert:
            raise ValueError("a key needs a cert")
        secure = (self.policy, self.server_cert)
        if (any(secure) or "mode" in self.model_fields_set) and not (all(secure) and self.key):
            raise ValueError("policy, cert, key and server_cert go together")
        return self

    @property
    def secret(self) -> str | None:
        return self.password.get_secret_value() if self.password else None

    def tls(self, settings: Settings) -> ssl.SSLContext:
        """It blocks."""
        try:
            context = (
                ssl.create_default_context(cafile=self.ca)
                if self.ca
                else trusting_also(settings.tls_ca)
            )
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise unusable_files(error) from None
        return context


def unusable_files(error: Exception) -> BadInput:
    why = "they are not in the right form, or the key is encrypted"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        why = str(error.strerror)
    return BadInput(f"Cannot use the certificates or the key of its login: {why}.")


def login_for(settings: Settings, addresses: Sequence[Address]) -> Login:
    """Reads the file anew, so it blocks. Raises BadInput, which never quotes the file."""
    logins = _read(settings.collector_logins) if settings.collector_logins else {}
    first, *others = (_login(logins, address) for address in addresses)
    if any(other != first for other in others):
        raise BadInput("Its addresses have different logins. List them all under one.")
    folder = (settings.collector_logins or Path()).parent
    files = {name: folder / path for name in _FILES if (path := getattr(first, name))}
    return first.model_copy(update=files)


def _read(path: Path) -> dict[Address, object]:
    try:
        document = parse_as_typed(path.read_bytes()) or {}
        if not isinstance(document, dict):
            raise ValueError
        return {
            Address.of(url.strip()): login
            for urls, login in document.items()
            for url in str(urls).split(",")
        }
    except OSError as error:
        raise BadInput(f"Cannot read the file of collector_logins: {error.strerror}.") from None
    except (BadInput, ValueError):
        raise BadInput(
            "The file of collector_logins is not YAML with a login under each address, such as "
            "mqtts://HOST:PORT. Correct it, and put each password in single quotes."
        ) from None


def _login(logins: dict[Address, object], address: Address) -> Login:
    given, fields = logins.get(address) or {}, _BY_SCHEME[address.scheme]
    wrong = f"The login for {address.scheme}://{address.place} is wrong"
    if not isinstance(given, dict) or given.keys() - fields:
        raise BadInput(f"{wrong}. Its fields can be {', '.join(sorted(fields))}.")
    try:
        login = Login.model_validate({k: str(v) for k, v in given.items() if v is not None})
    except ValidationError as error:
        raise BadInput(f"{wrong}. {describe_faults(error.errors())}.") from None
    if address.scheme == "opc.tcp" and login.cert and not login.policy:
        raise BadInput(f"{wrong}. A cert needs a policy.")
    return login
