"""The list in blocks, against a plain one."""

import random

import pytest

from narrows.model.coverage import Ranges
from narrows_datastore.storage import partition_list
from narrows_datastore.storage.partition import Contents, Partition
from narrows_datastore.storage.partition_list import PartitionList


def some_ranges(rng, most):
    firsts = [rng.randrange(200) for _ in range(rng.randint(0, most))]
    return Ranges((first, first + rng.randrange(8)) for first in firsts)


def some_partition(rng, number):
    contents = Contents.model_construct(size=rng.randrange(100), spans=tuple(some_ranges(rng, 3)))
    ranges = some_ranges(rng, 2) or Ranges([(number, number)])
    return Partition.model_construct(file=str(number), ranges=ranges, contents=contents)


def numbers(ranges):
    return {number for first, last in ranges for number in range(first, last + 1)}


def is_large(one):
    return one.contents.size > 20


@pytest.mark.parametrize("seed", range(20))
def test_it_gives_what_a_plain_list_would_after_any_changes(monkeypatch, seed):
    monkeypatch.setattr(partition_list, "BLOCK_FILES", 4)
    rng, plain, listed = random.Random(seed), [], PartitionList()
    for step in range(40):
        old = rng.sample(plain, min(len(plain), rng.choice([0, 0, 1, 2, 9])))
        new = [some_partition(rng, 10 * step + n) for n in range(rng.choice([0, 1, 1, 3, 10]))]
        before, listed = listed, listed.swapped(old, new)
        assert set(listed) == {*plain, *new} - set(old)
        plain = list(listed)
        assert [one.ranges for one in plain] == sorted(one.ranges for one in plain)
        assert all(0 < len(block.files) <= 4 for block in listed.blocks)
        assert (set(listed.beside(before)), set(before.beside(listed))) == (set(new), set(old))

        times = {time for one in plain for time in numbers(one.contents.spans)}
        assert listed.extent == ((min(times), max(times)) if times else None)
        assert listed.size == sum(one.contents.size for one in plain)
        assert numbers(listed.ranges) == {n for one in plain for n in numbers(one.ranges)}
        assert list(listed.only(is_large)) == list(filter(is_large, plain))
        names = {str(rng.randrange(400)) for _ in range(40)}
        assert listed.named(names) == [one for one in plain if one.file in names]
        commits = some_ranges(rng, 3)
        sharing = [one for one in plain if numbers(one.ranges) & numbers(commits)]
        assert list(listed.with_commits(commits)) == sharing
        last = (first := rng.randrange(200)) + rng.randrange(20)
        spanned = [(one, numbers(one.contents.spans)) for one in plain]
        near = [one for one, own in spanned if own and min(own) <= last and first <= max(own)]
        assert list(listed.during(first, last)) == near
        untimed = [one for one, own in spanned if not own or first in own]
        found = listed.select(lambda _, s, at=first: not s or any(a <= at <= b for a, b in s))
        assert list(found) == untimed
