"""Turns DuckDB's syntax tree into the few operations that Term.java has.

DuckDB itself says the type of each part, and computes those that are constant. Users' text is only
ever a value in the tree.
"""

import json
from collections.abc import Mapping, Sequence

import pyarrow as pa

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import translated_errors, types_of
from narrows.backends.sql.syntax import Node
from narrows.model.names import fold, sql_name
from narrows_analytics.engine.workbench import Workbench
from narrows_analytics.flink.casts import TIMESTAMP, cast, constant, kind_of
from narrows_analytics.flink.functions import FUNCTIONS
from narrows_analytics.flink.plan import Tree, refusal

MAX_BYTES = 2**20


class Terms:
    """Over rows with the columns of `schema`, of which those that are at hand have `slots`."""

    def __init__(self, bench: Workbench, schema: pa.Schema, slots: Mapping[str, int]) -> None:
        self.bench, self.schema = bench, schema
        self._slots = {fold(name): slot for name, slot in slots.items()}
        self._grouping = ""

    def written(self, sql: str, wanted: str | None = None) -> Tree:
        """Of an expression that has passed its check."""
        with translated_errors(0):
            return self.of(syntax.parse_expression(self.bench.db, sql), wanted)

    def column(self, name: str, wanted: str | None = None) -> Tree:
        given = self.type_of(syntax.column(name))
        return cast(["column", self._slots[fold(name)]], given, wanted or given)

    def of(self, node: Node, wanted: str | None = None) -> Tree:
        """As a value of the type `wanted`, or of its own."""
        if self.is_constant(node):
            wanted = wanted or self.type_of(node)
            sql = f"CAST({{}} AS {wanted})"
            return constant(
                self.value(node, f"epoch_us({sql})" if wanted == TIMESTAMP else sql), wanted
            )
        tree = self._computed(node, given := self.type_of(node))
        if len(json.dumps(tree)) > MAX_BYTES:
            raise refusal("an expression that is so large")
        return cast(tree, given, wanted or given)

    def alike(self, nodes: Sequence[Node]) -> list[Tree]:
        """As values of the type that DuckDB compares them in."""
        common = self.common_type(nodes)
        return [self.of(node, common) for node in nodes]

    def common_type(self, nodes: Sequence[Node]) -> str:
        return self._typed(f"coalesce({', '.join(map(self._sql, nodes))})")

    def type_of(self, node: Node) -> str:
        name = self._typed(self._sql(node))
        return "INTEGER" if name == '"NULL"' else name

    def is_constant(self, node: Node) -> bool:
        is_aggregate = self.bench.functions.is_aggregate
        return not any(syntax.is_a(p, "COLUMN_REF") or is_aggregate(p) for p in syntax.walk(node))

    def value(self, node: Node, within: str = "{}") -> object:
        """Of a constant."""
        return self.bench.db.sql(f"SELECT {within.format(self._sql(node))}").fetchall()[0][0]

    def _sql(self, node: Node) -> str:
        return f"({syntax.unparse_expression(self.bench.db, node)})"

    def _typed(self, sql: str) -> str:
        self.bench.db.register("rows", self.schema.empty_table())
        return str(types_of(self.bench.db, f"SELECT {sql} FROM rows{self._grouping}")[0])

    def _group_by(self, columns: Sequence[str]) -> None:
        self._grouping = f" GROUP BY ({', '.join(map(sql_name, columns))})"

    def _computed(self, node: Node, result: str) -> Tree:
        parts = node.get("children", [])
        match node["type"]:
            case "COLUMN_REF" if len(node["column_names"]) == 1:
                return self.column(node["column_names"][0])
            case "OPERATOR_CAST" if not node["try_cast"]:
                return self.of(node["child"], result)
            case "CONJUNCTION_AND" | "CONJUNCTION_OR" | "OPERATOR_NOT" as kind:
                return [kind.rpartition("_")[2].lower(), *(self.of(p, "BOOLEAN") for p in parts)]
            case "OPERATOR_IS_NULL":
                return ["is null", self.of(parts[0])]
            case "OPERATOR_IS_NOT_NULL":
                return ["not", ["is null", self.of(parts[0])]]
            case "OPERATOR_COALESCE":
                return ["coalesce", *(self.of(part, result) for part in parts)]
            case "COMPARE_IN" | "COMPARE_NOT_IN" as kind:
                value, *listed = self.alike(parts)
                is_in = ["or", *(["=", value, one] for one in listed)]
                return is_in if kind == "COMPARE_IN" else ["not", is_in]
            case "COMPARE_BETWEEN":
                value, least, most = self.alike([node["input"], node["lower"], node["upper"]])
                return ["not", ["or", ["<", value, least], ["<", most, value]]]
            case "CASE_EXPR":
                tree: Tree = ["if"]
                for one in node["case_checks"]:
                    tree += self.of(one["when_expr"], "BOOLEAN"), self.of(one["then_expr"], result)
                return [*tree, self.of(node["else_expr"], result)]
            case kind if node["class"] == "COMPARISON":
                return _compared(kind, *self.alike([node["left"], node["right"]]))
            case "FUNCTION":
                return self._called(node, result)
        raise refusal(self._sql(node)[:100])

    def _called(self, call: Node, result: str) -> Tree:
        name, (given, named) = fold(call["function_name"]), syntax.named_arguments(call)
        if name not in FUNCTIONS:
            raise refusal(f"the function {name}")
        kind_of(result)
        if named or (tree := FUNCTIONS[name](self, given, result)) is None:
            raise refusal(f"{name} with these arguments: {self._sql(call)[:100]}")
        return tree


def _compared(kind: str, a: Tree, b: Tree) -> Tree:
    trees: dict[str, Tree] = {
        "EQUAL": ["=", a, b],
        "NOTEQUAL": ["not", ["=", a, b]],
        "LESSTHAN": ["<", a, b],
        "GREATERTHAN": ["<", b, a],
        "LESSTHANOREQUALTO": ["not", ["<", b, a]],
        "GREATERTHANOREQUALTO": ["not", ["<", a, b]],
        "NOT_DISTINCT_FROM": ["same", a, b],
        "DISTINCT_FROM": ["not", ["same", a, b]],
    }
    return trees[kind.removeprefix("COMPARE_")]
