import pytest

from narrows.formats.wire.baseline import gzipped_size
from narrows_loadgen.plant import Plant, line_protocol
from narrows_loadgen.wire import Wire
from tests.support.live import eventually, metric


def test_a_parent_shows_what_a_link_has_saved(fleet):
    cloud = fleet.start("cloud", replication="ship-only", report_interval_s=0.5)
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire)
    lines = line_protocol("pumps", Plant(20).advance(600))
    plant.client.write_lines(lines)
    cloud.query_table("SELECT * FROM pumps")
    assert wire.up > 40_000

    def is_shown():
        saved = gzipped_size(lines) - wire.up - wire.down
        shown = metric(cloud, 'narrows_site_saved_bytes{site="plant"}', "manager")
        return shown == pytest.approx(saved, rel=0.04)

    eventually(is_shown, 40)
    forwarding = cloud.http.get(f"{cloud.url}/v1/reports").json()["forwarding_bytes"]
    assert forwarding == {"plant": pytest.approx(gzipped_size(lines), rel=0.04)}
