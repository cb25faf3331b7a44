"""Making an operator."""

import pytest

from narrows.model.errors import BadInput
from narrows_analytics.elastic.operators import Loaded


@pytest.fixture
def pause(monkeypatch):
    kind = type(Loaded("pause", {"ms": 0}, 0)._operator)
    return lambda key, value: monkeypatch.setattr(kind, key, value, raising=False)


@pytest.mark.parametrize(
    ("key", "value"), [("input_format", "two words"), ("output_format", ["score", "text"])]
)
def test_one_with_a_wrong_format_cannot_be_made(pause, key, value):
    pause(key, value)
    with pytest.raises(BadInput, match=f"its {key} is wrong"):
        Loaded("pause", {"ms": 0}, 0)


def test_one_may_take_several_formats(pause):
    pause("input_format", ["Score", "x_y"])
    assert Loaded("pause", {"ms": 0}, 0).adds.names == ["paused_at"]
