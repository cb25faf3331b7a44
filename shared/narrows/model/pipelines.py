"""A pipeline: boxes, the arrows between them, and outputs. See docs/pipelines.md."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from narrows.model.box_checks import check_terms
from narrows.model.box_terms import unless_set
from narrows.model.boxes import (
    KINDS,
    Aggregate,
    Box,
    Follower,
    Join,
    Lookup,
    Name,
    Parallel,
    Source,
    check_members,
    kind_of,
)
from narrows.model.errors import BadInput
from narrows.model.firings import DEAD_LETTERS
from narrows.model.names import ColumnName, Columns, StreamName, fold
from narrows.model.outside import Webhook
from narrows.model.quantities import DAY_S, Span
from narrows.model.scaling import Scaling
from narrows.model.shedding import DEFAULT_DELAY_S, Qos, Shedding, as_shedding

CHANGE, KEPT, WINDOW_END = "_change", "_kept", "window_end"
MAX_BOXES, MAX_OUTPUTS, MAX_TASKS = 64, 16, 96


def output_fault(output: str, member: str, fault: str) -> BadInput:
    return BadInput(f"outputs.{output}.{member}: {fault}", place=f"outputs.{output}.{member}")


class Output(Follower):
    columns: Columns | None = None
    stream: StreamName | None = None
    tags: Columns | None = None
    """The columns that, with `time`, tell one result from another."""
    webhook: Webhook | None = None
    kafka: str | None = Field(None, pattern="^[A-Za-z0-9._-]{1,249}$")
    controller: bool | ColumnName = False
    """Or the column that says whether a row fires or resolves."""
    keep: Span | None = Field(None, gt=0)
    critical: bool | None = None
    qos: Qos = Qos()

    @property
    def is_critical(self) -> bool:
        """A dropped row could be the one that would have stopped a machine."""
        return bool(self.controller) if self.critical is None else self.critical

    @property
    def sinks(self) -> list[str]:
        return [
            kind for kind in ("stream", "webhook", "kafka", "controller") if getattr(self, kind)
        ]

    @property
    def is_view(self) -> bool:
        return not (self.sinks or self.keep)


class Pipeline(BaseModel, frozen=True, extra="forbid"):
    boxes: dict[Name, Box] = Field(min_length=1, max_length=MAX_BOXES)
    outputs: dict[Name, Output] = Field(min_length=1, max_length=MAX_OUTPUTS)
    history: Span = 600
    optimise: bool = True
    shedding: Annotated[Shedding | None, BeforeValidator(as_shedding)] = None
    scaling: Scaling | None = unless_set()
    runner: Literal["embedded", "flink"] = unless_set("embedded")
    patience: Span = unless_set(DAY_S)
    """How long a site may be away, and its rows still revise results."""
    fallback: "Pipeline | None" = unless_set()

    @model_validator(mode="before")
    @classmethod
    def _with_each_arrow(cls, given: Any) -> Any:
        """Without `from`, a box follows the one above it, and an output the last."""
        check_members(given, cls)
        if not isinstance(given, dict):
            return given
        if not (isinstance(given.get("boxes"), dict) and given["boxes"]):
            raise ValueError("boxes: give each by its name, as in `readings: {source: pumps}`")
        boxes, last = {}, dict[str, Any]()
        for name, box in given["boxes"].items():
            follows = (kind := kind_of(box)) and issubclass(KINDS[kind], Follower)
            boxes[name] = last | box if follows and isinstance(box, dict) else box
            last = {"from": name}
        if isinstance(outputs := given.get("outputs") or {"out": None}, dict):
            outputs = {
                name: last | (one or {}) if isinstance(one, dict | None) else one
                for name, one in outputs.items()
            }
        return given | {"boxes": boxes, "outputs": outputs}

    @model_validator(mode="after")
    def _is_a_graph(self) -> Self:
        for section, parts in (("boxes", self.boxes), ("outputs", self.outputs)):
            if len(set(map(fold, parts))) < len(parts):
                raise ValueError(f"{section}: two names differ only in case")
            for name, part in parts.items():
                if unknown := [one for one in part.inputs if one not in self.boxes]:
                    known = ", ".join(self.boxes)
                    raise ValueError(f"{section}.{name}: no box is named {unknown[0]!r}: {known}")
        try:
            self.in_order()
        except CycleError as error:
            cycle = error.args[1]
            raise ValueError(f"boxes.{cycle[0]}: {' -> '.join(cycle)} is a cycle") from None
        for name, box in self.boxes.items():
            if isinstance(box, Aggregate | Join) and box.parallel > 1 and not box.by:
                raise ValueError(f"boxes.{name}: `parallel` needs `by`, to share the rows out")
        self._check_streams()
        self._check_qos()
        self._check_spread()
        check_terms({name: self.boxes[name] for name in self.in_order()})
        tasks = (box.parallel if isinstance(box, Parallel) else 1 for box in self.boxes.values())
        if sum(tasks) > MAX_TASKS:
            raise ValueError(f"boxes: they make more than the limit of {MAX_TASKS} tasks")
        return self

    def _check_streams(self) -> None:
        is_append: dict[str, bool] = {}
        for name, output in self.outputs.items():
            if not (stream := fold(output.stream or "")):
                continue
            if stream in self.only([name]).streams_read:
                raise ValueError(f"outputs.{name}: writing the stream that it reads is a cycle")
            if stream == DEAD_LETTERS:
                raise ValueError(f"outputs.{name}: {stream} is the site's own, so use another")
            if is_append.setdefault(stream, output.tags is None) != (output.tags is None):
                raise ValueError(f"outputs.{name}: give all outputs to one stream `tags`, or none")

    def _check_qos(self) -> None:
        for name, output in self.outputs.items():
            if not output.qos.is_about_drops:
                continue
            if output.is_critical:
                raise ValueError(
                    f"outputs.{name}.qos: a critical output drops nothing, so give only `delay`, "
                    "or `critical: false`"
                )
            if not self.shedding:
                raise ValueError(f"outputs.{name}.qos: to drop rows, add `shedding: true`")

    def _check_spread(self) -> None:
        for name, box in self.boxes.items():
            if box.on_failure.do == "fallback" and not self.fallback:
                raise ValueError(f"boxes.{name}.on_failure: give the pipeline a `fallback`")
        if self.fallback and self.fallback.fallback:
            raise ValueError("fallback: a fallback has none of its own")
        if self.fallback and not self.is_spread:
            raise ValueError("fallback: no box has `at` or `pool`, so no site can be lost")
        if not self.is_spread:
            return
        if self.sheds or self.runner != "embedded":
            member = "shedding" if self.sheds else "runner"
            raise ValueError(f"{member}: it is for one site, so leave it out, or `at` and `pool`")
        for name in (name for name, output in self.outputs.items() if output.is_view):
            raise ValueError(f"outputs.{name}: across sites, an output needs a sink or `keep`")

    @property
    def is_spread(self) -> bool:
        """Whether the manager places its boxes."""
        return any(box.at or box.pool for box in self.boxes.values())

    @property
    def sheds(self) -> bool:
        return self.shedding is not None and self.shedding.policy != "none"

    @property
    def delay_s(self) -> float:
        """What it keeps to if it sheds. Its outputs are committed together."""
        asked = (one.qos.delay_s for one in self.outputs.values())
        return min(filter(None, asked), default=DEFAULT_DELAY_S)

    @property
    def sources(self) -> dict[str, Source]:
        return {name: box for name, box in self.boxes.items() if isinstance(box, Source)}

    @property
    def streams_read(self) -> set[str]:
        """Folded, as the next two are."""
        return {fold(one.source) for one in self.sources.values() if one.pipeline is None}

    @property
    def streams_written(self) -> set[str]:
        return {fold(one.stream) for one in self.outputs.values() if one.stream}

    @property
    def tables_read(self) -> set[str]:
        return {fold(box.lookup) for box in self.boxes.values() if isinstance(box, Lookup)}

    @property
    def continuous(self) -> "Pipeline":
        """What runs while no one is attached."""
        return self.only([name for name, one in self.outputs.items() if not one.is_view])

    def in_order(self) -> list[str]:
        """Each box after its inputs."""
        arrows = {name: box.inputs for name, box in self.boxes.items()}
        return list(TopologicalSorter(arrows).static_order())

    def only(self, outputs: Collection[str]) -> "Pipeline":
        """These outputs, and the boxes that lead to them."""
        needed = {self.outputs[name].after for name in outputs}
        for name in reversed(self.in_order()):
            needed.update(self.boxes[name].inputs if name in needed else ())
        boxes = {name: box for name, box in self.boxes.items() if name in needed}
        kept = {name: self.outputs[name] for name in outputs}
        return self.model_copy(update={"boxes": boxes, "outputs": kept})
