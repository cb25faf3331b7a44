"""`narrows serve`."""

import logging
from pathlib import Path
from typing import Any, get_args

import click

from narrows.model.resources import Strategy

log = logging.getLogger("narrows")


@click.command("serve")
@click.option("--site", metavar="NAME", help="This site's name, unique in the fleet.")
@click.option("--data", metavar="DIR", help="The data folder.")
@click.option("--listen", metavar="HOST:PORT", help="Default: 127.0.0.1:8420.")
@click.option("--parent", metavar="URL", help="The base URL of the site to dial.")
@click.option("--services", metavar="A,B", help="Run only these services. Default: all.")
@click.option(
    "--config", type=click.Path(path_type=Path), envvar="NARROWS_CONFIG", help="A YAML file."
)
@click.option(
    "--replication",
    type=click.Choice(get_args(Strategy)),
    help="What to copy from the sites below. Default: ski-rental.",
)
def command(config: Path | None, **flags: Any) -> None:
    """Run a site.

    Every setting can also come from the YAML file or a NARROWS_* variable.
    """
    from narrows.runtime.app import open_app
    from narrows.runtime.server import Server, listen
    from narrows.runtime.settings import load_settings

    settings = load_settings(flags, config)
    logging.basicConfig(
        level=settings.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    for library in ("httpx", "httpcore", "hpack", "uvicorn", "websockets", "filelock"):
        logging.getLogger(library).setLevel(logging.WARNING)

    with open_app(settings) as app, listen(*settings.address) as listener:
        log.info("Site %s is listening on http://%s", settings.site, settings.listen)
        Server(app).run([listener])
