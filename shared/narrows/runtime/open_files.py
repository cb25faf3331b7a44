"""The limit on open files, whose usual 1,024 is too few for a parent of some hundred sites."""

import resource
from contextlib import suppress

_ENOUGH = 65_536


def allow_many_files() -> None:
    """Raise the soft limit as far as the hard one lets any process."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH if hard == resource.RLIM_INFINITY else min(_ENOUGH, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a further limit of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
