"""The new site's side of `narrows join`."""

import secrets
import ssl
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import httpx
from pydantic import BaseModel, Field, ValidationError

from narrows.formats.problems import read_problem
from narrows.model.errors import BadInput, Conflict, NarrowsError, Unavailable
from narrows.model.joining import JOIN_PATH, Code, Join, Joined
from narrows.model.names import fold
from narrows.model.tokens import hashed, new_secret
from narrows.runtime.enrolment import ENROLMENT_FILE, Enrolment, read_enrolment
from narrows.runtime.folder import claim_folder, read_record, write_record
from narrows.runtime.settings import Permit, is_loopback

_ATTEMPT_FILE = "joining.json"
_ANSWER_WITHIN_S = 60


class _Attempt(BaseModel):
    """Stored before the code is spent, so that a repeat shows the parent the same hash."""

    code: str
    id: str
    secret: str = Field(repr=False)


def join(
    code: Code, folders: Mapping[str, Path], permits: list[Permit], proxy: str | None
) -> Joined:
    """`folders` are by service. What they held stays in use unless the parent accepts."""
    with ExitStack() as locks:
        for folder in folders.values():
            locks.enter_context(claim_folder(folder))
            if (before := read_enrolment(folder)) and fold(before.site) != fold(code.site):
                raise Conflict(
                    f"{folder.parent} belongs to the site {before.site!r}, and the code is for "
                    f"{code.site!r}. Give another --data."
                )
        path, mark = folders["broker"] / _ATTEMPT_FILE, hashed(code.secret.encode())
        attempt = read_record(path, _Attempt)
        if attempt is None or attempt.code != mark:
            attempt = _Attempt(code=mark, id=secrets.token_hex(6), secret=new_secret())
            write_record(path, attempt)
        joined = _redeem(code, hashed(attempt.secret.encode()), proxy)
        known = Enrolment(id=attempt.id, site=joined.site, parent=code.url, parent_may=permits)
        dialling = {"parent_token": attempt.secret, "parent_proxy": proxy, "ca": code.ca}
        for service, folder in folders.items():
            record = known.model_copy(update=dialling if service == "broker" else {})
            write_record(folder / ENROLMENT_FILE, record)
    return joined


def _redeem(code: Code, sha256: str, proxy: str | None) -> Joined:
    try:
        trusted = ssl.create_default_context(cadata=code.ca)
        direct = is_loopback(httpx.URL(code.url).host)
        http = httpx.Client(
            verify=trusted, proxy=proxy, trust_env=not direct, timeout=_ANSWER_WITHIN_S
        )
    except (ValueError, ImportError, ssl.SSLError, httpx.InvalidURL):
        # Its own message would show the proxy's password.
        raise BadInput(
            "The proxy's URL, or the code's, cannot be used. Write a proxy as http://HOST:PORT."
        ) from None
    try:
        with http:
            body = Join(secret=code.secret, sha256=sha256).model_dump()
            answer = http.post(code.url + JOIN_PATH, json=body)
    except httpx.TransportError as error:
        cause = (str(error) or type(error).__name__).rstrip(".")
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            raise BadInput(
                f"The certificate of {code.url} is not trusted: {cause}. Check this box's clock, "
                "and the --parent-url and --ca of `narrows invite`."
            ) from error
        route = " through the proxy" if proxy or isinstance(error, httpx.ProxyError) else ""
        raise Unavailable(
            f"Cannot reach {code.url}{route}: {cause}. The same command is safe to repeat."
        ) from error
    if not answer.is_success:
        raise read_problem(answer.status_code, answer.content)
    try:
        return Joined.model_validate_json(answer.content)
    except ValidationError:
        raise NarrowsError(f"What answers at {code.url} is not a narrows site.") from None
