"""The rows that a request picks without SQL of its own."""

from datetime import datetime

from narrows.model.names import TIME


def where_sql(condition: str | None, since: datetime | None, until: datetime | None) -> str:
    """`condition` has been checked."""
    conditions = [f"({condition})"] if condition else []
    for sign, end in ((">=", since), ("<", until)):
        conditions += [f"{TIME} {sign} TIMESTAMPTZ '{end.isoformat()}'"] if end else []
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
