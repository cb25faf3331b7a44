"""The fewest aggregators that meet what is wanted of one stream at one site.

A site keeps all of a stream's summaries in the same buckets, whose width is the greatest common
divisor of its aggregators' resolutions. All specs here are `completed`, and of one stream.

>>> def quantiles(k, resolution):
...     sketch = {"form": "quantiles", "columns": "v", "settings": {"k": k}}
...     return Installed(stream="s", resolution=resolution, **sketch)
>>> wanted = [quantiles(100, "15m"), quantiles(400, "1h"), Installed(stream="s", resolution="10m")]
>>> [(each.settings, each.resolution) for each in fewest(wanted)]
[({'k': 400}, 300)]
"""

import math
from collections.abc import Sequence

from narrows.algorithms.summaries.aggregator import covers
from narrows.model.summaries import ROLLUP, Installed


def bucket_s(aggregators: Sequence[Installed]) -> int:
    """0 for none."""
    return math.gcd(*(each.resolution for each in aggregators))


def meet(aggregators: Sequence[Installed], wanted: Installed) -> bool:
    if not aggregators or wanted.resolution % bucket_s(aggregators):
        return False
    return wanted.form == ROLLUP or any(_serves(each, wanted) for each in aggregators)


def fewest(wanted: Sequence[Installed], present: Sequence[Installed] = ()) -> list[Installed]:
    """What to install beside `present`. None is finer than something that is wanted.

    A sketch coarsens along one path, so two that neither covers have no common finer one. That
    makes those which no other covers the least number.
    """
    unmet = [each for each in wanted if not meet(present, each)]
    sketches: list[Installed] = []
    for each in unmet:
        if each.form != ROLLUP and not any(_serves(one, each) for one in (*present, *sketches)):
            sketches = [one for one in sketches if not _serves(each, one)] + [each]
    if unmet and not sketches:
        return [Installed(stream=unmet[0].stream, resolution=bucket_s(unmet))]
    return [each.model_copy(update={"resolution": bucket_s(unmet)}) for each in sketches]


def _serves(fine: Installed, coarse: Installed) -> bool:
    alike = fine.form == coarse.form and fine.columns == coarse.columns
    return alike and covers(fine.form, fine.settings, coarse.settings)
