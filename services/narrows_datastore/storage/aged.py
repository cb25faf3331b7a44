"""What a stream remembers of the rows that retention and deletion have taken from it."""

from pydantic import BaseModel

from narrows.model.coverage import Deletion, Ranges

MAX_DELETIONS = 1000
MAX_SPANS = 4


class Aged(BaseModel, frozen=True):
    """Times are microseconds."""

    raw_from: int | None = None
    """Rows before this time have expired or been coarsened, or soon will be."""
    expired: Ranges = Ranges()
    """The times of the rows that are gone."""
    unkept: Ranges = Ranges()
    """Of those, the times of the ones that the parent had no archive of."""
    handed: Ranges = Ranges()
    """The commits that the parent kept whole when they aged. Its copy has become their truth."""
    deletions: tuple[Deletion, ...] = ()
    """Those that the parent may have yet to make in that copy."""
    deleted_at: int = 0
    """The commit of the last deletion."""
    is_deleted: bool = False
    """Nothing is left of the stream but its history, by which replicas are judged."""
    placed: int = 0
    """No later partition takes a commit up to this one."""
