"""Reading an error out of an HTTP answer."""

import orjson

from narrows.model.errors import NarrowsError, from_problem

PROBLEM_JSON = "application/problem+json"


def read_problem(status: int, body: bytes) -> NarrowsError:
    """The error in a failed answer, which a proxy may have written instead of narrows."""
    try:
        problem = orjson.loads(body)
    except orjson.JSONDecodeError:
        problem = None
    return from_problem(status, problem if isinstance(problem, dict) else {})
