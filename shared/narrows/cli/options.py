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
    "--token", envvar="NARROWS_TOKEN", help="A token, if the site needs one. Also NARROWS_TOKEN."
)
ca = click.option(
    "--ca",
    envvar="NARROWS_TLS_CA",
    metavar="FILE",
    help="The certificate of a private authority to trust. Also NARROWS_TLS_CA.",
)
