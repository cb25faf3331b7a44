"""Pipelines that a parent gives, which only the site itself can check."""

from narrows_manager.fleet.plans import read_entries
from tests.analytics.engine import table
from tests.analytics.live import rows_of, status
from tests.support.live import eventually, run, write_table

PLAN = """
- select: {sites: [line]}
  resources:
    pipeline:
      p:
        boxes:
          a: {source: oven, start: earliest}
          b: BOX
        outputs:
          out: {OUTPUT}
"""


def plan(box, output="stream: hot"):
    return PLAN.replace("BOX", box).replace("OUTPUT", output)


def test_a_plan_reads_a_pipeline_as_its_own_route_does():
    params = "{usual: 0.8, shift: -1, strict: false, name: '007'}"
    (entry,) = read_entries(plan(f"{{python: x, params: {params}}}", "controller: true").encode())
    spec = entry.resources["pipeline"]["p"]
    assert spec["boxes"]["b"]["params"] == {
        "usual": 0.8,
        "shift": -1,
        "strict": False,
        "name": "007",
    }
    assert spec["outputs"]["out"]["controller"] is True


def test_it_waits_for_its_stream_and_outlives_a_wrong_update_and_a_restart(fleet):
    plant = fleet.start("plant", wait=False)
    line = fleet.start("line", parent=plant, wait=False, parent_may="resources,react")
    fleet.wait()

    def apply(box, fault):
        (path := fleet.folder / "plan.yml").write_text(plan(box))
        run("apply", path, url=plant.url)
        eventually(lambda: fault in (status(line, "p")["error"] or ""))

    apply("{filter: t > 80}", "no stream 'oven'")
    tail = line.http.get(f"{line.url}/v1/tail", params={"pipeline": "p"})
    assert "no stream 'oven'" in tail.json()["detail"]
    write_table(line, "oven", table([1], t=[90]))
    eventually(lambda: rows_of(line, "SELECT t FROM hot") == [[90]])
    assert status(line, "p")["state"] == "applied"

    apply("{filter: temp > 80}", "no column 'temp'")
    line.kill()
    line.restart()
    write_table(line, "oven", table([2], t=[91]))
    eventually(lambda: rows_of(line, "SELECT t FROM hot ORDER BY t") == [[90], [91]])
