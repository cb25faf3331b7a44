"""Seeded rows and queries. Each query has one right answer, up to order and float rounding."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tests.support.oracle import TYPES

START = datetime(2025, 3, 29, 22, tzinfo=UTC)
MACHINES = ["m1", "m2", "m3", "M1", "pump 'a'", "炉"]
SITES = ["plant-a", "plant-b", "cloud", "plant-empty"]


class Rows:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self._ids = itertools.count()
        self._minute = 0
        self._written = {}

    def batch(self, site, stream, size):
        """New rows, late rows, rows with a wrong clock, overwrites and exact retries."""
        pick, earlier = self.random, self._written.setdefault((site, stream), [])
        self._minute += 20
        rows = []
        for _ in range(size):
            row, kind = self._row(site), pick.random()
            if kind < 0.06 and earlier:
                old = pick.choice(earlier)
                row |= {name: old[name] for name in ("time", "machine", "line")}
            elif kind < 0.09 and earlier and stream == "readings":
                row = pick.choice(earlier)
            elif kind < 0.15:
                row["time"] -= timedelta(minutes=pick.randrange(self._minute))
            elif kind < 0.16:
                row["time"] = row["time"].replace(year=pick.choice([1970, 2099]))
            rows.append(row)
        earlier += rows
        return rows

    def _row(self, site):
        pick = self.random

        def maybe(value):
            return None if pick.random() < 0.15 else value

        row = {
            "time": START + timedelta(minutes=self._minute, seconds=pick.randrange(1200)),
            "machine": pick.choice(MACHINES),
            "line": maybe(pick.choice(["a", "b"])),
            "id": next(self._ids),
            # Eighths add up exactly, so HAVING and ORDER BY do not hang on rounding.
            "v": maybe(pick.randrange(-400, 400) / 8),
            "n": maybe(pick.randrange(-5, 20)),
            # One site has integers here, and the others floats.
            "w": maybe(pick.randrange(10) if site == "plant-b" else pick.randrange(80) / 8),
        }
        if site != "plant-b":
            row |= {
                "ok": maybe(pick.random() < 0.7),
                "note": maybe(pick.choice(["", "x", "9", "10"])),
            }
        return row


def as_table(site, rows):
    types = TYPES | ({"w": pa.int64()} if site == "plant-b" else {})
    return pa.Table.from_pylist(rows, pa.schema({name: types[name] for name in rows[0]}))


class Queries:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def next(self):
        shapes = [self.aggregate] * 5 + [self.rows, self.top, self.top, self.distinct]
        return self.pick(*shapes, self.join, self.join, self.window, self.nested, self.nested)()

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, make, least, most):
        return list(dict.fromkeys(make() for _ in range(self.random.randint(least, most))))

    def moment(self):
        moment = START + timedelta(minutes=self.random.randrange(0, 400, 10))
        return self.pick("'{}'", "TIMESTAMPTZ '{}'").format(moment.isoformat())

    def number(self, t=""):
        return self.pick(
            *[f"{t}v", f"{t}n", f"{t}w"] * 2, f"{t}v * 2 + {t}n", f"abs({t}v)", f"coalesce({t}w, 0)"
        )

    def condition(self, t=""):
        compare, limit = self.pick("<", "<=", ">", ">=", "=", "<>"), self.random.randrange(-4, 12)
        return self.pick(
            lambda: f"{self.number(t)} {compare} {limit}",
            lambda: f"{limit}.5 {compare} {self.number(t)}",
            lambda: f"{t}time {compare} {self.moment()}",
            lambda: f"{t}time BETWEEN {self.moment()} AND {self.moment()}",
            lambda: f"{t}time > now() - INTERVAL 1 HOUR",
            lambda: f"{t}_site {compare} '{self.pick(*SITES)}'",
            lambda: f"{t}_site IN ('{self.pick(*SITES)}', '{self.pick(*SITES)}')",
            lambda: f"{t}machine {compare} '{self.pick('m1', 'm2', 'M1', '炉')}'",
            lambda: f"{t}machine LIKE 'm%'",
            lambda: f"{t}n IN (1, 2, {limit}, NULL)",
            lambda: f"{t}note {compare} '9'",
            lambda: f"{t}{self.pick('line', 'v', 'ok', 'note')} IS {self.pick('', 'NOT ')}NULL",
            lambda: f"{t}ok",
            lambda: f"NOT ({self.condition(t)})",
            lambda: f"({self.condition(t)} OR {self.condition(t)})",
            lambda: f"{t}n IN (SELECT n FROM events WHERE id % 7 = {limit})",
        )()

    def where(self, *tables):
        parts = self.some(lambda: self.condition(self.pick(*tables or [""])), 0, 2)
        return " WHERE " + " AND ".join(parts) if parts else ""

    def key(self):
        return self.pick(
            *("machine", "line", "_site", "ok", "n", "w", "note", "n % 3", "upper(machine)"),
            "time_bucket(INTERVAL 30 MINUTE, time)",
            "time_bucket(INTERVAL 1 DAY, time, 'Europe/Berlin')",
            "date_trunc('hour', time)",
            "floor(extract(epoch FROM time) / 3600) * 3600",
            "CASE WHEN v > 0 THEN 'high' ELSE line END",
        )

    def measure(self):
        simple = (
            "sum",
            "min",
            "max",
            "avg",
            "count",
            "var_pop",
            "variance",
            "stddev",
            "stddev_pop",
        )
        call = self.pick(
            "count(*)",
            *(f"{self.pick(*simple)}({self.number()})" for _ in range(6)),
            f"{self.pick('arg_min', 'arg_max')}({self.pick('v', 'note', 'time', 'ok')}, id)",
            f"{self.pick('min', 'max')}({self.pick('time', 'machine', 'note', 'ok')})",
            f"count(DISTINCT {self.pick('machine', 'n', 'n % 2')})",
            self.pick("median(v)", "bool_and(ok)", "count_if(v > 0)", "sum(DISTINCT n)"),
        )
        return f"{call} FILTER (WHERE {self.condition()})" if self.random.random() < 0.2 else call

    def source(self):
        stream = self.pick("readings", "events")
        return self.pick(
            *[stream] * 4,
            f"{stream} AS t",
            f"(SELECT * FROM {stream}{self.where()})",
            f"(SELECT * EXCLUDE (v), v * 4 AS v FROM {stream}{self.where()}) AS t",
            f"(FROM readings{self.where()} UNION ALL BY NAME FROM events)",
        )

    def aggregate(self):
        keys, measures = self.some(self.key, 0, 2), self.some(self.measure, 1, 3)
        items = [f"{key} AS g{number}" for number, key in enumerate(keys)]
        by = self.pick(
            "ALL",
            ", ".join(keys),
            ", ".join(f"g{number}" for number in range(len(keys))),
            ", ".join(str(number + 1) for number in range(len(keys))),
            f"{self.pick('ROLLUP', 'CUBE')} ({', '.join(keys)})",
        )
        having = self.pick("", "", " HAVING count(*) > 3", " HAVING sum(v) > 0 OR min(n) < 0")
        group = f" GROUP BY {by}" if keys else ""
        select = f"SELECT {', '.join(items + measures)} FROM {self.source()}"
        return f"{select}{self.where()}{group}{having}"

    def items(self):
        return self.some(lambda: self.pick(self.key(), self.number(), "time", "id"), 1, 4)

    def rows(self):
        return f"SELECT {', '.join(self.items())} FROM {self.source()}{self.where()}"

    def direction(self):
        return self.pick("", " DESC") + self.pick("", "", " NULLS FIRST", " NULLS LAST")

    def limit(self):
        return f" LIMIT {self.pick(0, 1, 5, 40)}{self.pick('', '', ' OFFSET 3')} -- ordered"

    def top(self):
        items = self.items()
        first = self.pick("1", "o", self.number(), "time", self.key())
        select = f"SELECT {', '.join(items)}, {self.number()} AS o FROM {self.source()}"
        order = f"{first}{self.direction()}, {', '.join(items)}, o"
        return f"{select}{self.where()} ORDER BY {order}{self.limit()}"

    def distinct(self):
        keys = self.some(self.key, 1, 2)
        select = f"SELECT DISTINCT {', '.join(keys)} FROM {self.source()}{self.where()}"
        order = ", ".join(f"{number + 1}{self.direction()}" for number in range(len(keys)))
        return self.pick(select, f"{select} ORDER BY {order}{self.limit()}")

    def join(self):
        kind = self.pick("", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
        on = self.pick(
            "USING (machine, n)",
            "ON a.n = b.n AND a._site = b._site",
            "ON a.time = b.time",
            f"ON a.machine = b.machine AND a.n = b.n AND {self.plain(self.pick('a.', 'b.'))}",
        )
        sides = ["a."] if kind in ("SEMI", "ANTI") else ["a.", "b."]
        where = self.where(*sides)
        if on.startswith("USING") and self.random.random() < 0.7:
            shared = self.pick("n > 5", "n IS NULL", "machine < 'm2'")
            where += f" {'AND' if where else 'WHERE'} {shared}"
        measures = ", ".join(f"sum({side}v), count({side}id)" for side in sides)
        tables = f"readings a {kind} JOIN {self.pick('events', 'readings')} b {on}"
        return f"SELECT a.line, count(*), {measures} FROM {tables}{where} GROUP BY 1"

    def plain(self, t):
        """A condition without a subquery, which an outer join's ON cannot have."""
        return next(c for c in iter(lambda: self.condition(t), None) if "SELECT" not in c)

    def window(self):
        call = self.pick("row_number()", "lag(v)", "sum(n)", "max(time)")
        over = f"{call} OVER (PARTITION BY {self.key()} ORDER BY id)"
        select = f"SELECT id, {over} AS x FROM {self.pick('readings', 'events')}{self.where()}"
        return self.pick(
            select, f"{select} QUALIFY x IS NULL", f"{select} ORDER BY id{self.limit()}"
        )

    def nested(self):
        return self.pick(
            f"WITH x AS (SELECT machine, avg(v) m FROM readings{self.where()} GROUP BY 1) "
            f"SELECT id, v - m FROM events JOIN x USING (machine){self.where()}",
            f"WITH events AS (SELECT * FROM readings{self.where()}) "
            f"SELECT {self.measure()} FROM events{self.where()}",
            f"SELECT id FROM events e WHERE v > (SELECT avg(v) FROM readings r "
            f"WHERE r.machine = e.machine AND {self.condition('r.')})",
            f"SELECT count(*) FROM events e WHERE EXISTS (FROM readings WHERE n = e.n AND "
            f"{self.condition()} AND {self.condition('e.')})",
            f"SELECT machine FROM readings{self.where()} "
            f"EXCEPT SELECT machine FROM events{self.where()}",
            f"SELECT max(c), count(*) FROM (SELECT count(*) c FROM events GROUP BY {self.key()})",
            f"SELECT line, sum(v) FROM readings GROUP BY 1 HAVING count(*) > "
            f"(SELECT count(*) / 4 FROM events{self.where()})",
        )
