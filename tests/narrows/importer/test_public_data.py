"""Real files through a real site, against the csv module and strptime."""

import csv
import gzip
import re
from datetime import datetime

import pytest

from tests.narrows.formats.rows.bodies import ns

ISO = "%Y-%m-%d %H:%M:%S"
# Separator, lines above and below the header, time columns, time format, missing values, rows.
SENSORS = {
    "skab": (";", 0, 0, 1, ISO, [], 46_806),
    "ett": (",", 0, 0, 1, ISO, [], 34_840),
    "steel-plant": (",", 0, 0, 1, "%d/%m/%Y %H:%M", [], 35_040),
    "air-quality": (";", 0, 0, 2, "%d/%m/%Y %H.%M.%S", ["-200", "-200,0"], 9_357),
    "promice-toa5": (",", 1, 2, 1, ISO, ["NAN"], 16_778),
}


def lines_of(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode("utf-8-sig").splitlines()


def value_of(cell, missing):
    try:
        return None if cell in ("", *missing) else float(cell.replace(",", "."))
    except ValueError:
        return cell


def stored_rows(site, stream, names):
    columns = "".join(f', "{name}"' for name in names)
    sql = f'SELECT epoch_us(time) * 1000{columns} FROM "{stream}"'
    return site.client.query(sql)["rows"]


def by_time(rows):
    return sorted(rows, key=lambda row: (row[0], [(v is None, v) for v in row[1:]]))


def test_every_folder_is_covered(public_data):
    assert {folder.name for folder in (public_data / "sensors").iterdir()} == SENSORS.keys()


@pytest.mark.parametrize("folder", SENSORS)
def test_sensor_files(public_data, stream, folder):
    separator, above, below, time_width, form, missing, count = SENSORS[folder]
    base, total = stream.name, 0
    paths = sorted(path for path in (public_data / "sensors" / folder).rglob("*") if path.is_file())
    for number, path in enumerate(paths):
        header, *rows = csv.reader(lines_of(path)[above:], delimiter=separator)
        names = [name for name in header[time_width:] if name.strip(",")]
        expected = [
            [
                ns(datetime.strptime(" ".join(row[:time_width]), form)),
                *(value_of(cell, missing) for cell in row[time_width:][: len(names)]),
            ]
            for row in rows[below:]
            if row[0]
        ]
        stream.name = f"{base}_{number}"
        stream.load(path, *(["--null", "-200"] if folder == "air-quality" else []))
        assert by_time(stored_rows(stream.site, stream.name, names)) == by_time(expected), path
        total += len(expected)
    assert total == count


def test_line_protocol_files(public_data, import_site, run_import):
    points = {}
    paths = sorted((public_data / "line-protocol").iterdir())
    for line in (line for path in paths for line in lines_of(path) if line):
        series, values, stamp = re.fullmatch(r"((?:\\ |\S)+) (.*) (\d+)", line).groups()
        measurement, *tags = series.replace("\\ ", " ").split(",")
        point = points.setdefault(measurement, {}).setdefault((int(stamp), *sorted(tags)), {})
        point.update(tag.split("=") for tag in tags)
        for name, text, number in re.findall(r'(\w+)=(?:"([^"]*)"|([^,]+))', values):
            point[name] = (
                int(number[:-1]) if number.endswith("i") else float(number) if number else text
            )

    for _ in range(2):
        result = run_import("--url", import_site.url, *paths)
        assert result.exit_code == 0, result.output
    assert "Imported" not in result.output
    assert sum(map(len, points.values())) == 3288 + 1000 - 453
    for measurement, rows in points.items():
        names = sorted({name for point in rows.values() for name in point})
        expected = [[key[0], *map(point.get, names)] for key, point in rows.items()]
        assert by_time(stored_rows(import_site, measurement, names)) == by_time(expected)
