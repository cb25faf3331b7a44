"""Fuzzes parsers, and prints a line of JSON for each. Run it as `python -m tests.fuzz.parsers`."""

import faulthandler
import json
import logging
import os
import signal
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from random import Random

import click

from tests.fuzz.judge import Judge
from tests.fuzz.mutation import mutated, with_odd_value


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--inputs", default=100, help="How many seeded mutations each target gets.")
@click.option("--guided", type=float, help="CPU-seconds with atheris, for each target in turn.")
def main(folder, names, inputs, guided):
    """Fuzz the targets NAMES, or all. Inputs that show a fault are kept in FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    faulthandler.enable()
    logging.disable()
    with _instrumenting() if guided else nullcontext():
        from tests.fuzz.targets import TARGETS

    # Each fork would otherwise import what Arrow imports on first use.
    TARGETS["table"].read(TARGETS["table"].seeds()[-1])
    failed = False
    for name in names or TARGETS:
        if guided:
            failed |= _in_a_fork(_guide, name, TARGETS[name], folder, guided)
        else:
            failed |= _in_a_fork(_mutate, name, TARGETS[name], folder, inputs)
    sys.exit(failed)


def _in_a_fork(fuzz, name, *arguments):
    """So that a crash costs one target alone. Returns whether it failed."""
    if not (child := os.fork()):
        fuzz(name, *arguments)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code not in (0, 1):
        what = f"ended with {signal.Signals(-code).name if code < 0 else code}"
        print(json.dumps({"target": name, "faults": {what: f"{name}.running"}}), flush=True)
    return code != 0


def _report(judge):
    print(json.dumps(judge.finish() | {"cpu_s": round(time.process_time(), 2)}), flush=True)
    os._exit(bool(judge.faults))


def _mutate(name, target, folder, inputs):
    seeds, draw = target.seeds(), Random(name)
    for seed in seeds:
        target.read(seed)
    judge = Judge(name, target, folder)
    for _ in range(inputs):
        judge(_damaged(draw.choice(seeds), draw, seeds))
    _report(judge)


def _damaged(seed, draw, seeds):
    """Few changes to its bytes leave JSON whole, so its values are changed too."""
    head, newline, document = seed.rpartition(b"\n")
    if document[:1] in (b"{", b"[") and draw.random() < 0.6:
        with suppress(ValueError):
            return head + newline + json.dumps(with_odd_value(json.loads(document), draw)).encode()
    return mutated(seed, draw, seeds)


def _instrumenting():
    import atheris

    packages = Path(__file__).parents[2].glob("s*/narrows*")
    return atheris.instrument_imports(include=[one.name for one in packages])


def _guide(name, target, folder, seconds):
    import atheris

    (corpus := folder / "corpus" / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    judge, end = Judge(name, target, folder), time.process_time() + seconds

    def run(content):
        judge(content)
        # libFuzzer never returns.
        if time.process_time() > end:
            _report(judge)

    options = ["-verbosity=0", "-max_len=16384", f"-artifact_prefix={folder}/{name}-"]
    atheris.Setup([name, str(corpus), *options], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
