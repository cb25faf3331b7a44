"""Options that every simulator has."""

import math
from pathlib import Path
from typing import Any

import click


class Number(click.FloatRange):
    """NaN is within every range, as click compares."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number.", param, ctx)
        return number


plot = click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the plot into this .png or .svg file.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
