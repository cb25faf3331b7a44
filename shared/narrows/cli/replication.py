"""`narrows replication`."""

import click


@click.group("replication")
def command() -> None:
    """Explain what a site has copied, and export its trace."""
