"""The functions that narrows adds to DuckDB. See docs/sensors.md."""

LOCAL_BUCKET = "_local_bucket"
RFC_3339 = "__narrows_rfc3339"

_UNITS = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1}
_UNITS |= {"minute": 60, "hour": 3600, "day": 86_400}
_UNIT_SECONDS = (
    "CASE rtrim(lower(unit), 's') "
    + " ".join(f"WHEN '{unit}' THEN {seconds}" for unit, seconds in _UNITS.items())
    + f" ELSE error('The unit of an integral is one of {', '.join(_UNITS)}.') END"
)

MACROS = (
    # ISO 8601 has 1 BC as the year 0000, and 2 BC as -0001.
    rf"""{RFC_3339}(t, utc) AS CASE
        WHEN NOT isfinite(t) THEN CAST(t AS VARCHAR)
        WHEN year(utc) < 1 THEN printf(if(year(utc) < 0, '%05d', '%04d'), year(utc))
            || regexp_replace(CAST(utc AS VARCHAR), '^\d+(.*) \(BC\) ', '\1T') || 'Z'
        ELSE replace(CAST(utc AS VARCHAR), ' ', 'T') || 'Z' END""",
    # For months, DuckDB heeds only the origin's month.
    """_wall_floor(width, wall, origin) AS
        time_bucket(width, wall - (origin - date_trunc('month', origin)),
            date_trunc('month', origin)) + (origin - date_trunc('month', origin))""",
    # Near a clock change, the edge before a row's local time can come after the row.
    f"""{LOCAL_BUCKET}(width, t, zone, origin) AS coalesce(
        nullif(least(timezone(zone, _wall_floor(width, timezone(zone, t), origin)),
            make_timestamptz(epoch_us(t) + 1)), make_timestamptz(epoch_us(t) + 1)),
        timezone(zone, _wall_floor(width,
            _wall_floor(width, timezone(zone, t), origin) - to_microseconds(1), origin)))""",
    "average(w) AS w.integral / nullif(w.seconds, 0)",
    f"integral(w) AS w.integral, (w, unit) AS w.integral / {_UNIT_SECONDS}",
    "delta(c) AS c.delta",
    "rate(c) AS c.delta / nullif(c.seconds, 0)",
    "num_resets(c) AS c.resets",
    # These only let DuckDB check a query and type its result: `rules.intervals` replaces them.
    """time_weight(method, t, value, max_gap := NULL) AS struct_pack(
        integral := max(CAST(value AS DOUBLE)), seconds := CAST(count(t) AS DOUBLE))""",
    """counter_agg(t, value, max_gap := NULL) AS struct_pack(
        delta := max(CAST(value AS DOUBLE)), resets := count(t), seconds := CAST(0 AS DOUBLE))""",
    "state_agg(t, value, max_gap := NULL) AS arg_max(value, t)",
    "duration_in(states, state) AS to_microseconds(CAST(states IS NULL AS BIGINT))",
)
