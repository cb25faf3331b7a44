"""Finding `narrows` commands in shell text, and parsing them without running them."""

import re
import shlex

import click

from narrows.cli import main

_START = re.compile(r"(?:^|[ (]|\.venv/bin/)narrows +(?=[a-z-])", re.M)
_FILES = click.Path | click.File


def commands_in(text):
    """The arguments of each."""
    text = re.sub(r"(^|\s)# .*", "", text.replace("\\\n", " "))
    for start in _START.finditer(text):
        lexer = shlex.shlex(text[start.end() :], posix=True, punctuation_chars="();<>|&\n")
        lexer.whitespace, lexer.whitespace_split, lexer.commenters = " ", True, ""
        arguments = []
        for word in lexer:
            if word == "<(":
                arguments.append("/dev/fd/63")
            if word and not word.strip(lexer.punctuation_chars):
                break
            arguments.append(word)
        yield arguments


def parse(arguments, command=main, parent=None):
    """Raises click's UsageError as the command would, but lets files and variables be absent."""
    context = click.Context(command, parent, **command.context_settings)
    given, rest, _ = command.make_parser(context).parse_args(list(arguments))
    for parameter in command.params:
        value = given.get(parameter.name)
        if not isinstance(value, str | list | tuple) or not value:
            if parameter.required:
                raise click.MissingParameter(ctx=context, param=parameter)
        elif not (isinstance(parameter.type, _FILES) or re.search("[$@]", str(value))):
            parameter.type_cast_value(context, value)
    if rest and isinstance(command, click.Group):
        _, below, rest = command.resolve_command(context, rest)
        parse(rest, below, context)
    elif rest:
        raise click.UsageError(f"Unexpected arguments: {rest}")
