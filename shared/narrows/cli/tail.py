"""`narrows tail`."""

import time
from collections.abc import Iterator
from typing import Any, BinaryIO

import click
import orjson

from narrows.cli import options
from narrows.cli.answers import print_raw
from narrows.client import Client
from narrows.formats.documents import MAX_SPEC_BYTES
from narrows.model.errors import Unavailable, from_problem
from narrows.model.names import printable

_RETRY_S = 1


@click.command("tail")
@click.argument("pipeline", required=False)
@click.argument("output", required=False)
@click.option("--file", "-f", type=click.File("rb"), help="Run this ad hoc query instead.")
@click.option("--history", is_flag=True, help="Begin with the rows that the output keeps.")
@click.option("--limit", "-n", type=click.IntRange(1), help="End after so many rows.")
@options.at_a_site
def command(
    pipeline: str | None,
    output: str | None,
    file: BinaryIO | None,
    history: bool,
    limit: int | None,
    url: str,
    token: str | None,
    ca: str | None,
) -> None:
    """Follow a pipeline's output, as one line of JSON for each row."""
    if (pipeline is None) == (file is None):
        raise click.UsageError("Give either PIPELINE or --file.")
    with Client(url, token, ca=ca) as client:
        if file:
            batches = _rows(
                client._events("POST", "/v1/tail", content=file.read(MAX_SPEC_BYTES + 1))
            )
        else:
            given = {"pipeline": pipeline, "output": output, "history": history}
            batches = _rows(_resuming(client, {k: v for k, v in given.items() if v}))
        for rows in batches:
            print_raw(b"".join(orjson.dumps(row) + b"\n" for row in rows[:limit]))
            if limit is not None and (limit := limit - len(rows)) <= 0:
                return
        raise Unavailable("The site has ended the connection.")


def _resuming(client: Client, params: dict[str, Any]) -> Iterator[dict[str, str]]:
    """Once attached, it waits out any outage, and goes on from the last event."""
    headers, was_attached, has_complained = dict[str, str](), False, False
    while True:
        try:
            for event in client._events("GET", "/v1/tail", params=params, headers=headers):
                was_attached, has_complained = True, False
                headers |= {"last-event-id": event["id"]} if "id" in event else {}
                _check(event)
                yield event
        except Unavailable as error:
            if not was_attached:
                raise
            if not has_complained:
                click.echo(f"Waiting for the site. {printable(error.detail)}", err=True)
            has_complained = True
        time.sleep(_RETRY_S)


def _rows(events: Iterator[dict[str, str]]) -> Iterator[list[Any]]:
    for event in events:
        _check(event)
        data = orjson.loads(event["data"])
        if event["event"] == "rows":
            yield data
        elif event["event"] == "gap":
            click.echo(printable(data["detail"]), err=True)
        elif event["event"] == "dead":
            for letter in data:
                click.echo(
                    printable(f"Left out at {letter['place']}: {letter['reason']}"), err=True
                )


def _check(event: dict[str, str]) -> None:
    if event["event"] == "end":
        problem = orjson.loads(event["data"])
        raise from_problem(problem["status"], problem)
