"""Finds a query's scans, telling streams from the CTEs in scope as DuckDB does."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from narrows.backends.sql.syntax import Node, children, identifier, is_query
from narrows.model.errors import BadInput
from narrows_datastore.sql.rules.inline import look_through
from narrows_datastore.sql.scan import Scan


@dataclass
class _Cte:
    definition: Node | None
    """None for a recursive CTE, seen from inside."""
    scope: Mapping[str, "_Cte"] = field(default_factory=dict)
    used: bool = False


Scope = Mapping[str, _Cte]


class Finder:
    """`open_stream` makes a scan of a table reference that names no CTE, if that is a stream.

    With `prune`, CTEs that no more than scans refer to are removed from the tree.
    """

    def __init__(
        self,
        open_stream: Callable[[Node], Scan | None],
        *,
        inline: bool = False,
        prune: bool = True,
    ) -> None:
        self.tables: list[Node] = []
        """The references found so far to what is neither a stream nor a CTE."""
        self._prune = prune
        self._open_stream = open_stream
        self._inline = inline

    def scans(self, query: Node, scope: Scope | None = None) -> Iterator[Scan]:
        """Every scan; a query's own come before those of its subqueries' expressions."""
        scope, own = dict(scope or {}), []
        for entry in query["cte_map"]["map"]:
            own.append(_Cte(entry["value"], dict(scope)))
            scope[identifier(entry["key"])] = own[-1]

        rest = {key: value for key, value in query.items() if key not in ("cte_map", "from_table")}
        if query["type"] == "SELECT_NODE":
            yield from self._in_table(query["from_table"], scope, query, ())
        elif query["type"] == "RECURSIVE_CTE_NODE":
            inside = {**scope, identifier(query["cte_name"]): _Cte(None)}
            yield from self.scans(rest.pop("right"), inside)
        yield from self._inside(rest, scope)

        for cte in reversed(own):
            if cte.used and cte.definition:
                yield from self._inside(cte.definition, cte.scope)
        entries = zip(query["cte_map"]["map"], own, strict=True)
        query["cte_map"]["map"] = [entry for entry, cte in entries if cte.used or not self._prune]

    def _inside(self, node: Node, scope: Scope) -> Iterator[Scan]:
        for child in children(node):
            yield from self.scans(child, scope) if is_query(child) else self._inside(child, scope)

    def _in_table(
        self, table: Node, scope: Scope, select: Node, path: tuple[Node, ...]
    ) -> Iterator[Scan]:
        if scan := self._as_scan(table, scope):
            scan.select, scan.path = select, path
            yield scan
        elif table["type"] == "BASE_TABLE":
            if cte := scope.get(identifier(table["table_name"])):
                cte.used = True
            else:
                self.tables.append(table)
        sides = [side for side in ("left", "right", "source") if side in table]
        for side in sides:
            yield from self._in_table(table[side], scope, select, (*path, table))
        if scan is None:
            yield from self._inside({k: v for k, v in table.items() if k not in sides}, scope)

    def _as_scan(self, table: Node, scope: Scope) -> Scan | None:
        """The scan that `table` is, or that it only filters and projects."""
        if table["type"] == "SUBQUERY":
            return self._through(table["subquery"]["node"], scope, table, table["alias"])
        if table["type"] != "BASE_TABLE":
            return None
        cte = scope.get(identifier(table["table_name"]))
        recurring = cte is not None and identifier(table["schema_name"]) == "recurring"
        if table["catalog_name"] or table["at_clause"] or (table["schema_name"] and not recurring):
            name = ".".join(table["qualified_name"]["path"])
            raise BadInput(
                f'{name} is not a stream. If a stream has a dot in its name, quote it: "{name}".'
            )
        if cte is None:
            return self._open_stream(table)
        if cte.definition is None or cte.definition["aliases"]:
            return None
        alias = table["alias"] or table["table_name"]
        return self._through(cte.definition["query_node"], cte.scope, table, alias)

    def _through(self, query: Node, scope: Scope, table: Node, alias: str) -> Scan | None:
        if not self._inline or query["type"] != "SELECT_NODE" or query["cte_map"]["map"]:
            return None
        inner = self._as_scan(query["from_table"], scope)
        return inner and look_through(inner, query, table, alias)
