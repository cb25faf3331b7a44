"""What kind of thing each of DuckDB's functions is, read from its own catalog."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, identifier, is_a

# These reach settings, the catalog, logs or files.
_FORBIDDEN = frozenset(
    {"current_setting", "current_query", "getenv", "getvariable", "json_serialize_plan"}
    | {"write_log", "nextval", "currval", "setval", "setseed", "index_key"}
)
_FORBIDDEN_PREFIXES = ("__", "duckdb_", "pragma_", "pg_")

# Not marked volatile, and yet another site, or another moment, could give another value.
_LOCAL = frozenset(
    {"now", "today", "transaction_timestamp", "get_current_time", "get_current_timestamp"}
    | {"current_date", "current_localtime", "current_localtimestamp", "ago"}
    | {"alias", "version", "hash"}
)

_CALL = re.compile(r'(\w+)"?\(')


@dataclass(frozen=True)
class Functions:
    pure: frozenset[str]
    """One value for each row, from the arguments alone."""
    aggregates: frozenset[str]
    forbidden: frozenset[str]

    def is_aggregate(self, node: Node) -> bool:
        return is_a(node, "FUNCTION") and identifier(node["function_name"]) in self.aggregates

    @classmethod
    def of(cls, db: Connection) -> Self:
        kinds, calls = defaultdict(set), defaultdict[str, set[str]](set)
        for name, kind, stability, body in db.sql(
            "SELECT function_name, function_type, stability, macro_definition "
            "FROM duckdb_functions()"
        ).fetchall():
            kinds["volatile" if stability == "VOLATILE" else kind].add(name)
            if kind == "macro":
                calls[name].update(_CALL.findall(body))

        def with_callers(names: set[str]) -> frozenset[str]:
            while more := {macro for macro, called in calls.items() if called & names} - names:
                names = names | more
            return frozenset(names)

        everything = set.union(*kinds.values())
        prefixed = {name for name in everything if name.startswith(_FORBIDDEN_PREFIXES)}
        forbidden = with_callers(prefixed | _FORBIDDEN)
        aggregates = with_callers(kinds["aggregate"])
        impure = with_callers(kinds["volatile"] | _LOCAL | {"unnest"}) | aggregates | forbidden
        return cls(frozenset(kinds["scalar"] | kinds["macro"]) - impure, aggregates, forbidden)
