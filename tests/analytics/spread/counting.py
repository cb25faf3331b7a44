"""A pipeline that counts at two plants and in the cloud, and its batch answer."""

import yaml

COUNTS = """
boxes:
  readings: {source: STREAM, at: [a, b], idle: 1s, columns: {pump: varchar, v: bigint}}
  kept: {filter: v >= 20}
  summed: {aggregate: {n: count(*), total: sum(v)}, by: [_site, pump], window: 10s}
  whole: {aggregate: {n: sum(n), top: max(total)}, window: 10s}
outputs:
  each: {from: summed, stream: STREAM_each}
  all: {stream: STREAM_all}
"""
WINDOW = "epoch_us(time) // 10000000"
EACH = f"""
SELECT {WINDOW} AS w, _site, pump, count(*) AS n, sum(v) AS total
FROM readings WHERE v >= 20 GROUP BY ALL
"""


def counts(stream, **changes):
    spec = yaml.safe_load(COUNTS.replace("STREAM", stream))
    for box, members in changes.items():
        spec["boxes"][box] |= members
    return yaml.safe_dump(spec, sort_keys=False)


def agree(cloud, readings, name, each=EACH):
    """The outputs are logs of changes, so a row that came twice would count twice."""
    readings.agree(
        cloud,
        f"SELECT {WINDOW}, _origin, pump, sum(n * _change), sum(total * _change) "
        f"FROM {readings.stream}_each GROUP BY ALL",
        each,
        name,
    )
    readings.agree(
        cloud,
        f"SELECT {WINDOW}, sum(n * _change), sum(top * _change) FROM {readings.stream}_all "
        "GROUP BY ALL",
        f"SELECT w, sum(n), max(total) FROM ({each}) GROUP BY ALL",
        name,
    )
