"""Signatures on the controller's rules. docs/formats/control.md says what is signed."""

import base64
from collections.abc import Iterable, Sequence
from contextlib import suppress

import orjson
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from narrows.model.control import Rule, Signature
from narrows.model.errors import BadInput
from narrows.model.names import fold


def new_key() -> tuple[bytes, str]:
    """A private key in PEM, and its public key as the setting `rule_keys` takes it."""
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return pem, base64.b64encode(key.public_key().public_bytes_raw()).decode()


def signed(name: str, rule: Rule, pem: bytes, serial: int, sites: Sequence[str] = ()) -> Rule:
    key = None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(
            "The key is not an unencrypted Ed25519 private key in PEM. Make one with "
            "`narrows control keygen`."
        )
    proof = base64.b64encode(key.sign(_message(name, rule, serial, sites))).decode()
    signature = Signature(serial=serial, sites=tuple(sites), ed25519=proof)
    return rule.model_copy(update={"signature": signature})


def signer(name: str, rule: Rule, keys: Iterable[str]) -> str | None:
    """Which of `keys` has signed this rule under this name."""
    if (signature := rule.signature) is None:
        return None
    message = _message(name, rule, signature.serial, signature.sites)
    for key in keys:
        with suppress(InvalidSignature):
            public = Ed25519PublicKey.from_public_bytes(base64.b64decode(key))
            public.verify(base64.b64decode(signature.ed25519), message)
            return key
    return None


def _message(name: str, rule: Rule, serial: int, sites: Sequence[str]) -> bytes:
    """Defaults are left out, so that a later version's new fields break no signature."""
    content = rule.model_dump(mode="json", exclude={"signature"}, exclude_defaults=True)
    whole = {"name": fold(name), "rule": content, "serial": serial, "sites": list(sites)}
    return b"narrows rule 1\n" + orjson.dumps(whole, option=orjson.OPT_SORT_KEYS)
