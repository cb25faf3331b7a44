"""What a request gets of this site's aged rows, beside what the sites above have archived."""

from collections.abc import Sequence
from typing import NamedTuple

from narrows.model.coverage import Coverage, Ranges
from narrows.model.names import fold
from narrows.model.sources import Source
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import FileSource
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.stream import Stream
from narrows_datastore.view import View


class AgedRows(NamedTuple):
    sources: list[FileSource]
    """The handed summaries that count, which no account offers."""
    notes: list[Source]


def aged_rows(
    scan: Fragment, view: View, files: Files, claims: Sequence[Coverage] = ()
) -> AgedRows:
    """This may block."""
    found, key = AgedRows([], []), fold(scan.stream)
    if view.site in scan.skip or not (stream := view.streams.get(key)):
        return found
    aged = stream.aged
    above = _archived(stream, files, claims) if aged.handed else Ranges()
    note = Source(stream=key, source="expired", use="left out", sites=(view.site,))
    if times := scan.reaches(aged.expired if aged.handed - above else aged.unkept):
        found.notes.append(note.model_copy(update={"first": times[0], "last": times[1]}))
    for one in stream.summaries:
        handed = one.summary.handed if one.summary else Ranges()
        if not handed - above or not (times := scan.reaches(one.contents.spans)):
            continue
        if handed & above:  # Its rows cannot be told apart, and some would count twice.
            about = {"source": "coarsened", "resolution_s": one.width_s}
            found.notes.append(
                note.model_copy(update={**about, "first": times[0], "last": times[1]})
            )
        else:
            files.verify(one)
            found.sources.append(FileSource(view.site, one))
    return found


def _archived(stream: Stream, files: Files, claims: Sequence[Coverage]) -> Ranges:
    verdicts = (stream.judge(files, claim, direct=not n) for n, claim in enumerate(claims))
    return Ranges.union(v.vouched(c).whole for c, v in zip(claims, verdicts, strict=True))
