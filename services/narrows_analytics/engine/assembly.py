"""A graph's tasks, made and connected. They have no state yet, and do not run."""

from collections.abc import Sequence

import numpy as np

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows_analytics.engine.arrows import Arrow
from narrows_analytics.engine.errands import Errands
from narrows_analytics.engine.graph import compiled, operator_of
from narrows_analytics.engine.instances import Instances
from narrows_analytics.engine.merging import Join
from narrows_analytics.engine.task import Task
from narrows_analytics.engine.workbench import Workbench
from narrows_analytics.messages import Design


class Assembly:
    """Making one touches nothing that the `earlier` versions use, so they may run meanwhile."""

    def __init__(
        self,
        db: Connection,
        functions: Functions,
        design: Design,
        random: np.random.Generator,
        errands: Errands | None = None,
        earlier: Sequence["Assembly"] = (),
    ) -> None:
        self.design = design
        self._instances: Instances = Instances(*(one._instances for one in earlier))
        self.tasks: dict[str, list[Task]] = {}
        """By place, each after its inputs."""
        compiling = Workbench(db, functions, design, instances=self._instances)
        nodes, self.layout = compiled(design, compiling)
        for node in nodes:
            tasks = self.tasks[node.place] = []
            for number in range(node.parallel):
                bench = Workbench(db, functions, design, number, errands, self._instances)
                tasks.append(Task(node, number, operator_of(node, design, bench), *random.spawn(1)))
            self._connect(tasks)
        self._instances.drop_unused()

    def _connect(self, tasks: Sequence[Task]) -> None:
        node, operator = tasks[0].node, tasks[0].operator
        for number, (place, schema) in enumerate(zip(node.inputs, node.given, strict=True)):
            by = operator.right_by if number and isinstance(operator, Join) else operator.by
            for sender in self.tasks[place]:
                # Rows that are shared out evenly already need no second shuffle.
                is_paired = not (by or sender.operator.by) and sender.node.parallel == node.parallel
                takers = [tasks[sender.instance]] if is_paired else tasks
                arrow = Arrow(schema, by, [task.id for task in takers], sender.instance)
                sender.arrows.append(arrow)
                for task in takers:
                    task.inputs[number].append(arrow.queues[task.id])
