-- One query a line, each compared with one DuckDB over all rows.

-- Names that could be a column, an alias or something outside.
SELECT time_bucket(INTERVAL 1 HOUR, time) AS time, avg(v) AS v FROM readings GROUP BY 1 ORDER BY time -- ordered
SELECT date_trunc('hour', time) AS time, count(*) FROM readings GROUP BY time
SELECT n % 3 AS n, sum(n) FROM readings GROUP BY n % 3 HAVING n % 3 > 0
SELECT n % 3 AS n, count(*) FROM readings GROUP BY n HAVING n > 1
SELECT machine, max(v) AS v FROM readings GROUP BY 1 HAVING v > 49 ORDER BY v, 1 -- ordered
SELECT -abs(n) AS n, count(*) FROM readings GROUP BY abs(n) ORDER BY abs(n) -- ordered
SELECT 5 - n AS n, count(*) FROM readings GROUP BY n, n + 1 ORDER BY n + 1 -- ordered
SELECT -id AS id FROM events ORDER BY id LIMIT 3 -- ordered
SELECT -id AS id FROM events ORDER BY id + 1 LIMIT 3 -- ordered
SELECT -id AS id FROM events ORDER BY events.id LIMIT 3 -- ordered
SELECT id AS n, n AS id FROM events ORDER BY n DESC LIMIT 3 -- ordered
SELECT v * 2 AS d, d + 1 AS e FROM readings WHERE d > 90
SELECT v * 2 AS v FROM readings WHERE v > 45
SELECT "avg(v)", "count_star()" FROM (SELECT avg(v), count(*) FROM readings GROUP BY machine)
SELECT MACHINE, Sum(V) FROM READINGS GROUP BY Machine
SELECT 1 AS a, 2 AS a, count(*), count(*) FROM events
SELECT v AS k0, n AS s0, count(*) AS k1 FROM events GROUP BY ALL
SELECT (SELECT max(r.n + e.n) FROM readings r) FROM events e
SELECT machine, (SELECT count(*) FROM events e WHERE e.machine = r.machine), count(*) FROM readings r GROUP BY 1
SELECT n, (SELECT sum(r.n)) FROM readings r GROUP BY n
SELECT n + 1, list_transform([1, 2], lambda n: n + 1), count(*) FROM readings GROUP BY n + 1

-- Grouping.
SELECT count(*), sum(v), avg(n), min(time), stddev(v), arg_max(v, id) FROM readings WHERE false
SELECT machine, count(*) FROM readings WHERE v > 1000 GROUP BY 1
SELECT count(*) FROM readings WHERE v > 1000 GROUP BY ROLLUP (machine)
SELECT 'all' AS k, count(*) FROM readings GROUP BY 1
SELECT 'all' AS k, count(*) FROM readings WHERE v > 1000 GROUP BY 1
SELECT 'all' AS k, count(*) FROM readings WHERE v > 1000 GROUP BY ALL
SELECT 1 FROM readings GROUP BY ()
SELECT 1 FROM readings HAVING count(*) > 1
SELECT count(1), sum(1), count(NULL), max('a'), count(DISTINCT 1) FROM readings
SELECT line, n % 2, grouping(line, n % 2), sum(v) FROM readings GROUP BY GROUPING SETS ((line), (n % 2), ())
SELECT line, count(DISTINCT line), count(line) FROM readings GROUP BY ROLLUP (line)
SELECT machine, sum(sum(v)) OVER (ORDER BY machine), rank() OVER (ORDER BY count(*)) FROM readings GROUP BY 1
SELECT machine, count(*) c FROM readings GROUP BY 1 QUALIFY rank() OVER (ORDER BY c DESC) = 1
SELECT n, geomean(n), wavg(n, n) FROM readings WHERE n > 0 GROUP BY n
SELECT first(v ORDER BY id), last(v ORDER BY id), min(id, 3), arg_max(n, id, 2) FROM events
SELECT avg(time), max(time) - min(time) > INTERVAL 1 DAY, avg(time - time) IS NULL FROM events WHERE id = 130
SELECT sum(ok), sum(v::DECIMAL(10, 3)), avg(v::DECIMAL(10, 3)), sum(v::FLOAT), sum(id::HUGEINT << 70) FROM events
SELECT var_samp(v + 1e6), stddev_pop(n), var_pop(v) FILTER (WHERE id = 5), variance(v) FILTER (WHERE id = 5) FROM readings
SELECT machine COLLATE nocase = 'm1', count(*) FROM readings GROUP BY 1
SELECT count(*) FROM (SELECT 1 FROM readings GROUP BY machine COLLATE nocase)
SELECT [n, n], {'a': line}, count(*) FROM readings GROUP BY ALL
SELECT (time - TIMESTAMPTZ '0001-01-01') > INTERVAL 1 DAY FROM (SELECT DISTINCT time FROM events)
SELECT epoch(d) FROM (SELECT time - TIMESTAMPTZ '0001-01-01' AS d FROM events GROUP BY 1)
SELECT line::ENUM('b', 'a') AS e, count(*) FROM readings GROUP BY 1 ORDER BY 1 -- ordered
SELECT min(COLUMNS('^(v|n)$')) FROM (SELECT v, n FROM readings)
SELECT count(DISTINCT (machine, line)), count(DISTINCT n) FILTER (WHERE v > 0), avg(v) FROM readings
SELECT DISTINCT count(*) > 80 FROM readings GROUP BY machine
SELECT DISTINCT * FROM (SELECT machine, line FROM readings)
SELECT DISTINCT ON (machine) machine, id FROM events ORDER BY machine, id DESC LIMIT 3 -- ordered
SELECT DISTINCT machine FROM events ORDER BY ALL LIMIT 3 -- ordered
SELECT DISTINCT 1 FROM events LIMIT 5
SELECT count(*) FROM (SELECT DISTINCT machine FROM events LIMIT 4)

-- LIMIT must not pass what stays behind.
SELECT id FROM events WHERE n IN (SELECT max(n) FROM readings) ORDER BY id LIMIT 3 -- ordered
SELECT id, count(*) OVER () FROM events ORDER BY id LIMIT 3 -- ordered
SELECT id, unnest(range(n - 17)) AS u FROM events ORDER BY id, u LIMIT 5 -- ordered
SELECT count(*) FROM (FROM events LIMIT 10%)
SELECT count(*) FROM (FROM events LIMIT 7 OFFSET 3)
SELECT id FROM events ORDER BY id LIMIT (SELECT 2) -- ordered
SELECT id FROM events ORDER BY id OFFSET 530 -- ordered
SELECT id FROM (SELECT * FROM events ORDER BY id LIMIT 50) WHERE v > 0
SELECT id FROM (SELECT * REPLACE (-id AS id) FROM events ORDER BY id LIMIT 3)
SELECT count(*) FROM (SELECT * FROM events USING SAMPLE 17 ROWS)
SELECT count(*) FROM events TABLESAMPLE (9 ROWS)
SELECT count(*) BETWEEN 1 AND 539 FROM events WHERE random() < 0.5

-- Joins.
SELECT a.id, b.id FROM events a ASOF JOIN (SELECT min(id) id, time FROM readings GROUP BY time) b ON a.time >= b.time WHERE a.v > 40 AND b.id % 2 = 0
SELECT a.id, b.id FROM events a ASOF LEFT JOIN readings b ON a.id >= b.id WHERE b.v > 30 AND a.n < 5
SELECT a.id, b.id FROM events a ASOF JOIN readings b USING (machine, id) WHERE id > 500
SELECT count(*) FROM (SELECT machine, n FROM events) NATURAL JOIN (SELECT machine, n, v FROM readings) WHERE n > 3 AND v > 0
SELECT count(*), count(n) FROM events a FULL JOIN readings b USING (n) WHERE n IS NULL OR n > 18
SELECT count(*) FROM events a LEFT JOIN readings b ON a.n = b.n AND a.v > 40 WHERE b.id IS NULL
SELECT count(*) FROM events a LEFT JOIN readings b ON a.n = b.n AND b.v > 45 LEFT JOIN events c ON c.id = b.id + 60 WHERE coalesce(b.v, 99) > 47 AND a.n > 10
SELECT count(*) FROM events a JOIN readings b USING (n) RIGHT JOIN events c ON c.id = a.id AND b.v > 49 WHERE a.ok IS NULL
SELECT count(*) FROM events a JOIN readings b ON a.n = b.n WHERE a.n = 3
SELECT count(*) FROM events a POSITIONAL JOIN readings b WHERE a.n = 3
SELECT count(*) FROM events a, readings b WHERE a.n = 3 AND b.n = 4
SELECT e.id, l.m FROM events e, LATERAL (SELECT max(v) m FROM readings WHERE n = e.n) l WHERE e.id < 70
SELECT id, x FROM events, unnest([n, id]) u(x) WHERE id < 65
SELECT count(*) FROM (events a JOIN (SELECT 3 AS k) b ON a.n = b.k) AS j WHERE j.v > 0

-- CTEs, stars and whole rows.
WITH events AS (SELECT n + 1 AS n FROM events) SELECT sum(n) FROM events
WITH a AS (FROM events WHERE v > 0), b AS (FROM a WHERE n > 3) SELECT count(*) FROM a JOIN b USING (id)
WITH a AS (SELECT count(*) c FROM readings), readings AS (SELECT 1) SELECT c FROM a
WITH a(x) AS (SELECT n FROM events) SELECT sum(x) FROM a
WITH a AS MATERIALIZED (SELECT machine, count(*) c FROM events GROUP BY 1) SELECT max(c) FROM a UNION ALL SELECT min(c) FROM a
WITH unused AS (FROM readings) SELECT count(*) FROM events
WITH RECURSIVE r AS (SELECT min(n) AS n FROM events UNION ALL SELECT n + 1 FROM r WHERE n < (SELECT max(n) FROM readings)) SELECT sum(n) FROM r
WITH RECURSIVE events AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM events WHERE n < 4) SELECT * FROM events
WITH a AS (SELECT 1 AS n) SELECT (WITH a AS (FROM events) SELECT max(n) FROM a), n FROM a
SELECT * FROM readings
SELECT * EXCLUDE (note, time) FROM events WHERE id < 100
SELECT * REPLACE (v * 2 AS v) RENAME (n AS m) FROM events WHERE id < 100
SELECT e.* FROM events e JOIN readings r ON e.id = r.id + 60
SELECT e FROM events e WHERE id = 61
SELECT #4, #5 FROM events WHERE id < 100
SELECT b, count(*) FROM events t(a, b) WHERE b <> 'm1' GROUP BY 1
SELECT v.abs(), machine.upper() FROM events WHERE id < 100
SELECT s.a FROM (SELECT {'a': n} AS s FROM events) WHERE s.a > 18
SELECT x + 1 FROM (SELECT '5' AS y, 2 AS x, n FROM events) WHERE n = 1
PIVOT (SELECT line, machine, v FROM readings) ON line IN ('a', 'b') USING sum(v)
PIVOT readings ON line IN ('a', 'b') USING count(*) GROUP BY _site
UNPIVOT (SELECT id, v, w FROM events WHERE id < 70) ON v, w
SELECT count(*) FROM generate_series(1, (SELECT max(n) FROM events))
VALUES (1, 'a'), (2, 'b')

-- Bounds must be wide enough.
SELECT count(*) FROM readings WHERE n = '3'
SELECT count(*) FROM readings WHERE v >= 49.875::FLOAT
SELECT count(*) FROM readings WHERE time >= DATE '2025-03-30'
SELECT count(*) FROM readings WHERE time < 'infinity' AND v < 'inf'::DOUBLE AND v < 'nan'::DOUBLE
SELECT count(*) FROM readings WHERE time > NULL
SELECT count(*) FROM readings WHERE time NOT BETWEEN '2025-01-01' AND '2026-01-01'
SELECT count(*) FROM readings WHERE time > ago(INTERVAL 1 HOUR) AND time::DATE >= current_date
SELECT epoch(max(age(time))), count(*) FROM readings WHERE age(time) > INTERVAL 1 DAY
SELECT now() = current_timestamp, today() = current_date, count(*) FROM readings
SELECT log2(n), 1 / 0, 1e0, 'a''b', time_bucket(INTERVAL 1 DAY, time, 'Asia/Kolkata') FROM events WHERE n > 18

-- What only looks like a grouping key.
SELECT n+10 AS n, count(*) FROM events GROUP BY 1 HAVING n+10 > 25
SELECT n+10 AS n, count(*) FROM events GROUP BY ALL HAVING n+10 > 25
SELECT n+10 AS n, count(*) FROM events GROUP BY n+10 HAVING n+10 > 25
SELECT n+10 AS n, count(*) FROM events GROUP BY 1 HAVING n > 15
SELECT n+10 AS n, count(*) FROM events GROUP BY n HAVING n > 15
SELECT n+10 AS n, count(*) FROM events GROUP BY 1 QUALIFY rank() OVER (ORDER BY n+10) > 1 AND n+10 > 25
SELECT -n AS n, count(*) FROM events GROUP BY 1 ORDER BY -n -- ordered
SELECT -n AS n, count(*) FROM events GROUP BY 1 ORDER BY (-n) + 1 -- ordered
SELECT DISTINCT -n AS n FROM events ORDER BY -n LIMIT 3 -- ordered
SELECT 'x' AS k FROM events WHERE n=1 GROUP BY ALL
SELECT 'x' AS k, count(*) FROM events WHERE n=1 GROUP BY ALL
SELECT a+1, b+1, count(*) FROM (SELECT n a, n b FROM events WHERE n=1) GROUP BY ROLLUP(a+1,b+1)

-- An expression must not meet rows that the query keeps from it.
SELECT count(*) FROM (SELECT note FROM events WHERE note IN ('9', '10')) o JOIN readings s ON o.note = s.note WHERE o.note::INT > 9
WITH c AS (SELECT note::INT x, note FROM events) SELECT sum(x) FROM c WHERE note = ANY(['9','10'])
SELECT date_trunc('hour',time) AS h, avg(v) FROM events WHERE h > '2025-03-30' GROUP BY 1
SELECT -n AS n, v * 2 AS d FROM events WHERE n > 15 AND d > 0
SELECT note, sum(note::INT) FROM events GROUP BY note HAVING note IN ('9','10')
SELECT note AS k, sum(note::INT) FROM events GROUP BY ALL HAVING k IN ('9','10') AND count(*) > 1
SELECT line, count(*) FROM events GROUP BY ROLLUP (line) HAVING line IS NULL

-- Names and values survive the trip.
SELECT t FROM (SELECT now() > time, id FROM events WHERE id=61) t
SELECT * FROM (SELECT COLUMNS('time') < now() FROM events WHERE id=61)
SELECT (id::HUGEINT * 2000000000000000000000000000000000000 + 1) x FROM events WHERE id=61 GROUP BY 1
SELECT max(id::HUGEINT * 2000000000000000000000000000000000000 + 1) FROM events WHERE id=61
SELECT arg_max(id, id::HUGEINT * 2000000000000000000000000000000000000 + 1) FROM events WHERE id IN (60, 61)
SELECT arg_max(id, '101'::BIT), arg_min(id, id::UHUGEINT) FROM events WHERE id=61

-- Grafana's buckets, and what only looks like them.
SELECT floor(extract(epoch from time)/420)*420 AS time, avg(v) FROM readings GROUP BY 1 ORDER BY 1 -- ordered
SELECT * FROM (SELECT floor(extract(epoch from e.time)/604800)*604800, count(*) FROM events e GROUP BY floor(extract(epoch from e.time)/604800)*604800)
SELECT floor(extract(epoch from time)/7)*7, id FROM (SELECT time - INTERVAL 70 YEAR AS time, id FROM events)
SELECT floor(extract(epoch from time)/7)*7, id FROM (SELECT to_seconds(id) AS time, id FROM events)
SELECT floor(extract(epoch from time)/7)*7, id FROM (SELECT time::DATE AS time, id FROM events)
SELECT floor(extract(epoch from time)/7)*7, id FROM (SELECT time::TIMESTAMP::TIME AS time, id FROM events)
SELECT floor(extract(epoch from time)/60)*30, floor(extract(epoch from time)/0.5)*0.5, floor(extract(second from time)/7)*7 FROM events
SELECT floor(extract(epoch from time)/2.592e+06)*2.592e+06, floor(extract(epoch from time)/60.0)*60, count(*) FROM events GROUP BY ALL

-- Lists that are written out.
SELECT id, n = ANY([1, NULL, 2.5]), n <> ALL([1, NULL]), n = ANY([]), NOT n = ANY([]::INT[]), n > ANY([3]) FROM events
SELECT * FROM (SELECT note = ANY([9, 10.5]::TEXT[]), n = ANY([n, id]), v = ANY(['nan'::DOUBLE, 0.1]) FROM events)
SELECT count(*) FROM events WHERE time::DATE = ANY(ARRAY[DATE '2025-03-30']) AND (n = ANY([1])) = ANY([true, false])
SELECT count(*) FROM events WHERE n IN (SELECT unnest([1, 2]) LIMIT 1) OR n IN (SELECT unnest([[3]], recursive := true))
