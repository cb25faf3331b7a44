"""Pointing out rows that a site already has where a file's new rows will go."""

from narrows.formats.rows.cells import Notes, show
from narrows.importer.ledger import Resume
from narrows.importer.site import Site
from narrows.importer.summary import Summary
from narrows.model.batch import rfc3339
from narrows.model.errors import NarrowsError
from narrows.model.names import TIME, fold, sql_name, sql_text
from narrows.model.schema import StreamSchema
from narrows.model.wording import counted


def check_overlap(
    site: Site, summary: Summary, start: Resume, notes: Notes, *, merges: bool
) -> None:
    """Advice only: a site that cannot answer does not stop the import."""
    schema, from_us = site.schema(summary.stream), summary.earliest_us
    if start.stored_rows:
        # The times that the file covered before hold its own rows.
        point = start.slot.checkpoint
        from_us = max(from_us, (point.span_us[1] if point else summary.latest_us) + 1)
    if schema is None or summary.stamped or from_us > summary.latest_us:
        return
    if (same_tags := _same_tags(summary, schema)) is None:
        return
    first, last = rfc3339(from_us), rfc3339(summary.latest_us)
    within = f"{sql_name(TIME)} BETWEEN TIMESTAMPTZ '{first}' AND TIMESTAMPTZ '{last}'"
    try:
        count = site.count_own_rows(schema.name, [within, *same_tags])
    except NarrowsError:
        notes.decide(
            f"The site did not say whether {show(summary.stream)} has rows at these times."
        )
        return
    if not count:
        return
    found = (
        f"{show(summary.stream)} already has {counted(count, 'row')} with the same tags "
        "in the time that the new rows cover."
    )
    apart = "If they are other readings, --tag or --tag-file keeps them apart."
    if merges:
        notes.decide(f"{found} Those at equal times are overwritten. {apart}")
    else:
        notes.warn(
            f"{found} A reading that is in both is stored twice. To merge overlapping files, "
            f"import them into a new stream with --identity series. {apart}"
        )


def _same_tags(summary: Summary, schema: StreamSchema) -> list[str] | None:
    """SQL conditions on the stream's rows, or None if none of them can have the file's tags."""
    conditions = [
        f"{sql_name(tag)} IS NULL" for tag in schema.tags if fold(tag) not in summary.tag_values
    ]
    for tag, seen in summary.tag_values.items():
        optional = seen.rows < summary.rows
        if not (column := schema.column(tag)):
            if not optional:
                return None
        elif seen.values is not None:
            name, listed = sql_name(column.name), ", ".join(map(sql_text, sorted(seen.values)))
            choices = [f"{name} IN ({listed})"] * bool(listed) + [f"{name} IS NULL"] * optional
            conditions.append(f"({' OR '.join(choices)})")
    return conditions
