"""Comparing what a page shows with what a site has answered."""

import json


def documents(output):
    """The JSON values in the output of several calls of curl."""
    found, rest = [], output.strip()
    while rest:
        value, end = json.JSONDecoder().raw_decode(rest)
        found.append(value)
        rest = rest[end:].lstrip()
    return found


def lines_of(output):
    """With the padding of a table's columns taken out."""
    return [" ".join(line.split()) for line in output.splitlines()]


def assert_like(real, shown, varying=()):
    """Equal, except that under the keys in `varying` only names and kinds of value must agree."""
    assert _blurred(real, varying) == _blurred(shown, varying)


def _blurred(value, varying, blur=False):
    if isinstance(value, dict):
        return {key: _blurred(one, varying, blur or key in varying) for key, one in value.items()}
    if isinstance(value, list):
        return [_blurred(one, varying, blur) for one in value]
    if blur:
        return float if type(value) is int else type(value)
    return value
