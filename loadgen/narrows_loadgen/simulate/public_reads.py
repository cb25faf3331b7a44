"""Two public access traces as reads of partitions."""

from pathlib import Path

import pyarrow as pa
import pyarrow.csv as arrow_csv

from narrows.algorithms.replication.history import Read
from narrows.model.errors import BadInput

_WINDOWS = 8
_BLOCK_BYTES = 512
_PARTITION_BYTES = 1 << 20


def cloud_physics_windows(folder: Path, *, by_time: bool = False) -> list[list[Read]]:
    """A virtual disk's reads and writes. Each MiB is a partition, and a stream of its own.

    The windows hold equally many reads or, `by_time`, last equally long.
    """
    rows = _rows(folder, "cloudPhysicsIO.csv", ["time", "lbn", "size"], ",", has_header=True)
    reads = []
    for time, block, size in rows:
        name = str(int(block) * _BLOCK_BYTES // _PARTITION_BYTES)
        reads.append(Read(float(time), name, name, _PARTITION_BYTES, float(size)))
    # The whole disk is there in every window, and `replicate-all` pays for it.
    partitions = dict.fromkeys((r.stream, r.partition, r.partition_bytes) for r in reads)
    return [
        window + [Read(window[-1].time, *each, 0) for each in partitions]
        for window in _in_windows(reads, by_time=by_time)
    ]


def facebook_windows(folder: Path) -> list[list[Read]]:
    """A day of Hadoop jobs, as one stream.

    An input path is a partition, as large as the most that a job read of it. A job's input is
    the result.
    """
    name = "FB-2010_samples_24_times_1hr_withInputPaths_0.tsv"
    rows = _rows(folder, name, ["f1", "f6", "f3"], "\t", has_header=False)
    sizes: dict[str, float] = {}
    for _, path, size in rows:
        sizes[path] = max(sizes.get(path, 0), float(size))
    reads = [Read(float(time), "jobs", path, sizes[path], float(size)) for time, path, size in rows]
    return _in_windows(reads, by_time=False)


def _rows(
    folder: Path, name: str, columns: list[str], separator: str, *, has_header: bool
) -> list[tuple[str, ...]]:
    paths = [folder / "access-traces" / f"{name}{suffix}" for suffix in ("", ".gz")]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        raise BadInput(f"The folder of public data lacks access-traces/{name}, plain or gzipped.")
    try:
        table = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(autogenerate_column_names=not has_header),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(include_columns=columns, default_column_type=pa.string()),
        )
    except (OSError, pa.ArrowException) as error:
        raise BadInput(f"{name} is not as published: {str(error)[:200]!r}") from None
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _in_windows(reads: list[Read], *, by_time: bool) -> list[list[Read]]:
    reads.sort(key=lambda read: read.time)
    first, span = reads[0].time, reads[-1].time - reads[0].time
    windows: list[list[Read]] = [[] for _ in range(_WINDOWS)]
    for place, read in enumerate(reads):
        done, whole = (read.time - first, span) if by_time else (place, len(reads))
        windows[min(int(done * _WINDOWS // whole), _WINDOWS - 1)].append(read)
    return windows
