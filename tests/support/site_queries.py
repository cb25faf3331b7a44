"""Seeded queries with reference tables, and with windows and ASOF joins that stay in a site."""

import pyarrow as pa

from tests.support.generated import SITES, Queries

# A machine without a row, one with two, one that never reported, and a NULL key.
TABLES = {
    "assets": pa.table(
        {
            "machine": ["m1", "m2", "m2", "pump 'a'", "炉", "m9", None],
            "model": ["A", "B", "A", None, "B", "C", "A"],
            "rated": [2.0, 0.5, 1.0, 4.0, None, 8.0, 0.25],
        }
    ),
    "Codes": pa.table(
        {"code": [0, 1, 2, 3, 3, 7, None], "Plant": [*SITES[:3], *SITES[:3], None]}
        | {"weight": [1, 2, None, 4, 5, 6, 7]}
    ),
}


class SiteQueries(Queries):
    def next(self):
        joins = [self.joined_aggregate] * 4 + [self.joined_rows, self.lookup]
        return self.pick(*joins, self.site_window, self.site_window, self.asof, self.asof)()

    def stream(self):
        name = self.pick("readings", "events")
        computed = f"(SELECT * EXCLUDE (v), coalesce(v, 1) AS v FROM {name})"
        return self.pick(name, name, name, f"(FROM {name}{self.where()})", computed)

    def table_condition(self):
        return self.pick(
            *("model = 'A'", "model IS NULL", "rated > 0.5", "model IS DISTINCT FROM 'B'"),
            *("(model = 'B' OR s.n > 5)", "s.n > rated", "s.v > rated", "false"),
        )

    def joined(self):
        """FROM and WHERE, and the columns of the tables that can be named."""
        kind = self.pick("", "", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
        on = self.pick(
            *("USING (machine)", "USING (machine)", "ON s.machine = t.machine"),
            *("ON t.machine = lower(s.machine)", "ON s.machine IS NOT DISTINCT FROM t.machine"),
            f"ON s.machine = t.machine AND {self.table_condition()}",
            f"ON s.machine = t.machine AND {self.plain('s.')}",
        )
        sides, columns = [f"{self.stream()} s", "assets t"], ["model", "rated", "t.machine"]
        if kind in ("SEMI", "ANTI"):
            columns = []
        else:
            self.random.shuffle(sides)
        tables = f"{sides[0]} {kind} JOIN {sides[1]} {on}"
        if self.random.random() < 0.3:
            key = self.pick("code = s.n", "plant = s._site", "code = s.n AND plant = s._site")
            tables += f" {self.pick('', 'LEFT', 'RIGHT', 'FULL')} JOIN codes ON {key}"
            more = ["weight", "plant"]
        else:
            more = []
        parts = self.some(lambda: self.condition("s."), 0, 1)
        parts += self.some(self.table_condition, 0, 1) if columns else []
        parts += self.some(lambda: self.pick("weight > 2", "weight IS NULL"), 0, len(more) // 2)
        return f"FROM {tables}{' WHERE ' * bool(parts)}{' AND '.join(parts)}", columns + more

    def joined_aggregate(self):
        source, columns = self.joined()
        own = ["line", "s.machine", "_site", "ok", "coalesce(line, '-')", "n % 2"]
        own += ["date_trunc('hour', time)", "time_bucket(INTERVAL 30 MINUTE, time)"]
        mixed = ["model || line", "coalesce(model, line)"] if "model" in columns else []
        keys = self.some(lambda: self.pick(*columns * 3, *own, *mixed), 0, 2)

        def measure():
            theirs = self.pick(*columns, "line")
            call = self.pick(
                *("count(*)", "count(*)", "count(1)", "sum(1)", "count(v)", "count_if(ok)"),
                *("sum(v)", "avg(n)", "stddev(w)", "max(time)", "sum(coalesce(v, 3))"),
                *("count_if(v IS NULL)", "count(DISTINCT s.machine)", "count(DISTINCT n)"),
                *(f"max({theirs})", f"count({theirs})", f"count(DISTINCT {theirs})"),
                *(["sum(v * rated)", "sum(rated)", "max(v * rated)"] if mixed else []),
            )
            condition = self.pick(
                *("ok", "v IS NULL", f"{theirs} IS NULL", f"n > 3 AND {theirs} IS NOT NULL")
            )
            return self.pick(call, call, call, f"{call} FILTER (WHERE {condition})")

        by = self.pick("ALL", ", ".join(keys), f"ROLLUP ({', '.join(keys)})")
        group = f" GROUP BY {by}" if keys else ""
        having = self.pick("", "", " HAVING count(*) > 3")
        return f"SELECT {', '.join(keys + self.some(measure, 1, 3))} {source}{group}{having}"

    def joined_rows(self):
        source, columns = self.joined()
        items = self.some(lambda: self.pick(*columns, "line", "s.machine", "n"), 1, 3)
        return f"SELECT {self.pick('DISTINCT ', 'id, ')}{', '.join(items)} {source}"

    def lookup(self):
        among = self.pick(
            "machine {}IN (SELECT machine FROM assets WHERE model = 'A')",
            "machine {}IN (SELECT machine FROM assets WHERE model = 'B')",
            "n {}IN (SELECT code FROM codes WHERE weight > 1)",
            "_site {}IN (SELECT plant FROM codes WHERE code = 3)",
            "{}EXISTS (FROM assets a WHERE a.machine = s.machine AND rated > 1)",
        ).format(self.pick("", "", "NOT "))
        select = self.pick("id", "count(*), sum(v)", f"{self.key()}, {self.measure()}")
        return f"SELECT {select} FROM {self.stream()} s WHERE {among} GROUP BY ALL"

    def over(self):
        call = self.pick(
            *("row_number()", "lag(v)", "lead(n, 2, 0)", "sum(n)", "max(time)", "rank()"),
            *("lag(v IGNORE NULLS)", "count(*) FILTER (WHERE ok)", "first_value(note)"),
        )
        frame = self.pick("", "", " ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING")
        keys = self.pick("_site", "_site, machine", f"{self.key()}, _site", "machine")
        return f"{call} OVER (PARTITION BY {keys} ORDER BY {self.pick('id', 'time, id')}{frame})"

    def site_window(self):
        source = f"FROM {self.stream()}{self.where()}"
        select = f"SELECT id, machine, {self.over()} AS x {source}"
        return self.pick(
            *(select, f"{select} QUALIFY x IS NULL", f"{select} ORDER BY id{self.limit()}"),
            f"SELECT id, {self.over()}, v - lag(v) OVER (PARTITION BY _site ORDER BY id) {source}",
            f"SELECT id {source} QUALIFY {self.over()} IS NOT NULL AND {self.plain('')}",
            f"SELECT machine, count(x), max(x) FROM ({select}) GROUP BY machine",
            f"SELECT model, max(x) FROM ({select}) JOIN assets USING (machine) GROUP BY ALL",
            f"WITH a AS (SELECT *, {self.over()} AS x {source}) SELECT id, x, "
            f"count(x) OVER (PARTITION BY _site ORDER BY id) AS y FROM a{self.where()}",
            f"SELECT DISTINCT machine, max(n) OVER w AS n {source} "
            "WINDOW w AS (PARTITION BY _site, machine)",
            f"SELECT id, lag(v) OVER (ORDER BY id) FROM {self.stream()} "
            f"WHERE _site = '{self.pick(*SITES)}'",
        )

    def asof(self):
        """Over `id`, as it has no ties. Only `readings` has one row for an id and a site."""
        equal = self.pick("a._site = b._site", "b._site = a._site AND a.line = b.line", "a.n = b.n")
        on = self.pick(
            f"ON {equal} AND a.id {self.pick('>=', '>', '<', '<=')} b.id",
            self.pick("USING (_site, machine, id)", "USING (_site, id)", "USING (machine, id)"),
        )
        right = self.pick("readings", "readings", f"(FROM readings{self.where()})")
        source = f"FROM {self.stream()} a ASOF {self.pick('', 'LEFT')} JOIN {right} b {on}"
        where = self.where("a.", "b.")
        return self.pick(
            f"SELECT a.id, b.id, a.v - b.v, b.time {source}{where}",
            f"SELECT a.machine, count(b.id), sum(b.v), max(a.time - b.time) > '1 hour' "
            f"{source}{where} GROUP BY 1",
            f"SELECT a.id, b.note {source}{where} ORDER BY a.id, b.note{self.limit()}",
            f"SELECT model, sum(b.v) {source} JOIN assets t ON t.machine = a.machine{where} "
            "GROUP BY model",
        )
