"""Gives a parent less than it has asked for: by a privacy rule, or to spare a congested link."""

from narrows.algorithms.summaries.aggregator import create
from narrows.backends.sql.confined import Connection
from narrows.model.names import fold
from narrows.model.sources import Source
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import Restrict
from narrows_datastore.sql.sharing import shared
from narrows_datastore.sql.sketches import coarsest
from narrows_datastore.sql.summary_results import sketch_note


def restrict(db: Connection, job: Restrict) -> tuple[list[Fragment], list[Source]]:
    fragments, notes = [], []
    for fragment in job.fragments:
        for key in sorted({fold(one.stream) for one in (fragment, *fragment.scans)}):
            if key in job.sharing:
                fragment, more = shared(db, fragment, job.sharing[key])
                notes += more
        if job.coarse and fragment.max_error and fragment.sketches:
            fragment = _coarsened(fragment)
            notes += sketch_notes(fragment)
        fragments.append(fragment)
    return fragments, notes


def sketch_notes(fragment: Fragment) -> list[Source]:
    errors = ((one.form, create(one.form, **one.settings).error) for one in fragment.sketches)
    return [sketch_note(fragment, form, error) for form, error in errors]


def _coarsened(fragment: Fragment) -> Fragment:
    states = (
        one.model_copy(update={"settings": coarsest(one.form, one.settings, fragment.max_error)})
        if one.form
        else one
        for one in fragment.states
    )
    return fragment.model_copy(update={"states": tuple(states)})
