"""`narrows faults`."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import click
import orjson

from narrows.model.errors import NarrowsError
from narrows_loadgen.faults.history import History
from narrows_loadgen.faults.schedule import KINDS, plan
from narrows_loadgen.scratch import scratch_folder


@click.command("faults", context_settings={"show_default": True})
@click.option("--seed", type=int, default=0, help="Fixes the schedule of faults.")
@click.option("--faults", type=click.IntRange(1, 2000), default=30, help="How many to schedule.")
@click.option(
    "--only", type=click.Choice(list(KINDS)), multiple=True, help="Repeat it for several kinds."
)
@click.option("--power-cuts", is_flag=True, help="Each kill also discards what was not synced.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to put the logs, data and history of a run that does not pass.",
)
@click.option(
    "--kafka-libs",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=".ci/kafka/libs",
    envvar="KAFKA_LIBS",
    show_envvar=True,
    help="Kafka's jars.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(
    seed: int,
    faults: int,
    only: tuple[str, ...],
    power_cuts: bool,
    keep: Path | None,
    kafka_libs: Path,
    as_json: bool,
) -> None:
    """Write to and query three sites while they are made to fail, and check every answer.

    It starts the sites itself, on loopback and in a temporary folder.
    """
    from narrows_loadgen.faults import report, rig, run

    say = partial(click.echo, err=True)
    kinds = set(only or KINDS.keys() - {"power-cut"})
    if power_cuts:
        kinds = kinds - {"kill"} | {"power-cut"}
    if keep:
        keep.mkdir(parents=True, exist_ok=True)

    with scratch_folder("narrows-faults-") as folder:
        left_out = rig.lacking(sorted(kinds), kafka_libs)
        for kind, reason in left_out.items():
            if kind == "power-cut" or kinds == left_out.keys():
                raise NarrowsError(f"Cannot do {kind}: {reason}.")
            say(f"Leaving out {kind}: {reason}.")
        history, has_passed = History(), False
        try:
            episodes = plan(seed, faults, kinds - left_out.keys())
            run.run(folder, episodes, seed, kafka_libs, history, say)
            summary = {"seed": seed, "left_out": left_out} | report.summarise(history)
            has_passed = bool(summary["passed"])
        finally:
            if keep and not has_passed:
                say(f"The run is kept in {_keep(folder, history, keep)}")
    click.echo(json.dumps(summary, indent=2) if as_json else report.text(summary))
    if not has_passed:
        raise SystemExit(1)


def _keep(folder: Path, history: History, under: Path) -> Path:
    kept = Path(tempfile.mkdtemp(prefix="run-", dir=under))
    (kept / "history.json").write_bytes(orjson.dumps(history, default=list))
    for path in folder.iterdir():
        shutil.move(path, kept)
    return kept
