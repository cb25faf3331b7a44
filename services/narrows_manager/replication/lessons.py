"""Fits what has been learned into one resource, which has to fit one record of the bus."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import orjson

from narrows.model.replication import Lesson, Lessons, Strategy

MAX_MARKS = 64
"""Of one stream and strategy. They travel with each query."""
MAX_LESSON_BYTES = 512 * 1024


def to_publish(learned: Sequence[Lessons], in_force: Mapping[str, Strategy]) -> Lessons:
    """`in_force` has the most recently read stream last.

    Where not all fit, lessons in force go first, then thresholds before marks, then those of the
    streams read last. A stream that is left out gets the lesson for others.
    """
    others = {strategy: each for part in learned for strategy, each in part.others.items()}
    recency = {stream: number for number, stream in enumerate(in_force)}

    def urgency(entry: tuple[str, Strategy, Lesson]) -> tuple[bool, bool, int]:
        stream, strategy, lesson = entry
        return in_force.get(stream) == strategy, not lesson.marked, recency.get(stream, -1)

    entries = [
        (stream, strategy, lesson.model_copy(update={"marked": lesson.marked[::-1]}))
        for part in learned
        for stream, lessons in part.streams.items()
        for strategy, lesson in lessons.items()
        if lesson != others.get(strategy)
    ]
    streams, room = defaultdict[str, dict[Strategy, Lesson]](dict), MAX_LESSON_BYTES
    for stream, strategy, lesson in sorted(entries, key=urgency, reverse=True):
        size = len(orjson.dumps({stream: {strategy: lesson.model_dump()}}))
        if size <= room:
            streams[stream][strategy] = lesson
            room -= size
    return Lessons(streams=streams, others=others)
