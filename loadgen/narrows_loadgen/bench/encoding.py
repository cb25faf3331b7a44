"""What a value costs on the socket, when a cloud copies a plant's partitions."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from narrows.formats.wire.baseline import as_lines, gzipped_size
from narrows.importer import read_file
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.names import NANOS, SITE, TIME
from narrows_loadgen.bench.peers.workload import LINES_PER_REQUEST
from narrows_loadgen.demo.oracle import difference
from narrows_loadgen.demo.replay import joined
from narrows_loadgen.demo.run import Run
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import TAGS, Plant


@dataclass(frozen=True)
class Sample:
    name: str
    table: pa.Table
    tags: Sequence[str]
    files: Sequence[Path] = ()
    """What to import. Without any, the rows are written as line protocol."""


@dataclass(frozen=True)
class Result:
    name: str
    rows: int
    values: int
    """Cells of fields that are not NULL. Time and tags cost bytes, and are no values."""
    socket_bytes: int
    forwarding_bytes: int


def plant_sample(machines: int, minutes: int) -> Sample:
    rows = Plant(machines).advance(60 * minutes)
    return Sample(f"{machines} machines, {minutes} minutes", rows, TAGS)


def files_sample(path: Path) -> Sample:
    inside = (one for one in path.rglob("*") if one.is_file() and not one.name.startswith("."))
    files = sorted(inside) if path.is_dir() else [path]
    batches = [batch for file in files for batch in read_file(file)]
    if not any(len(batch.table) for batch in batches):
        raise BadInput(f"{path} has no rows.")
    tags = list(dict.fromkeys(tag for batch in batches for tag in batch.tags))
    try:
        sample = Sample(path.name, joined([batch.table for batch in batches]), tags, files)
    except pa.ArrowException as error:
        raise BadInput(f"The files in {path} do not form one stream: {error}") from error
    if not _values(sample):
        raise BadInput(f"{path} has no values beside its times.")
    return sample


def measure(folder: Path, samples: Sequence[Sample]) -> list[Result]:
    """Raises NarrowsError unless the cloud afterwards gives every value, bit for bit."""
    results, copied = [], 0
    with Fleet(folder) as fleet:
        run = Run(fleet, "ship-only", ["plant"])
        fleet.wait()
        for number, sample in enumerate(samples):
            stream = f"sample_{number}"
            forwarding_bytes = _load(run.plants[0], stream, sample)
            before, copied = run.settled_bytes(), copied + len(sample.table)
            url = f"{run.cloud.url}/v1/resources/replication-policy/{stream}"
            policy = {"strategy": "replicate-all", "stream": stream}
            run.cloud.http.put(url, json=policy).raise_for_status()
            run.await_copies(copied)
            socket_bytes = run.settled_bytes() - before

            answer = run.cloud.query_table(f"SELECT * EXCLUDE ({SITE}) FROM {stream}")
            if fault := difference(_bits(sample.table), _bits(answer)):
                raise NarrowsError(f"The copy of {sample.name} is wrong: {fault}.")
            counts = len(sample.table), _values(sample), socket_bytes, forwarding_bytes
            results.append(Result(sample.name, *counts))
    return results


def _load(plant: Site, stream: str, sample: Sample) -> int:
    """Store and seal the rows. Returns what forwarding them would cost."""
    forwarding_bytes = 0
    for start in range(0, len(sample.table), LINES_PER_REQUEST):
        lines = as_lines(stream, sample.table.slice(start, LINES_PER_REQUEST), sample.tags)
        forwarding_bytes += gzipped_size(lines)
        if not sample.files:
            plant.client.write_lines(lines)
    if sample.files:
        command = [sys.executable, "-m", "narrows", "import", f"--url={plant.url}"]
        command += [f"--stream={stream}", "--", *map(str, sample.files)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise BadInput(f"{sample.name} cannot be imported. {done.stderr}")
    plant.client.flush()
    stored = plant.client.query(f"SELECT count(*) FROM {stream}")["rows"][0][0]
    if stored != len(sample.table):
        raise BadInput(
            f"{sample.name} has {len(sample.table)} rows, of which {stored} were stored. "
            "Give files in which no row repeats another."
        )
    return forwarding_bytes


def _values(sample: Sample) -> int:
    fields = set(sample.table.column_names) - {TIME, NANOS, *sample.tags}
    return sum(len(sample.table) - sample.table[name].null_count for name in fields)


def _bits(table: pa.Table) -> pa.Table:
    """Floats as integers, which are compared exactly. A column without values is not stored."""
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    return pa.table(
        {
            name: column.view("int64") if pa.types.is_floating(column.type) else column
            for name, column in columns.items()
            if column.null_count < len(column)
        }
    )
