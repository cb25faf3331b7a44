"""The Python client, at the site that the importer's tests share."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pytest

from narrows.client import BadInput


def test_refused_lines_are_plain_bad_input(import_site):
    for lines in ("x y", "x v=\ud800"):
        with pytest.raises(BadInput) as caught:
            import_site.client.write_lines(lines)
        assert type(caught.value) is BadInput


def test_a_write_returns_its_answer_under_any_printable_key(stream):
    first, again, other = (
        stream.site.client.write(stream.name, [{"v": 1}], idempotency_key=key) for key in "üü水"
    )
    assert (first["rows"], first["duplicate"]) == (1, False)
    assert again == first | {"duplicate": True}
    assert other["position"] != first["position"]
    assert stream.values() == [1, 1]


def test_decimals_numpy_and_naive_datetimes_are_values(stream):
    row = {"time": datetime(2024, 1, 1, 12), "v": Decimal("1.25"), "n": np.int64(3)}
    stream.site.client.write(stream.name, [row])
    stream.site.client.write(stream.name, [{"time": 20240313}], precision="s")
    assert stream.select("epoch(time), v, n") == [[20240313, None, None], [1704110400, 1.25, 3]]


@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"v": object()}, None),
        ({1: 1}, None),
        ({"v": 2**70}, None),
        ({"v": 1}, "a\nb"),
        ({"v": 1}, " a"),
    ],
)
def test_what_cannot_be_sent_is_bad_input(stream, row, key):
    with pytest.raises(BadInput):
        stream.site.client.write(stream.name, [row], idempotency_key=key)
    assert not stream.exists()
