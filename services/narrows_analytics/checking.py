"""Whether a token may have a pipeline, and whether it could run here."""

import asyncio
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from narrows.model.batch import column_type
from narrows.model.boxes import Python
from narrows.model.errors import BadInput, Forbidden
from narrows.model.following import Reading
from narrows.model.names import RESERVED, fold
from narrows.model.pipelines import Output, Pipeline, output_fault
from narrows.model.schema import NUMBERS, StreamSchema
from narrows.runtime.desk import require
from narrows.runtime.keyring import Grant
from narrows_analytics.flink.cluster import Cluster
from narrows_analytics.flink.run import check_site
from narrows_analytics.flink.translator import translate
from narrows_analytics.messages import Check, Layout
from narrows_analytics.running import Means, identity_of


def may_read(grant: Grant, pipeline: Pipeline) -> None:
    require(grant, "read", "Reading a pipeline's sources")
    for name in sorted(pipeline.streams_read | pipeline.tables_read):
        grant.check(name)


def may_have(grant: Grant, pipeline: Pipeline) -> None:
    may_read(grant, pipeline)
    if pipeline.fallback:
        may_have(grant, pipeline.fallback)
    for name, box in pipeline.boxes.items():
        if box.on_failure.notify:
            require(grant, "admin", f"boxes.{name}: Naming an outside address")
        if box.at or box.pool:
            require(grant, "admin", f"boxes.{name}: Running at other sites")
        if isinstance(box, Python) and box.image:
            require(grant, "admin", f"boxes.{name}: Running a container image")
    for name, output in pipeline.outputs.items():
        if output.stream:
            grant.check(output.stream)
        if output.webhook or output.kafka:
            require(grant, "admin", f"outputs.{name}: Naming an outside address")
        if output.controller:
            require(grant, "control", f"outputs.{name}: Feeding the controller")


class Checker:
    def __init__(self, means: Means) -> None:
        self._means = means
        self._one_at_a_time = asyncio.Lock()

    async def check(self, name: str, pipeline: Pipeline) -> None:
        """Raises BadInput with the place of the first fault."""
        for output, spec in pipeline.outputs.items():
            self._check_sinks(output, spec)
        if pipeline.runner == "flink":
            await self._check_for_flink(name, pipeline.continuous)
        design = await self._means.sources(name, pipeline).design()
        for agency in self._means.agencies:
            design = await agency.described(design)
        layout: Layout = await self._means.spares.ask(Check(design))
        writing = {output: spec for output, spec in pipeline.outputs.items() if spec.stream}
        readings = [Reading(stream=spec.stream or "", rows=False) for spec in writing.values()]
        answer, _ = await self._means.datastore.follow(readings, pipeline.streams_written)
        for (output, spec), reached in zip(writing.items(), answer.reached, strict=True):
            if fold(spec.stream or "") in answer.tables:
                raise output_fault(
                    output, "stream", f"{spec.stream!r} is a table. Use another name."
                )
            if reached.stream:
                _check_fit(output, spec, layout.outputs[output], reached.stream)

    async def _check_for_flink(self, name: str, continuous: Pipeline) -> None:
        """Views run embedded, whatever the runner."""
        check_site(self._means.context)
        if continuous.outputs:
            design = await self._means.sources(name, continuous).design()
            async with self._one_at_a_time:
                await translate(self._means.context, design)
            async with Cluster.of(self._means.context.settings) as cluster:
                await cluster.checkpoints()

    def _check_sinks(self, output: str, spec: Output) -> None:
        context, kafka = self._means.context, self._means.kafka
        try:
            if spec.webhook:
                spec.webhook.check_allowed(context.settings.outside_addresses)
        except Forbidden as error:
            raise Forbidden(f"outputs.{output}.webhook: {error.detail}") from None
        if spec.kafka and not kafka:
            raise output_fault(output, "kafka", "This site has no Kafka. Set kafka_brokers.")
        if spec.kafka and kafka and kafka.is_its_own(spec.kafka):
            raise output_fault(output, "kafka", "That topic is the site's own. Use another.")
        if spec.controller and not context.peers.has("controller"):
            raise output_fault(output, "controller", "This site has none. Set controller_url.")


def check_standing(name: str, pipeline: Pipeline, others: Mapping[str, Pipeline]) -> None:
    """Of one that is to be stored, beside those that are."""
    for box, source in pipeline.sources.items():
        if source.pipeline is not None:
            raise BadInput(
                f"boxes.{box}: Only an ad hoc query reads a connection point. Have the other "
                "pipeline write a stream, and read that."
            )
    fed_by: dict[str, set[str]] = {}
    for one in (pipeline, *(other for key, other in others.items() if fold(key) != fold(name))):
        for output, spec in one.outputs.items():
            if spec.stream:
                fed_by.setdefault(fold(spec.stream), set()).update(one.only([output]).streams_read)
    try:
        TopologicalSorter(fed_by).prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise BadInput(
            f"outputs: With the other pipelines, {cycle} is a cycle of streams."
        ) from None


def _check_fit(output: str, spec: Output, schema: pa.Schema, stream: StreamSchema) -> None:
    if stream.identity != identity_of(spec):
        remedy = "Give `tags`" if spec.tags is None else "Leave out `tags`"
        fault = f"{stream.name!r} has the identity {stream.identity}. {remedy}, or use another."
        raise output_fault(output, "stream", fault)
    for tag in spec.tags or ():
        if (column := stream.column(tag)) and column.name not in stream.tags:
            fault = f"{column.name!r} is a field of {stream.name!r}. Use another stream or name."
            raise output_fault(output, "tags", fault)
    for field in schema:
        if field.name not in RESERVED and (column := stream.column(field.name)):
            kinds = {column.type, given := column_type(field.type)}
            if len(kinds) > 1 and not kinds <= NUMBERS:
                fault = f"Its {column.name!r} is {column.type}, and this is {given}. Cast it."
                raise output_fault(output, "stream", fault)
