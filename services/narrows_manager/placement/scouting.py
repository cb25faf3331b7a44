"""Finds the sites that a pipeline concerns, and what each of them has."""

import asyncio
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from pydantic import BaseModel

from narrows.algorithms.placement.instances import box_of
from narrows.algorithms.placement.problem import path_up
from narrows.model.errors import BadInput, Forbidden, NarrowsError, SiteUnreachable, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.schema import NUMBERS, Column, StreamSchema
from narrows.model.sites import Labels
from narrows.model.spread import Findings, Measures, Survey, share_name
from narrows_manager.placement.agent import Agent
from narrows_manager.placement.deployment import without_secrets
from narrows_manager.placement.messages import AskLabels, AskSurvey, Labelled


class Knowledge(BaseModel, frozen=True):
    """By site. What was last heard stands in for a site that is away."""

    labels: dict[str, Labels] = {}
    surveys: dict[str, Survey] = {}
    heard: frozenset[str] = frozenset()
    """The sites that answered the last time."""
    measures: Measures = Measures()
    """The latest of each, since a site measures afresh when its part changes."""


class Scouted(Knowledge, frozen=True):
    parents: dict[str, str]
    """Of the sites concerned."""
    sources: dict[str, tuple[str, ...]]
    """The sites of each source with `at`."""
    at: datetime
    left_out: dict[str, str]


async def scout(
    agent: Agent,
    name: str,
    pipeline: Pipeline,
    sites: Collection[Site],
    known: Knowledge,
    left_out: Mapping[str, str] | None,
) -> Scouted:
    """Raises BadInput if a site on the way of its rows cannot take part.

    In a review, which has `left_out`, a site that is gone or takes its permit away is left out.
    """
    top, at, parents = agent.site, datetime.now(UTC), {one.name: one.parent for one in sites}
    parents = {
        s: up for s, up in parents.items() if not {*path_up(parents, s)} & {*(left_out or ())}
    }
    away, refusing = {one.name for one in sites if not one.connected}, dict[str, str]()
    if left_out is None:
        _check_names(pipeline, [top, *parents])
    labels = known.labels
    if any(box.at and box.at.labels for box in pipeline.boxes.values()):
        labels = labels | await _labels(agent, parents, away)
    sources = _sources(pipeline, top, parents, labels)
    on_the_way = {top, *(s for some in sources.values() for n in some for s in path_up(parents, n))}
    askers = [box for box in pipeline.boxes.values() if box.inputs and (box.at or box.pool)]
    beside = {
        site
        for site, parent in parents.items()
        if parent in on_the_way
        and any(not box.at or box.at.selects(site, labels.get(site, {})) for box in askers)
    }
    told = without_secrets(pipeline)

    async def survey(site: str) -> Survey | None:
        try:
            ask = AskSurvey(name=share_name(name, top, site), pipeline=told)
            return known.surveys.get(site) if site in away else await agent.ask(site, ask, Survey)
        except NarrowsError as error:
            if isinstance(error, SiteUnreachable if left_out is None else Unavailable):
                away.add(site)
                return known.surveys.get(site)
            if site in on_the_way and left_out is not None and isinstance(error, Forbidden):
                refusing[site] = error.detail
            elif site in on_the_way:
                raise at_site(site, error) from None
            return Survey(unable=dict.fromkeys(pipeline.boxes, error.detail.rstrip(".")))

    concerned = sorted(on_the_way | beside)
    found = zip(concerned, await asyncio.gather(*map(survey, concerned)), strict=True)
    if refusing:
        return await scout(agent, name, pipeline, sites, known, {**(left_out or {}), **refusing})
    surveys, measures = {site: one for site, one in found if one}, Measures()
    for some in (known.measures, *(one.measures for s, one in surveys.items() if s not in away)):
        measures.rates |= _of(pipeline, some.rates)
        measures.selectivities |= _of(pipeline, some.selectivities)
    return Scouted(
        labels=labels,
        surveys=surveys,
        measures=measures,
        parents={site: parents[site] for site in concerned if site != top},
        sources=sources,
        at=at,
        heard=frozenset(surveys.keys() - away),
        left_out=dict(left_out or {}),
    )


def _of(pipeline: Pipeline, measured: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in measured.items() if box_of(name) in pipeline.boxes}


def at_site(site: str, error: NarrowsError) -> BadInput:
    place = {"place": error.facts["place"]} if "place" in error.facts else {}
    return BadInput(f"At {site}: {error.detail}", site=site, **place)


def findings_of(pipeline: Pipeline, scouted: Scouted, top: str) -> Findings:
    found = Findings()
    for survey in scouted.surveys.values():
        found.tables = survey.tables | found.tables
        found.interfaces = survey.interfaces | found.interfaces
    for name, source in pipeline.sources.items():
        surveys = ((site, scouted.surveys.get(site)) for site in scouted.sources.get(name, [top]))
        streams = {site: one.streams[name] for site, one in surveys if one and name in one.streams}
        # A site that is away was last asked of another version.
        if streams := {
            s: one for s, one in streams.items() if fold(one.name) == fold(source.source)
        }:
            found.streams[name] = _as_one(name, streams)
    return found


def _as_one(source: str, streams: Mapping[str, StreamSchema]) -> StreamSchema:
    """It has the columns of all, and may be revised if any may."""
    columns: dict[str, tuple[str, Column]] = {}
    for site, stream in streams.items():
        for column in stream.columns:
            first, other = columns.setdefault(fold(column.name), (site, column))
            if other.type == column.type:
                continue
            if not {other.type, column.type} <= NUMBERS:
                raise BadInput(
                    f"boxes.{source}: {column.name!r} is {other.type} at {first}, and "
                    f"{column.type} at {site}. Give each a source of its own, and cast one."
                )
            columns[fold(column.name)] = first, other.model_copy(update={"type": "DOUBLE"})
    every = list(streams.values())
    return StreamSchema(
        name=every[0].name,
        identity="series" if any(one.identity == "series" for one in every) else "append",
        columns=tuple(column for _, column in columns.values()),
        nanos=any(one.nanos for one in every),
    )


def _check_names(pipeline: Pipeline, sites: Collection[str]) -> None:
    known = set(map(fold, sites))
    for name, box in pipeline.boxes.items():
        for site in box.at.sites if box.at else ():
            if fold(site) not in known:
                raise BadInput(
                    f"boxes.{name}.at: No site {site[:60]!r} is below this one. It has yet to "
                    "connect, or is retired. See `narrows status`.",
                    place=f"boxes.{name}.at",
                )


async def _labels(
    agent: Agent, parents: Mapping[str, str], away: Collection[str]
) -> dict[str, Labels]:
    """A site's labels are its parent's to give."""

    async def of_children(parent: str) -> dict[str, Labels]:
        try:
            given = (await agent.ask(parent, AskLabels(), Labelled)).children
        except NarrowsError:
            return {}
        by_key = {fold(name): labels for name, labels in given.items()}
        return {site: by_key.get(fold(site), {}) for site, up in parents.items() if up == parent}

    asked = {parent for parent in parents.values() if parent not in away}
    return {
        s: one for some in await asyncio.gather(*map(of_children, asked)) for s, one in some.items()
    }


def _sources(
    pipeline: Pipeline, top: str, parents: Mapping[str, str], labels: Mapping[str, Labels]
) -> dict[str, tuple[str, ...]]:
    """This site is one of them only by name."""
    sources = {}
    for name, source in pipeline.sources.items():
        if at := source.at:
            sites = sorted([*parents, top] if at.sites else parents)
            sources[name] = tuple(site for site in sites if at.selects(site, labels.get(site, {})))
            if not sources[name]:
                fault = "It selects no site below this one. See `narrows status`."
                raise BadInput(f"boxes.{name}.at: {fault}", place=f"boxes.{name}.at")
    return sources
