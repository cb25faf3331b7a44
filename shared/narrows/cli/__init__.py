"""The `narrows` command. Subcommands come from entry points, and load only when used."""

import os
from importlib.metadata import entry_points
from typing import Any

import click

from narrows.model.errors import NarrowsError
from narrows.runtime.heap import spare_dataframes

_GROUP = "narrows.commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group=_GROUP).names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Importing numpy starts a spinning thread for each core, for linear algebra that is unused.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        spare_dataframes()
        return next((point.load() for point in entry_points(group=_GROUP, name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NarrowsError as error:
            raise click.ClickException(error.detail) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="narrows")
def main() -> None:
    """Keep telemetry at the edge, and query every site as one SQL database."""
