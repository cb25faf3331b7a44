"""Makes a user's Python operator and calls it, in a pipeline's process or in a worker."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from narrows.model.errors import BadInput

# As in narrows.model.operators, whose imports would slow each worker's start.
_ENTRY_POINTS = "narrows.operators"


class Loaded:
    """Both making one and calling it raise BadInput for whatever the operator does wrong."""

    def __init__(
        self, name: str, params: Mapping[str, Any], number: int, home: str = "This site"
    ) -> None:
        points = entry_points(group=_ENTRY_POINTS)
        if name not in points.names:
            known = ", ".join(sorted(points.names)) or "none"
            raise BadInput(f"No operator {name[:60]!r} is installed. {home} has {known}.")
        try:
            _check_formats(kind := points[name].load())
            self._operator: Any = kind(**params)
            if begin := getattr(self._operator, "begin", None):
                begin(number)
            self.reads, self.adds = tuple(self._operator.reads), pa.schema(self._operator.adds)
        except (Exception, SystemExit) as error:
            raise BadInput(f"The operator cannot be made: {_told(error)}") from error

    def __call__(self, given: pa.Table) -> pa.Table:
        """The columns that it adds. A cast may round to a float, and must lose nothing else."""
        if not len(given):
            return self.adds.empty_table()
        try:
            table = self._named(self._operator(given))
            if len(table) != len(given):
                raise ValueError(f"it gave {len(table)} rows for {len(given)}")
            cast = [
                table[field.name].cast(field.type, safe=not pa.types.is_floating(field.type))
                for field in self.adds
            ]
            return pa.Table.from_arrays(cast, schema=self.adds)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise BadInput(_told(error)) from error

    def _named(self, made: object) -> pa.Table:
        try:
            return pa.table(made).select(self.adds.names)
        except (TypeError, KeyError):
            raise TypeError(f"it must return a dict of arrays named {self.adds.names}") from None


def _check_formats(kind: object) -> None:
    """With a wrong one it is listed with none, and would be let into any pipeline."""
    stated = {key: getattr(kind, key, None) for key in ("input_format", "output_format")}
    if formats := {key: value for key, value in stated.items() if value is not None}:
        from narrows.model.operators import Declared

        try:
            Declared.model_validate({"name": "loaded"} | formats)
        except ValidationError as error:
            raise ValueError(
                f"its {error.errors()[0]['loc'][0]} is wrong. A format is a word such as "
                "'vibration', and only input_format may list several."
            ) from None


def _told(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
