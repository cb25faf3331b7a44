"""Every fenced block of the README and of docs/*.md is accounted for in this folder.

To add a page or a block, name it at the top of any test_*.py here, in one of three ways:

    WRITE = block("api.md", "words that only this block has")   # a test of that file uses it
    ELSEWHERE = {block(...): "tests/senders/test_prometheus.py::test_name"}   # that test does
    NOT_RUN = {block(...): "why CI cannot run it"}

A test runs a block with the `user` fixture (user.py), against sites of `fleet` or `shared_fleet`
or those that the page starts, and checks what the page says will be seen. samples.py compares a
shown answer with a real one. test_readme.py is a short example.
"""

import re
from importlib import import_module
from pathlib import Path

import click
import pytest

from tests.manual.blocks import PAGES, ROOT, Block, blocks_of
from tests.manual.commands import commands_in, parse

FILES = sorted(set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)})


def names_in(file):
    return vars(import_module(f"tests.manual.{file.stem}"))


def listed(name):
    return {one: said for file in FILES for one, said in names_in(file).get(name, {}).items()}


def used():
    return {
        value
        for file in FILES
        for name, value in names_in(file).items()
        if isinstance(value, Block) and len(re.findall(rf"\b{name}\b", file.read_text())) > 1
    }


@pytest.fixture(scope="module")
def accounted():
    return used() | listed("ELSEWHERE").keys() | listed("NOT_RUN").keys()


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_accounted_for(page, accounted):
    assert 2 * len(blocks_of(page)) == len(re.findall("^ *```", PAGES[page].read_text(), re.M))
    assert [one for one in blocks_of(page) if one not in accounted] == [], __doc__


def test_the_tests_that_are_named_exist():
    for test in listed("ELSEWHERE").values():
        file, name = test.split("::")
        assert f"def {name}(" in (ROOT / file).read_text(), test


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses(page):
    for one in blocks_of(page):
        typed = "".join(command for command, _ in one.exchanges())
        for arguments in commands_in(one.text if one.language == "sh" else typed):
            try:
                parse(arguments)
            except click.UsageError as error:
                pytest.fail(f"{one}: narrows {arguments}: {error.format_message()}")


@pytest.mark.parametrize(
    "wrong",
    [
        "narrows nothing",
        "x=$(narrows token create me --scop read)",
        "narrows query 'SELECT 1' \\\n  --format xml | head",
        "docker compose exec cloud narrows retire",
        ".venv/bin/narrows archive list all  # of them",
    ],
)
def test_a_wrong_command_is_noticed(wrong):
    (arguments,) = commands_in(wrong)
    with pytest.raises(click.UsageError):
        parse(arguments)
