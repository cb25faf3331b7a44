"""`narrows serve`."""

import logging
import socket
from pathlib import Path
from typing import Any, get_args

import click

from narrows.model.errors import NarrowsError
from narrows.model.resources import Strategy

log = logging.getLogger("narrows")

_DRAIN_S = 3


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
    import uvicorn

    from narrows.runtime.app import open_app
    from narrows.runtime.settings import load_settings

    settings = load_settings(flags, config)
    logging.basicConfig(
        level=settings.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    for library in ("httpx", "httpcore", "hpack", "uvicorn", "websockets", "filelock"):
        logging.getLogger(library).setLevel(logging.WARNING)

    with open_app(settings) as app, _listen(*settings.address) as listener:
        log.info("Site %s is listening on http://%s", settings.site, settings.listen)
        options = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_DRAIN_S,
            # The link compresses and keeps itself alive, so that it can meter both.
            ws_per_message_deflate=False,
            ws_ping_interval=None,
        )
        uvicorn.Server(options).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise NarrowsError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --listen."
        ) from error
