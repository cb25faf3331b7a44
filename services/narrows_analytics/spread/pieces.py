"""Makes the pipeline that a site runs, from its share and its cut."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from narrows.algorithms.placement.cuts import Branching, Cut
from narrows.algorithms.placement.instances import box_of
from narrows.algorithms.placement.privacy import exposures_of
from narrows.model import boxes
from narrows.model.batch import NANOS_TYPE
from narrows.model.names import NANOS, SITE, fold
from narrows.model.pipelines import CHANGE, Output, Pipeline
from narrows.model.spread import Findings, Shape
from narrows_analytics.spread.parts import ORIGIN, Inlet, Lane, Outlet, Piece, schema_of, written

Learned = Mapping[str, Collection[str]]
"""By box, what its rows have come to have since it was placed: `_change`, `_nanos`, or floats."""


def piece_of(branching: Branching, cut: Cut, learned: Learned) -> Piece:
    share, instances = branching.share, branching.instances
    pipeline, types = share.pipeline, share.types
    parts, outputs, local = dict[str, boxes.Part](), dict[str, Output](), set(cut.local)

    def giving(senders: Sequence[str]) -> str:
        """The part that has the rows of these instances of one box."""
        box, far = box_of(senders[0]), tuple(one for one in senders if one not in local)
        near = [one for one in senders if one in local]
        if far:
            near.append(name := far[0] if len(far) == 1 else f"{box}@" if near else box)
            parts[name] = _inlet(far, types.shapes[box], learned.get(box, ()))
        if len(near) > 1:
            parts[box] = boxes.Union.model_construct(union=tuple(near))
        return box if len(near) > 1 else near[0]

    for name in cut.local:
        one, inputs = instances[name], [giving(senders) for senders in instances[name].inputs]
        if one.is_output:
            _add_output(pipeline, types, name.removeprefix("outputs."), inputs[0], parts, outputs)
        elif isinstance(box := pipeline.boxes[one.box], boxes.Source):
            parts[name] = box if one.lane is None else _lane(one.box, box, one.lane, types)
        else:
            parts[name] = _fed(box, inputs, is_lent=name in cut.workers)
    exposures = exposures_of(pipeline, types.streams)
    for name in cut.claim.gives:
        wanted = (*types.shapes[box_of(name)].wanted, NANOS)
        outputs[name] = Outlet.model_construct(
            after=giving([name]), columns=wanted, exposures=exposures[box_of(name)]
        )
    return _piece(pipeline, parts, outputs, cut.workers, types)


def as_at_one_site(pipeline: Pipeline, findings: Findings) -> Piece:
    """To find the shape of each box's rows. It needs no operator and no table to be here."""
    parts, outputs = dict[str, boxes.Part](pipeline.boxes), dict[str, Output]()
    for name, source in pipeline.sources.items():
        parts[name] = _lane(name, source, "", findings) if source.at else source
    for name, output in pipeline.outputs.items():
        _add_output(pipeline, findings, name, output.after, parts, outputs)
    far = [n for n, box in parts.items() if isinstance(box, boxes.Python | boxes.Lookup)]
    return _piece(pipeline, parts, outputs, far, findings)


def _piece(
    pipeline: Pipeline,
    parts: dict[str, boxes.Part],
    outputs: dict[str, Output],
    lent: Collection[str],
    found: Findings,
) -> Piece:
    tables = {fold(box.lookup) for name in lent if isinstance(box := parts[name], boxes.Lookup)}
    return Piece.model_construct(
        boxes=parts,
        outputs=outputs,
        history=pipeline.history,
        optimise=pipeline.optimise,
        scaling=pipeline.scaling,
        lent=frozenset(lent),
        interfaces={n: one for n in lent if (one := found.interfaces.get(box_of(n)))},
        tables={key: schema for key, schema in found.tables.items() if key in tables},
    )


def _unplaced(box: boxes.Box) -> dict[str, Any]:
    """So that it is the same box wherever else it may run."""
    members = "at", "pool", "on_failure", "transfer"
    return {member: type(box).model_fields[member].default for member in members}


def _lane(name: str, source: boxes.Source, site: str, found: Findings) -> Lane:
    """A site that lacks the stream, or some of its columns, has those of the others."""
    stream, declared = found.streams.get(name), set(map(fold, source.columns))
    others = (one for one in (stream.columns if stream else ()) if fold(one.name) not in declared)
    columns = {one.name: one.type for one in others} | source.columns
    members: dict[str, Any] = dict(source) | _unplaced(source) | {"columns": columns}
    return Lane.model_construct(**members, site=site)


def _fed(box: boxes.Box, inputs: Sequence[str], *, is_lent: bool) -> boxes.Part:
    changes = _unplaced(box) | ({"replicable": None} if is_lent else {})
    if isinstance(box, boxes.Follower):
        return box.model_copy(update=changes | {"after": inputs[0]})
    return box.model_copy(update=changes | {str(boxes.kind_of(box)): tuple(inputs)})


def _inlet(instances: tuple[str, ...], shape: Shape, learned: Collection[str]) -> Inlet:
    schema = schema_of(shape.columns)
    fields = [f.with_type(pa.float64()) if f.name in set(learned) - {NANOS} else f for f in schema]
    fields += (
        [pa.field(NANOS, NANOS_TYPE)] if NANOS in learned and NANOS not in schema.names else []
    )
    return Inlet.model_construct(
        source=box_of(instances[0]),
        instances=instances,
        shape=written(pa.schema(fields)),
        revised=shape.revised or CHANGE in learned,
    )


def _add_output(
    pipeline: Pipeline,
    found: Findings,
    name: str,
    after: str,
    parts: dict[str, boxes.Part],
    outputs: dict[str, Output],
) -> None:
    """Results of two sites never overwrite one another."""
    output = pipeline.outputs[name]
    changes: dict[str, object] = {"after": after}
    if _has(pipeline, found, output.after, SITE):
        changes["after"] = naming = f"{name}.{ORIGIN}"
        is_passed_on = _has(pipeline, found, output.after, ORIGIN)
        origin = f"coalesce(CAST({ORIGIN} AS VARCHAR), {SITE})" if is_passed_on else SITE
        parts[naming] = boxes.Map.model_construct(after=after, map={ORIGIN: origin})
        for member in ("tags", "columns"):
            if (given := getattr(output, member)) is not None:
                others = (one for one in given if fold(one) not in (SITE, ORIGIN))
                changes[member] = (ORIGIN, *others)
    outputs[name] = output.model_copy(update=changes)


def _has(pipeline: Pipeline, found: Findings, name: str, column: str) -> bool:
    """Whether a box's rows have this column from a source, a map or an aggregate."""
    having = set[str]()
    for each in pipeline.in_order():
        match box := pipeline.boxes[each]:
            case boxes.Source():
                stream = found.streams.get(each)
                own = [*box.columns, *(one.name for one in (stream.columns if stream else ()))]
                has = column in map(fold, own) or (column == SITE and box.at is not None)
            case boxes.Aggregate():
                has = column in map(fold, (*box.by, *box.aggregate))
            case boxes.Join():
                has = box.join[0] in having
            case _:
                is_set = isinstance(box, boxes.Map) and column in map(fold, box.map)
                has = is_set or not having.isdisjoint(box.inputs)
        having |= {each} if has else set()
    return name in having
