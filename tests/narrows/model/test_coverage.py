from hypothesis import given
from hypothesis import strategies as st

from narrows.model.coverage import Coverage, Ranges

ranges = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=6)


def members(pairs):
    return {number for first, last in pairs for number in range(first, last + 1)}


@given(ranges, ranges)
def test_ranges_are_sets(a, b):
    assert members(Ranges(a) - Ranges(b)) == members(a) - members(b)
    assert members(Ranges(a) & Ranges(b)) == members(a) & members(b)
    assert Ranges.union([a, b]) == Ranges((n, n) for n in members(a) | members(b))


@given(st.sets(st.integers(0, 60)), st.integers(1, 5))
def test_coarsening_only_adds(numbers, most):
    coarse = Ranges((n, n) for n in numbers).coarsened(most)
    assert members(coarse) >= numbers
    assert len(coarse) <= most


def test_ranges_from_another_site_are_put_in_order():
    assert Coverage.model_validate_json('{"ranges": [[5, 9], [1, 4]]}').ranges == Ranges([(1, 9)])
