from contextlib import suppress

import pytest

from narrows.model.errors import SiteUnreachable, Unavailable
from narrows_datastore.replication.stalls import FORGET_AFTER_S, Stalls


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.mark.parametrize(
    ("outcome", "stalled_s"),
    [(None, 0), (SiteUnreachable("Cut."), 10), (Unavailable("Wrong checksum."), 60)],
)
def test_bytes_count_as_progress_unless_they_are_thrown_away(outcome, stalled_s):
    stalls = Stalls(clock := Clock())
    for _ in range(3):
        with suppress(Unavailable), stalls.attempt(("plant", "pumps")) as advanced:
            clock.now += 10
            advanced()
            clock.now += 10
            assert stalls.seconds()["plant"] >= 10
            if outcome:
                raise outcome
    assert stalls.seconds() == {"plant": stalled_s}
    clock.now += FORGET_AFTER_S
    assert stalls.seconds() == {"plant": 0}
