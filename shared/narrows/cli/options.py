"""Options that every command which calls a site has."""

import click

url = click.option(
    "--url",
    envvar="NARROWS_URL",
    default="http://127.0.0.1:8420",
    show_default=True,
    help="The site's base URL. Also NARROWS_URL.",
)
token = click.option(
    "--token", envvar="NARROWS_TOKEN", help="The site's token, if it has one. Also NARROWS_TOKEN."
)
