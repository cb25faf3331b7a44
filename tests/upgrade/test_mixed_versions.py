import pytest

from tests.fleet.conftest import fleet  # noqa: F401
from tests.support.live import ask

NEXT_RELEASE = """
import sys
if "serve" in sys.orig_argv:
    import narrows_datastore.fragment
    narrows_datastore.fragment.PLAN_VERSION += 1
"""


@pytest.mark.cold
def test_a_child_that_cannot_read_the_plan_is_a_missing_site(fleet, tmp_path, monkeypatch):  # noqa: F811
    services = "datastore,broker"
    cloud = fleet.start("cloud", services=services)
    (tmp_path / "sitecustomize.py").write_text(NEXT_RELEASE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    plant = fleet.start("plant", parent=cloud, services=services)
    for site in cloud, plant:
        site.http.post(f"{site.url}/write", content="pumps flow=1").raise_for_status()
    assert ask(plant, "SELECT count(*) FROM pumps").json()["rows"] == [[1]]

    refusal = ask(cloud, "SELECT count(*) FROM pumps")
    assert (refusal.status_code, refusal.json()["missing_sites"]) == (503, ["plant"])
    assert "Upgrade the older site" in refusal.json()["detail"]
    partial = ask(cloud, "SELECT _site FROM pumps", allow_partial=True).json()
    assert (partial["rows"], partial["missing_sites"]) == ([["cloud"]], ["plant"])
