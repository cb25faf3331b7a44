"""`narrows serve`."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from narrows.model.replication import Strategy
from narrows.runtime.allocator import reuse_memory
from narrows.runtime.heap import collect_less_often, lasting
from narrows.runtime.open_files import allow_many_files

if TYPE_CHECKING:
    from narrows.runtime.launch import Launch

log = logging.getLogger("narrows")

_STRONG_TOKEN = 16


@click.command("serve")
@click.option("--site", metavar="NAME", help="This site's name, unique in the fleet.")
@click.option("--data", metavar="DIR", help="The data folder.")
@click.option("--listen", metavar="HOST:PORT", help="Default: 127.0.0.1:8420.")
@click.option("--parent", metavar="URL", help="The base URL of the site to dial.")
@click.option(
    "--peer",
    "peers",
    metavar="URL",
    multiple=True,
    callback=lambda _context, _option, urls: list(urls) or None,
    help="The base URL of a site to gossip with. Repeat it for several.",
)
@click.option("--services", metavar="A,B", help="Run only these services. Default: all.")
@click.option(
    "--config", type=click.Path(path_type=Path), envvar="NARROWS_CONFIG", help="A YAML file."
)
@click.option(
    "--replication",
    type=click.Choice(get_args(Strategy)),
    help="What to copy from the sites below. Default: learned.",
)
def command(config: Path | None, **flags: Any) -> None:
    """Run a site.

    Every setting can also come from the YAML file or a NARROWS_* variable.
    """
    # Recovery is safe to interrupt, and a container's first process would ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The event loop looks names up in half of these threads. With the default of 4, two names that
    # are slow to fail, such as those of stopped containers, hold up every other.
    os.environ.setdefault("UV_THREADPOOL_SIZE", "64")
    reuse_memory()
    collect_less_often()
    allow_many_files()

    with lasting():
        from narrows.runtime.launch import Launch
        from narrows.runtime.logs import start_logging
        from narrows.runtime.restarts import start_again
        from narrows.runtime.settings_sources import load_settings

    launch = Launch(lambda: load_settings(flags, config))
    start_logging(launch.settings)
    _warn_of_slips(launch)
    try:
        again = _serve(launch)
    except (Exception, SystemExit) as error:
        if not launch.trial or (isinstance(error, SystemExit) and not error.code):
            raise
        cause = "See its log." if isinstance(error, SystemExit) else str(error) or repr(error)
        log.error("Cannot run on the parent's settings", extra={"reason": cause})
        launch.fail(f"It could not start on them. {cause}")
        again = True
    if again:
        start_again()


def _warn_of_slips(launch: "Launch") -> None:
    from narrows.runtime.enrolment import read_enrolment
    from narrows.runtime.settings_sources import stray_variables

    own = launch.own
    if stray := stray_variables():
        log.warning("These variables are not settings, and do nothing: %s", ", ".join(stray))
    if own.token and len(own.token.get_secret_value()) < _STRONG_TOKEN:
        log.warning("The root token is short enough to guess. Use `openssl rand -hex 32`.")
    joined = (
        read_enrolment(own.data / "broker") if "broker" in (own.services or ["broker"]) else None
    )
    if joined and own.parent_token and own.parent_token.get_secret_value() != joined.parent_token:
        log.warning("The setting parent_token is used, not the one from `narrows join`. Unset it.")


def _serve(launch: "Launch") -> bool:
    """Returns whether to start again."""
    with lasting():
        from narrows.runtime.app import open_app
        from narrows.runtime.server import Server, listen
        from narrows.runtime.tls import serving

    settings = launch.settings
    cert, key = settings.tls_cert, settings.tls_key
    tls = serving(cert, key) if cert and key else None
    with open_app(settings, launch) as app, listen(*settings.address) as listener:
        scheme = "https" if tls else "http"
        log.info("Site %s is listening on %s://%s", settings.site, scheme, settings.listen)
        server = Server(app, tls)
        app.state.restarts.stop_server = server.stop
        signal.signal(signal.SIGTERM, server.handle_exit)
        server.run([listener])
    if app.state.restarts.wanted and not server.signalled:
        return True
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return False
