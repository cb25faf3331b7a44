"""`narrows simulate topk`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
from click.core import ParameterSource

from narrows.cli import options, terminal
from narrows.model.errors import TooLarge
from narrows.model.link import MAX_SITES
from narrows.model.topk import MAX_K, Algorithm
from narrows_loadgen.simulate import flags
from narrows_loadgen.simulate.plots import Panel, bar, check_plot_file, save_bars

if TYPE_CHECKING:
    import pyarrow as pa

    from narrows_loadgen.simulate.topk.comparison import Figures

SPLITS = ("uniform", "exponential", "pareto", "hide-object", "hide-difference")
MAX_CASES = 30

_OF_FILES = ("key", "score", "encoding", "decimal")
_OF_SPLITS = ("split", "alpha", "nodes", "keys", "key_form", "fractions")

_Runs = Iterator[Mapping[str, "pa.Table"]]


def _one_of(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


@click.command("topk", context_settings={"show_default": True})
@click.option(
    "--split", type=_one_of(*SPLITS), multiple=True, default=SPLITS[:1], help="Repeatable."
)
@click.option(
    "--alpha",
    type=flags.Number(0, 10),
    multiple=True,
    default=[1.0],
    help="The power law's exponent. Repeatable.",
)
@click.option("--nodes", type=click.IntRange(1, MAX_SITES), default=25)
@click.option("--keys", type=click.IntRange(1, 1_000_000), default=10_000, help="How many.")
@click.option(
    "--key-form",
    type=_one_of("path", "uuid", "integer"),
    default="path",
    help="A path has 30 bytes.",
)
@click.option("--fractions", is_flag=True, help="Do not round scores to whole numbers.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="In place of a split: a CSV file for each node. They may be gzipped.",
)
@click.option(
    "--key",
    metavar="COLUMN",
    multiple=True,
    help="Of the files, by name or, without a header, by number. Repeat it for several.",
)
@click.option("--score", metavar="COLUMN", help="The one to add up. Without it, rows are counted.")
@click.option("--encoding", callback=options.an_encoding, default="utf-8", help="The files'.")
@click.option("--decimal", type=click.Choice(".,"), help="Their decimal mark, if it is in doubt.")
@click.option("-k", "--k", type=click.IntRange(1, MAX_K), default=100)
@click.option(
    "--algorithm",
    "algorithms",
    type=_one_of(*get_args(Algorithm)),
    multiple=True,
    help="Repeatable. By default, all.",
)
@click.option(
    "--error-budget",
    type=flags.Number(0, 1e6, min_open=True),
    help="The mean rank error that 1pa and 2pa choose their depth for.",
)
@click.option("--runs", type=click.IntRange(1, 1000), default=1, help="To average over.")
@click.option("--seed", type=click.IntRange(0), default=0)
@flags.plot
@flags.as_json
@click.pass_context
def command(context: click.Context, /, **given: Any) -> None:
    """The bytes, rounds and rank error of each top-k algorithm."""
    from narrows_loadgen.simulate.topk.comparison import compare

    for name in _OF_SPLITS if given["folder"] else _OF_FILES:
        if context.get_parameter_source(name) != ParameterSource.DEFAULT:
            verb = "does not go with" if given["folder"] else "needs"
            raise click.UsageError(f"--{name.replace('_', '-')} {verb} --folder.")
    if given["plot"]:
        check_plot_file(given["plot"])
    algorithms = tuple(dict.fromkeys(given["algorithms"] or get_args(Algorithm)))
    terms = {name: given[name] for name in ("k", "seed", "error_budget")}
    report = []
    for case, title, runs in _from_files(**given) if given["folder"] else _from_splits(**given):
        report.append((case, title, figures := compare(runs, algorithms, **terms)))
        if not given["as_json"]:
            _show(title, figures)
    if given["plot"]:
        save_bars(given["plot"], {title: _panels(figures) for _, title, figures in report})
    if given["as_json"]:
        cases = [{**case, "algorithms": figures} for case, _, figures in report]
        click.echo(json.dumps({"k": given["k"], "cases": cases}, indent=2, default=asdict))


def _from_splits(
    split: tuple[str, ...], alpha: tuple[float, ...], runs: int, seed: int, **given: Any
) -> Iterator[tuple[dict[str, Any], str, _Runs]]:
    from narrows_loadgen.simulate.topk.node_files import MAX_SCORES
    from narrows_loadgen.simulate.topk.splits import PowerLaw

    shape = {name: given[name] for name in ("keys", "nodes", "k", "key_form", "fractions")}
    if shape["keys"] * shape["nodes"] > MAX_SCORES:
        raise TooLarge(f"--keys times --nodes is past the limit of {MAX_SCORES:,}. Lower one.")
    if len(cases := dict.fromkeys(product(split, alpha))) > MAX_CASES:
        raise TooLarge(f"The splits times the alphas are past the limit of {MAX_CASES}.")
    for name, exponent in cases:
        law = PowerLaw(name, exponent, **shape)
        title = (
            f"{name} split, alpha {exponent:g}: the top {law.k:,} of {law.keys:,} keys "
            f"on {law.nodes:,} nodes"
        )
        yield {"split": name, "alpha": exponent}, title, map(law.lists, range(seed, seed + runs))


def _from_files(
    folder: Path, key: tuple[str, ...], score: str | None, encoding: str, **given: Any
) -> Iterator[tuple[dict[str, Any], str, _Runs]]:
    from narrows_loadgen.simulate.topk.node_files import NodeFiles

    files = NodeFiles(key, score, encoding, given["decimal"])
    lists = files.lists(folder)
    for warning in files.warnings:
        click.echo(f"Warning: {warning}", err=True)
    scores = sum(map(len, lists.values()))
    title = f"The top {given['k']:,} of {scores:,} scores on {len(lists):,} nodes"
    yield {"nodes": len(lists), "scores": scores}, title, iter([lists] * given["runs"])


def _show(title: str, found: Mapping[Algorithm, "Figures"]) -> None:
    console, base = terminal.console(), found.get("tput")
    heads = ["Bytes", "Over tput", "Items", "Rounds", "Rank error", "Proven"]
    table = terminal.table(["Algorithm"], heads, [])
    table.add_column(no_wrap=True, overflow="crop")
    # Beside one that sends nearly everything, no other bar would show. It is cut short.
    sizes = [one.bytes for one in found.values()]
    longest = min(max(sizes), 5 * min(sizes))
    for name, one in found.items():
        table.add_row(
            name,
            f"{one.bytes:,.0f}",
            f"{one.bytes / base.bytes:.2f}" if base else "-",
            f"{one.items:,.0f}",
            f"{one.rounds:.3g}",
            f"{one.rank_error:.3f}",
            f"{one.exact:.0%}",
            bar(min(one.bytes, longest), longest, console.encoding) + "..." * (one.bytes > longest),
        )
    console.print(title, "", table, "", sep="\n")


def _panels(found: Mapping[Algorithm, "Figures"]) -> list[Panel]:
    return [
        Panel("Bytes, both ways", {name: one.bytes for name, one in found.items()}, log=True),
        Panel("Rounds", {name: one.rounds for name, one in found.items()}),
        Panel("Weighted rank error", {name: one.rank_error for name, one in found.items()}),
    ]
