"""Judges a history. It does no I/O, and uses nothing of narrows.

A writer has one write under way at a time. So a right answer shows, for each writer, exactly its
first N writes: at least those acknowledged before the query began, and at most those sent before
it ended.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from narrows_loadgen.faults.history import Answer, Finding, History, Query, Refusal, Write
from narrows_loadgen.faults.layout import STREAMS, TIERS, subtree
from narrows_loadgen.faults.schedule import MAX_EPISODE_FAULTS
from narrows_loadgen.faults.truth import Lines, Truth

_Flaws = Iterator[tuple[str, str]]
_Truths = Mapping[tuple[str, str, str], Truth]

_OUTAGES = (0, 503)
_TOO_SLOW = '"limit":"time"'


def check(history: History) -> list[Finding]:
    """Empty only if the history shows that the promises were kept."""
    writers = defaultdict[tuple[str, str, str], list[Write]](list)
    for write in history.writes:
        writers[write.stream, write.site, write.writer].append(write)
    truths = {writer: Truth(writes) for writer, writes in writers.items()}
    findings = list(history.incidents)
    for answer in history.answers:
        findings += [
            Finding(kind, answer.began_s, f"{detail}, in the answer to {answer.query}")
            for kind, detail in _judge(answer, truths, history)
        ]
    findings += [
        Finding("unclear-error", one.at_s, f"{one.site} gave {one.status}: {one.detail}")
        for one in history.refusals
        if not _is_clear(one, history)
    ]
    findings.sort(key=lambda finding: finding.at_s)
    end_s = max((answer.ended_s for answer in history.answers), default=0)
    return findings + [Finding("unproved", end_s, gap) for gap in _gaps_in_evidence(history)]


def answered_during_faults(history: History) -> int:
    faults = history.injections
    return sum(
        any(one.began_s < answer.ended_s and answer.began_s < one.ended_s for one in faults)
        for answer in history.answers
    )


def _judge(answer: Answer, truths: _Truths, history: History) -> _Flaws:
    query = answer.query
    if answer.missing and not query.allow_partial:
        yield "partial", f"It lacks {sorted(answer.missing)} unasked"
    found = defaultdict[tuple[object, object], Lines](dict)
    for site, writer, key, *values in answer.lines:
        if key in found[site, writer]:
            yield "doubled", f"{key} of {site}/{writer} is there twice"
            return
        found[site, writer][key] = tuple(values)

    for (stream, site, writer), truth in truths.items():
        if stream != query.stream or site not in subtree(query.site):
            continue
        lines, most = found.pop((site, writer), {}), truth.sent_by(answer.ended_s)
        if site not in answer.missing:
            flaws = _of_whole(query, lines, truth, truth.acknowledged_by(answer.began_s), most)
        else:
            flaws = _of_copies(query, lines, truth, most)
            if (until_ms := answer.missing[site]) is not None:
                least = truth.acknowledged_by(_last_asked_s(answer, site, history))
                if lost := _lost(query, lines, truth.lines(query, least, until_ms)):
                    yield "lost", f"{site}/{writer} lacks {lost[:5]}, before its complete_until"
        yield from ((kind, f"{site}/{writer} {detail}") for kind, detail in flaws)
    for stranger in found:
        yield "invented", f"It has rows of {stranger}"


def _of_whole(query: Query, lines: Lines, truth: Truth, least: int, most: int) -> _Flaws:
    if any(lines == truth.lines(query, writes) for writes in range(least, most + 1)):
        return
    oldest = truth.lines(query, least)
    if lost := _lost(query, lines, oldest):
        yield "lost", f"lacks {len(lost)}, such as {lost[:5]}"
    elif flaw := next(_of_copies(query, lines, truth, most), None):
        yield flaw
    else:
        odd = [(key, got, oldest.get(key)) for key, got in lines.items() if got != oldest.get(key)]
        yield "wrong", f"is as after none of its writes {least} to {most}; found, due: {odd[:3]}"


def _of_copies(query: Query, lines: Lines, truth: Truth, most: int) -> _Flaws:
    """Replicas may lack rows and be out of date, but hold only what was sent."""
    newest = truth.lines(query, most)
    if invented := [key for key in lines if key not in newest]:
        yield "invented", f"has {invented[:5]}, which were never sent"
    elif query.shape == "totals":
        if over := [key for key in lines if _is_less(newest[key][0], lines[key][0])]:
            yield "doubled", f"counts more than was sent in {over[:5]}"
    elif wrong := set(lines.items()) - truth.ever(query, most):
        yield "wrong", f"has {sorted(wrong, key=str)[:3]}, whose values were never sent"


def _lost(query: Query, lines: Lines, due: Lines) -> list[object]:
    # The first value is then a count or the latest time, and neither can fall.
    grows = query.shape in ("totals", "latest")
    return [k for k in due if k not in lines or (grows and _is_less(lines[k][0], due[k][0]))]


def _is_less(one: Any, other: Any) -> bool:
    return one is None or other is None or bool(one < other)


def _last_asked_s(answer: Answer, site: str, history: History) -> float:
    """The site has been asked for this stream since then, through every tier above it."""
    asked = answer.query.site, answer.query.stream
    return max(
        (
            earlier.began_s
            for earlier in history.answers
            if earlier.ended_s < answer.began_s
            and (earlier.query.site, earlier.query.stream) == asked
            and site not in earlier.missing
        ),
        default=-math.inf,
    )


def _is_clear(refusal: Refusal, history: History) -> bool:
    if refusal.status in _OUTAGES or _TOO_SLOW in refusal.detail:
        return True
    return any(
        one.sign and one.sign in refusal.detail and one.began_s <= refusal.at_s
        for one in history.injections
    )


def _gaps_in_evidence(history: History) -> Iterator[str]:
    faults = len(history.injections)
    if not faults:
        yield "No fault was injected."
    if unanswered := sum(write.acknowledged_s == math.inf for write in history.writes):
        yield f"{unanswered} writes were never acknowledged."
    whole = [answer for answer in history.answers if not answer.missing]
    counts = Counter(answer.query.site for answer in whole)
    needed = math.ceil(faults / MAX_EPISODE_FAULTS)
    if (during := answered_during_faults(history)) < needed:
        yield f"Only {during} queries were answered during faults, and {needed} are needed."
    written = {(write.site, write.stream) for write in history.writes}
    quiet_s = max((write.acknowledged_s for write in history.writes), default=0)
    last = {answer.query for answer in whole if answer.began_s > quiet_s}
    for site in TIERS:
        if counts[site] < needed:
            yield f"{site} gave only {counts[site]} whole answers, and {needed} are needed."
        for stream in STREAMS:
            if (site, stream) not in written:
                yield f"Nothing was written to {stream} at {site}."
            if Query(site, stream, "rows") not in last:
                yield f"{site} did not give all of {stream} after the last write."
