"""Rules for the names of sites, streams and columns. A name is data: any script, any sign."""

import re
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from narrows.model.errors import BadInput

TIME = "time"
SITE = "_site"
NANOS = "_nanos"
SEQ = "_seq"
RESERVED = frozenset({TIME, SITE, NANOS, SEQ})
INTERNAL_PREFIX = "__narrows"

MAX_NAME_BYTES = 255
MAX_COLUMNS = 1000

# Patterns for text that a spreadsheet would run as a formula, and would read as a plain number.
FORMULA = r"^[=+\-@\t\r]"
PLAIN_NUMBER = r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?"

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def fold(name: str) -> str:
    """The key under which names that differ only in case are one."""
    return name.lower()


def check_name(kind: str, name: str) -> str:
    """Return `name`, or raise BadInput where it cannot name a site, stream or resource."""
    if not name.strip():
        raise BadInput(f"A {kind} name is empty. Give it a name.")
    if _UNPRINTABLE.search(name):
        raise BadInput(f"The {kind} name {name[:60]!r} has a control character. Remove it.")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise BadInput(
            f"The {kind} name {name[:60]!r}... is longer than {MAX_NAME_BYTES} bytes. Shorten it."
        )
    if fold(name).startswith(INTERNAL_PREFIX):
        raise BadInput(f"The {kind} name {name!r} is reserved. Use another.")
    return name


def _validated(kind: str, name: str) -> str:
    try:
        return check_name(kind, name)
    except BadInput as error:
        raise ValueError(error.detail) from None


SiteName = Annotated[str, AfterValidator(partial(_validated, "site"))]
StreamName = Annotated[str, AfterValidator(partial(_validated, "stream"))]
ColumnName = Annotated[str, AfterValidator(partial(_validated, "column"))]
Columns = Annotated[
    tuple[ColumnName, ...],
    Field(max_length=MAX_COLUMNS),
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
]


def check_column_name(name: str) -> str:
    """Return `name`, or raise BadInput where a tag or field cannot have it."""
    if fold(name) in RESERVED:
        raise BadInput(f"The column name {name!r} is reserved. Rename the column.", column=name)
    return check_name("column", name)


def printable(text: str) -> str:
    """`text` with whatever could drive a terminal escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def sql_name(name: str) -> str:
    """`name` as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def sql_text(text: str) -> str:
    """`text` as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"
