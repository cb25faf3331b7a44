"""narrows's own processes go without pandas and Polars, though both are installed."""

import os
from importlib.util import find_spec

import psutil
import pytest

from narrows_loadgen.fleet import Fleet
from tests.support.live import eventually

OPERATORS = """
class Stating:
    reads, adds = ["v"], {"made": "double"}

    def __init__(self):
        import pandas, polars

    def __call__(self, rows):
        import pandas, polars

        doubled = (polars.from_arrow(rows)["v"] * 2).to_list()
        values = pandas.Series(doubled, dtype="Float64")
        return {"made": values.mask(values > 2)}


class Converting:
    reads, adds = ["v"], {"made": "double"}

    def __call__(self, rows):
        values = rows.to_pandas()["v"].astype("Float64") * 2
        return {"made": values.mask(values > 2)}
"""


def loaded(process):
    try:
        paths = [one.path for one in process.memory_maps()]
    except psutil.NoSuchProcess:  # The one that checked a pipeline may just have ended.
        return set()
    marks = {"pandas": "/pandas/_libs/", "polars": "_polars_runtime"}
    return {name for name, mark in marks.items() if any(mark in path for path in paths)}


def run_pipeline(site, name, box):
    """What it makes of the stream `m`."""
    boxes = {"rows": {"source": "m", "start": "earliest"}, "box": box}
    spec = {"boxes": boxes, "outputs": {"out": {"stream": name}}}
    answer = site.http.put(f"{site.url}/v1/pipelines/{name}", json=spec)
    assert answer.is_success, answer.text
    eventually(lambda: name in [stream["name"] for stream in site.client.streams()])
    return site.client.query(f"SELECT made FROM {name} ORDER BY time")["rows"]


@pytest.mark.cold
def test_only_a_users_operator_loads_them(tmp_path, monkeypatch):
    assert find_spec("pandas") and find_spec("polars")
    (tmp_path / "narrows_extras.py").write_text(OPERATORS)
    (info := tmp_path / "narrows_extras-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: narrows-extras\nVersion: 1\n")
    points = "".join(f"{name} = narrows_extras:{name}\n" for name in ("Stating", "Converting"))
    (info / "entry_points.txt").write_text(f"[narrows.operators]\n{points}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Fleet(tmp_path) as fleet:
        site = fleet.start("plant")
        trigger = {"stream": "m", "when": "v > 0"}
        site.http.put(f"{site.url}/v1/triggers/t", json=trigger).raise_for_status()
        site.client.write_lines("m,a=b v=1 1\nm,a=b v=2 2", precision="s")
        eventually(lambda: site.http.get(f"{site.url}/v1/firings").json()["firings"])
        site.client.flush()
        assert run_pipeline(site, "plain", {"map": {"made": "v * 2"}}) == [[2], [4]]
        main = psutil.Process(site.pid_of("datastore"))
        found = {p.cmdline()[3]: loaded(p) for p in (main, *main.children())}
        workers = ("datastore.sql", "datastore.triggers.worker", "analytics.engine")
        assert found == {name: set() for name in ("serve", *(f"narrows_{w}" for w in workers))}

        for operator in ("Stating", "Converting"):
            assert run_pipeline(site, operator, {"python": operator}) == [[2], [None]]
        assert {"pandas", "polars"} in map(loaded, main.children())
        assert not loaded(main)


def test_nor_do_forked_sites_and_their_query_workers(tmp_path):
    with Fleet(tmp_path) as fleet:
        site = fleet.start("plant")
        site.client.write_lines("m,a=b v=1 1")
        site.client.flush()
        assert site.client.query("SELECT a, v FROM m")["rows"] == [["b", 1]]
        workers = [
            one
            for one in psutil.process_iter(["cwd"])
            if (one.info["cwd"] or "").startswith(str(tmp_path))
        ]
        assert workers
        assert not any(map(loaded, [psutil.Process(site.pid_of("datastore")), *workers]))
