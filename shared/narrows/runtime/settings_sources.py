"""Reading the settings: from flags, `NARROWS_*` variables, a YAML file, and what joining stored."""

import difflib
import os
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from narrows.model.errors import BadInput
from narrows.runtime.enrolment import ENROLMENT_FILE, find_enrolment, trust_file
from narrows.runtime.secret_files import read_secret
from narrows.runtime.settings import Settings, split_list
from narrows.runtime.tls import serving, trusting

_PREFIX = "NARROWS_"
_FROM_FILE = "_file"
_KEYS = [*Settings.model_fields, *(key + _FROM_FILE for key in Settings.model_fields)]
# Above what Kubernetes makes of a service's name, such as NARROWS_DATASTORE_PORT.
_SLIP = 0.82


class _Given(NamedTuple):
    key: str
    value: Any
    where: str


def load_settings(flags: dict[str, Any], config: Path | None = None) -> Settings:
    """Raises BadInput naming the key, where it was set and what is wrong with it."""
    typed = [_Given(k, v, "on the command line") for k, v in flags.items() if v is not None]
    given: dict[str, _Given] = {}
    for layer in (_in_file(config) if config else (), _in_environment(), typed):
        given |= _by_key([_resolved(each) for each in layer])
    joined = find_enrolment(_folders_given(given))
    if joined:
        where = f"in {joined[0] / ENROLMENT_FILE}"
        given = {k: _Given(k, v, where) for k, v in joined[1].settings().items()} | given
    try:
        settings = Settings(**{key: each.value for key, each in given.items()})
    except ValidationError as error:
        raise BadInput("\n".join(_describe(fault, given) for fault in error.errors())) from None
    key = "tls_ca"
    try:
        if settings.tls_ca:
            trusting(settings.tls_ca)
        if settings.tls_cert and settings.tls_key:
            key = "tls_cert"
            serving(settings.tls_cert, settings.tls_key)
    except BadInput as error:
        raise BadInput(_wrong(given[key], error.detail)) from error
    if joined and joined[1].ca:
        trusted = trust_file(joined[0], joined[1].ca, settings.tls_ca)
        return settings.model_copy(update={"tls_ca": trusted})
    return settings


def service_folders(data: Path, services: Sequence[str]) -> list[Path]:
    """Those of a process that runs `services`, or every service if none is named."""
    known = [point.name for point in entry_points(group="narrows.services")]
    return [data / name for name in [each for each in services if each in known] or known]


def _folders_given(given: dict[str, _Given]) -> list[Path]:
    if "data" not in given:
        return []
    services = split_list(given["services"].value) if "services" in given else []
    return service_folders(Path(str(given["data"].value)), services)


def _in_file(path: Path) -> Iterator[_Given]:
    """Values are taken as typed, where YAML's own rules would read the password 0123 as 83."""
    try:
        document = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise BadInput(f"Cannot read the settings in {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        # Its own message would quote the line, which may hold a secret.
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        where = f" near line {mark.line + 1}" if mark else ""
        raise BadInput(
            f"Cannot read the settings in {path}: it is not YAML{where}. Put a space after each "
            "key's colon, and quotes around a value that has signs."
        ) from None
    if document is not None and not isinstance(document, yaml.MappingNode):
        raise BadInput(f"{path} must hold settings as lines of `key: value`.")
    for name, node in document.value if document else ():
        key = str(name.value).lower().replace("-", "_")
        each = _Given(key, _typed(node), f"in {path}")
        if not key.isidentifier():
            raise BadInput(f"Line {name.start_mark.line + 1} of {path} is not `key: value`.")
        if key not in _KEYS:
            raise _unknown(each, 0.6)
        if each.value is not None:
            yield each
        elif key.endswith(("token", "password")):
            raise BadInput(_wrong(each, "it has no value. Put quotes around a value with signs"))


def _typed(node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value in ("", "~", "null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [item.value for item in node.value]
    return {str(key.value): value.value for key, value in node.value}


def _in_environment() -> Iterator[_Given]:
    for name, value in os.environ.items():
        if value and name.upper().startswith(_PREFIX):
            each = _Given(name[len(_PREFIX) :].lower(), value, f"in the environment, as {name}")
            if each.key in _KEYS:
                yield each
            # Other variables may be other commands', but a slip of the finger would go unnoticed.
            elif difflib.get_close_matches(each.key, _KEYS, 1, _SLIP):
                raise _unknown(each, _SLIP)


def stray_variables() -> list[str]:
    """Those that look like settings, and are not."""
    names = (name for name in os.environ if name.upper().startswith(_PREFIX))
    known = {*_KEYS, "config", "url", "query_token"}
    return sorted(name for name in names if name[len(_PREFIX) :].lower() not in known)


def _resolved(given: _Given) -> _Given:
    if given.key in Settings.model_fields:
        return given
    if given.key.startswith("tls_"):
        return given._replace(key=given.key.removesuffix(_FROM_FILE))  # These are paths already.
    try:
        value = read_secret(str(given.value))
    except BadInput as error:
        raise BadInput(_wrong(given, error.detail)) from error
    return _Given(given.key.removesuffix(_FROM_FILE), value, f"in {given.value}")


def _by_key(layer: list[_Given]) -> dict[str, _Given]:
    found: dict[str, _Given] = {}
    for each in layer:
        if (first := found.setdefault(each.key, each)) is not each:
            places = " and ".join(dict.fromkeys([first.where, each.where]))
            raise BadInput(f"The setting {each.key} is given twice ({places}). Remove one.")
    return found


def _unknown(given: _Given, likeness: float) -> BadInput:
    alike = difflib.get_close_matches(given.key, _KEYS, 1, likeness)
    hint = f" Did you mean {alike[0]}?" if alike else ""
    return BadInput(f"There is no setting {given.key} ({given.where}).{hint}")


def _describe(fault: Any, given: dict[str, _Given]) -> str:
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if not fault["loc"]:
        return f"{reason}."
    key = fault["loc"][0]
    if fault["type"] == "missing":
        return f"The setting {key} is missing. Give it with --{key}."
    return _wrong(given[key], reason)


def _wrong(given: _Given, reason: str) -> str:
    return f"The setting {given.key} ({given.where}) is wrong: {reason.rstrip('.')}."
