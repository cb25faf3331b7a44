"""The prompt of `narrows query`."""

from collections.abc import Callable

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from narrows.cli.completion import SqlCompleter
from narrows.cli.history import open_history
from narrows.cli.site_names import SiteNames
from narrows.cli.statements import split
from narrows.model.errors import NarrowsError


def converse(run: Callable[[str], None], names: SiteNames) -> None:
    """Until the user leaves. `run` prints a statement's answer, or raises a printable error."""
    click.echo(
        "End a statement with ; and leave with Ctrl-D. Tab completes. Try SHOW TABLES;", err=True
    )
    session: PromptSession[str] = PromptSession(
        "narrows> ",
        prompt_continuation="    ...> ",
        multiline=True,
        key_bindings=_keys(),
        history=open_history(),
        completer=SqlCompleter(names.latest),
        enable_suspend=True,
        output=create_output(always_prefer_tty=True),
    )
    while True:
        try:
            names.latest()
            for statement in split(session.prompt()):
                if statement.leaves:
                    return
                _run_until_interrupted(run, statement.sql)
                if statement.sql.lower().startswith("show"):
                    names.expire()  # What the user has just been shown should complete.
        except NarrowsError as error:
            click.echo(f"Error: {error.detail}", err=True)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _run_until_interrupted(run: Callable[[str], None], sql: str) -> None:
    try:
        run(sql)
    except KeyboardInterrupt:
        # The interrupt has closed the connection, on which the site stops the query.
        click.echo("\nCancelled.", err=True)
        raise


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        statements = split(buffer.text)
        if not statements or statements[-1].is_ended or statements[-1].leaves:
            buffer.validate_and_handle()
        elif buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        else:
            buffer.newline()

    return keys
