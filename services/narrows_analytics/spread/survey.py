"""Tells the manager that places a pipeline what this site has, and what shape its rows take."""

import math

import pyarrow as pa

from narrows.model.boxes import Lookup, Python, has_state
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.following import Reached, Reading
from narrows.model.names import SITE, fold
from narrows.model.pipelines import KEPT, Pipeline
from narrows.model.spread import Interface, Measures, Shape, Survey, Types, TypesAsk
from narrows_analytics.catalog import Catalog
from narrows_analytics.figures import Figures
from narrows_analytics.messages import ID, Check, Describe, Design, Flow, Layout, Signature
from narrows_analytics.sources import feed_of
from narrows_analytics.spread.branch import Surroundings
from narrows_analytics.spread.parts import Inlet, schema_of, signature_of, written
from narrows_analytics.spread.pieces import as_at_one_site

_MEASURED_AFTER_S, _MEASURED_ROWS = 2, 100


class Surveyor:
    def __init__(self, around: Surroundings, catalog: Catalog) -> None:
        self._around, self._means, self._catalog = around, around.means, catalog

    async def survey(self, name: str, pipeline: Pipeline) -> Survey:
        datastore, survey = (
            self._means.datastore,
            Survey(privacy=await self._around.sharing.rules()),
        )
        readings = [Reading(stream=one.source, rows=False) for one in pipeline.sources.values()]
        answer, _ = await datastore.follow(readings, pipeline.tables_read)
        found = zip(pipeline.sources, answer.reached, strict=True)
        for source, one in found:
            survey.streams |= {source: one.stream} if one.stream else {}
            survey.positions |= {source: one.position} if one.position else {}
        survey.tables = {key: written((await datastore.table(key)).schema) for key in answer.tables}
        survey.operators = await self._catalog.operators_of(pipeline)
        for box, made in (await self._signatures(name, pipeline)).items():
            if isinstance(made, Signature):
                survey.interfaces[box] = Interface(reads=made.reads, adds=written(made.adds))
            else:
                survey.unable[box] = made.rstrip(".")
        for box, spec in pipeline.boxes.items():
            if isinstance(spec, Lookup) and fold(spec.lookup) not in survey.tables:
                survey.unable[box] = f"it has no table {spec.lookup!r}"
            if spec.pool and spec.pool not in self._means.context.settings.pools:
                survey.unable[box] = f"it has no pool {spec.pool!r}"
        if running := self._around.running.get(fold(name)):
            survey.measures = _measures(running.run.pipeline, running.run.figures)
        return survey

    async def types(self, ask: TypesAsk) -> Types:
        """Raises BadInput with the place of a fault."""
        found, piece = ask.findings, as_at_one_site(ask.pipeline, ask.findings)
        feeds = {}
        for name, source in piece.sources.items():
            if not (source.columns or name in found.streams):
                fault = (
                    f"None of its sites has the stream {source.source!r}. Declare its `columns`."
                )
                raise BadInput(f"boxes.{name}: {fault}", place=f"boxes.{name}")
            feeds[name] = feed_of(name, source, Reached(stream=found.streams.get(name)))
        tables = {key: schema_of(schema).empty_table() for key, schema in found.tables.items()}
        signatures = {name: signature_of(one) for name, one in found.interfaces.items()}
        layout: Layout = await self._around.means.spares.ask(
            Check(Design("", piece, feeds, tables, signatures))
        )
        shapes = {name: _shape(layout.flows[name]) for name in ask.pipeline.boxes}
        return Types(**dict(found), shapes=shapes)

    async def _signatures(self, name: str, pipeline: Pipeline) -> dict[str, Signature | str]:
        """Or why an operator cannot be made here."""
        boxes = {n: box for n, box in pipeline.boxes.items() if isinstance(box, Python)}
        own = {n: box for n, box in boxes.items() if not box.image}
        found: dict[str, Signature | str] = (
            await self._around.means.spares.ask(Describe(own)) if own else {}
        )
        for box in boxes.keys() - own.keys():
            design = Design(name, pipeline.model_copy(update={"boxes": {box: boxes[box]}}), {})
            try:
                for agency in self._means.agencies:
                    design = await agency.described(design)
                found[box] = design.signatures[box]
            except NarrowsError as error:
                found[box] = error.detail
        return found


def _shape(flow: Flow) -> Shape:
    free = (SITE, KEPT, *(() if flow.revised else (ID,)))
    size = sum(_bytes_of(flow.schema.field(name)) for name in flow.wanted if name not in free)
    return Shape(
        columns=written(flow.schema), wanted=flow.wanted, revised=flow.revised, row_bytes=size
    )


def _bytes_of(field: pa.Field) -> float:
    """What a value of telemetry tends to take in the link's encoding."""
    if field.name == ID or pa.types.is_nested(field.type):
        return 8
    if pa.types.is_floating(field.type) or pa.types.is_string(field.type):
        return 4
    return 0.25 if pa.types.is_boolean(field.type) else 2


def _measures(pipeline: Pipeline, figures: Figures) -> Measures:
    measures, rows = Measures(), dict[str, tuple[int, int]]()
    for task in figures.tasks.values() if figures.age_s >= _MEASURED_AFTER_S else ():
        came, went = rows.get(task.task, (0, 0))
        rows[task.task] = came + task.rows_in, went + task.rows_out
        for box in {step.box for step in task.steps if task.rows_in >= _MEASURED_ROWS}:
            shares = [step.selectivity for step in task.steps if step.box == box]
            if None not in shares:
                measures.selectivities[box] = math.prod(filter(None, shares)) * (0 not in shares)
    for name, (came, went) in rows.items():
        if name in pipeline.sources:
            measures.rates[name] = came / figures.age_s
        elif (part := pipeline.boxes.get(name)) and not isinstance(part, Inlet):
            has_given = went or not has_state(part)  # A window gives nothing until it closes.
            if came >= _MEASURED_ROWS and has_given:
                measures.selectivities[name] = went / came
    return measures
