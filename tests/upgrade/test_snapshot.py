"""The declared surface keeps to the snapshot, and the snapshot tells a break from an addition."""

import re
from importlib import import_module
from pathlib import Path
from typing import Literal

import click
import pytest
from pydantic import Field, create_model

import narrows
from tests.upgrade import facts, snapshot
from tests.upgrade.declared_surface import PUBLIC_MODULES, declared, of_command, of_function
from tests.upgrade.schemas import of_examples, of_schema

ROOT = Path(__file__).parents[2]


def test_commands_settings_specs_and_python_keep_to_the_snapshot():
    snapshot.check(declared())


def test_the_docs_and_examples_import_only_what_is_public():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    text = "\n".join(path.read_text() for path in files)
    imports = re.findall(r"^from (narrows\S*) import (.*)", text, re.MULTILINE)
    assert {module for module, _ in imports} == set(PUBLIC_MODULES)
    for module, names in imports:
        assert set(names.split(", ")) <= set(import_module(module).__all__)
        assert f"`{module}`" in narrows.__doc__


def sent(**fields):
    return of_schema("m", create_model("M", **fields).model_json_schema())


def got(**fields):
    return of_schema("m", create_model("M", **fields).model_json_schema(), sent=False)


def shown(*examples):
    return of_examples("m", examples, keyed=["by_site"])


def flags(*parameters):
    return of_command("c", click.Command("c", params=list(parameters)))


def flag(name="--a", **traits):
    return flags(click.Option([name], **traits))


def function(given):
    return of_function("f", given)


Inner = create_model("Inner", x=(int, ...))

BREAKS = [
    (sent(a=(int, 1)), sent(b=(int, 1)), "m a: is gone"),
    (sent(a=(Inner, ...)), sent(), "m a: is gone"),
    (sent(), sent(a=(int, ...)), "m a: is new and required"),
    (sent(a=(int, 1)), sent(a=(int, 2)), "m a: its default was 1, and is 2"),
    (sent(a=(int | bool, 1)), sent(a=(int | bool, True)), "m a: its default was 1, and is true"),
    (sent(a=(float, ...)), sent(a=(int, ...)), "m a: no longer takes number"),
    (sent(a=(object, ...)), sent(a=(int, ...)), "m a: no longer takes any"),
    (sent(a=(list[int | str], ...)), sent(a=(list[int], ...)), "m a []: no longer takes string"),
    (sent(a=(Literal[1, 2], ...)), sent(a=(Literal[1], ...)), "m a: no longer takes =2"),
    (sent(a=(int, Field(le=9))), sent(a=(int, Field(le=8))), "m a: now takes at most 8"),
    (sent(a=(int, ...)), sent(a=(int, Field(ge=0))), "m a: now takes at least 0"),
    (
        sent(a=(str, ...)),
        sent(a=(str, Field(pattern="x"))),
        'm a: its pattern was null, and is "x"',
    ),
    (got(a=(int, ...)), got(a=(int | None, ...)), "m a: may now give null"),
    (got(a=(int, ...)), got(a=(int, 1)), "m a: may now be absent"),
    (shown({"a": 1, "b": 2}), shown({"b": 2}), "m a: is gone"),
    (shown([{"a": 1}]), shown([{"a": "1"}]), "m [] a: may now give string"),
    (shown({"a": 1}), {}, "m: is gone"),
    (flag(), flag("--b"), "c --a: is gone"),
    (flag(multiple=True), flag(), "c --a: no longer takes several"),
    (flag(is_flag=True, default=False), flag(default=False), "c --a: no longer takes nothing"),
    (flag(type=click.Choice("xy")), flag(type=click.Choice("x")), 'c --a: no longer takes ="y"'),
    (flags(), flags(click.Argument(["file"])), "c <1>: is new and required"),
    (function(lambda a=1: 0), function(lambda a: 0), "f (a): is now required"),
    (function(lambda a: 0), function(lambda *, a: 0), "f (a): its position was 1, and is null"),
]
ADDITIONS = [
    (sent(), sent(a=(int, 1))),
    (sent(), sent(a=(Inner | None, None))),
    (sent(a=(int, ...)), sent(a=(int, 1))),
    (sent(a=(int, ...)), sent(a=(float, ...))),
    (sent(a=(Literal["x"], ...)), sent(a=(str, ...))),
    (sent(a=(int, Field(le=9))), sent(a=(int, ...))),
    (got(), got(a=(int, ...))),
    (shown({"b": 2}), shown({"a": 1, "b": 2})),
    (flags(), flag()),
    (function(lambda a: 0), function(lambda a, b=1: 0)),
]
NO_CHANGES = [
    (shown({"a": [{"b": 1}]}), shown({"a": []})),
    (shown({"a": {"b": 1}}), shown({"a": None})),
    (shown({"by_site": {"x": 1}}), shown({"by_site": {"y": 1.5}})),
    (flags(click.Argument(["file"])), flags(click.Argument(["path"]))),
]


@pytest.mark.parametrize(("old", "new", "named"), BREAKS)
def test_a_break_is_named_and_cannot_be_recorded(tmp_path, old, new, named):
    snapshot.refresh({"part": old}, tmp_path)
    with pytest.raises(AssertionError, match=re.escape(f"part: {named}")):
        snapshot.check({"part": new}, tmp_path)
    with pytest.raises(SystemExit, match=re.escape(f"part: {named}")):
        snapshot.refresh({"part": new}, tmp_path)
    assert (tmp_path / "part.txt").read_text() == facts.render(old)


@pytest.mark.parametrize(("old", "new"), ADDITIONS)
def test_an_addition_asks_to_be_recorded(tmp_path, old, new):
    snapshot.refresh({"part": old}, tmp_path)
    with pytest.raises(AssertionError, match="make snapshot"):
        snapshot.check({"part": new}, tmp_path)
    snapshot.refresh({"part": new}, tmp_path)
    snapshot.check({"part": new}, tmp_path)


@pytest.mark.parametrize(("one", "other"), NO_CHANGES)
def test_what_an_example_does_not_show_is_neither(one, other):
    for old, new in ((one, other), (other, one)):
        assert facts.breaks(old, new) == facts.additions(old, new) == []
        assert facts.merged(old, new).keys() >= old.keys()
