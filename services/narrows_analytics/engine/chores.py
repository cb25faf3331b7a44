"""What a process does for as long as it has no pipeline to run."""

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.model.boxes import Python
from narrows.model.errors import BadInput
from narrows.model.pipelines import Pipeline
from narrows_analytics.elastic.operators import Loaded
from narrows_analytics.engine.graph import compiled, operator_of
from narrows_analytics.engine.loans import Lodging
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.workbench import Workbench
from narrows_analytics.messages import Check, Describe, Design, Lodged, Signature


class Chores:
    def __init__(self, db: Connection, functions: Functions) -> None:
        self._db, self._functions, self._lodging = db, functions, Lodging(self._lodger)

    def do(self, job: Check | Describe | Lodged) -> object:
        """Raises BadInput."""
        if isinstance(job, Check):
            return compiled(job.design, Workbench(self._db, self._functions, job.design))[1]
        if isinstance(job, Describe):
            return {name: _signature(box) for name, box in job.boxes.items()}
        return self._lodging.do(job)

    def _lodger(self, node: Node, job: Lodged, number: int) -> Operator:
        pipeline = Pipeline.model_construct(boxes={}, outputs={}, history=job.loan.history)
        design = Design("", pipeline, {}, job.tables)
        return operator_of(node, design, Workbench(self._db, self._functions, design, number))


def _signature(box: Python) -> Signature | str:
    try:
        operator = Loaded(box.python, box.params, 0)
    except BadInput as error:
        return error.detail
    return Signature(operator.reads, operator.adds)
