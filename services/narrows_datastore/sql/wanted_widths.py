"""Which widths of bucket a fragment needs, where a wider one has an edge in time inside it."""

from collections.abc import Sequence

from narrows_datastore.sql.engine import Connection
from narrows_datastore.sql.summary_files import bucket_sql
from narrows_datastore.sql.syntax import Node
from narrows_datastore.sql.time_cuts import same_at

_MOST_STEPS = 3600


def wanted_widths(db: Connection, cuts: Sequence[Node], rows: str, width_s: int) -> set[int]:
    """For the first, middle and last bucket of `rows` that is cut, the widest that would not be.

    An edge within a second, such as one relative to now(), wants none.
    """

    def same(first: str, last: str) -> str:
        return same_at(db, cuts, f"make_timestamptz({first})", f"make_timestamptz({last})")

    # Every width above an hour that divides a day is of whole minutes.
    width, step = width_s * 10**6, 10**6 * (1 if width_s <= _MOST_STEPS else 60)
    found = db.sql(
        f"WITH cut AS (FROM (SELECT DISTINCT {bucket_sql(width_s)} AS start FROM {rows}) "
        f"WHERE NOT {same('start', f'start + {width - 1}')}), "
        "few AS (SELECT unnest(list_distinct(quantile_disc(start, [0, 0.5, 1]))) AS start FROM cut)"
        f", steps AS (SELECT start, start + range AS us FROM few, range(0, {width}, {step})), "
        f"edges AS (SELECT start, us, NOT {same('us - 1', 'us')} AS is_edge, "
        f"{same('us', f'us + {step - 1}')} AS is_whole FROM steps) "
        f"SELECT list_reduce(list(CASE WHEN is_edge THEN us - start ELSE {width} END), "
        "lambda a, b: gcd(a, b)) FROM edges GROUP BY start HAVING bool_and(is_whole)"
    )
    return {us // 10**6 for (us,) in found.fetchall() if us}
