from narrows.model.link import LinkBytes, Site
from narrows_manager.reports import _steady


def reported(pipeline_bytes):
    meter = LinkBytes(up={"query": 1234, "pipeline": pipeline_bytes}, down={"pipeline": 0})
    link = {"link_bytes": meter, "stopped": ["pipeline", "replication"], "connected": True}
    return _steady(Site(name="line", parent="plant", via="line", **link))


def test_a_report_names_pipeline_data_only_for_a_link_that_has_carried_it():
    assert "pipeline" not in reported(0).model_dump_json()
    assert reported(5678).link_bytes.up == {"query": 1200, "pipeline": 5700}
    assert reported(5678).stopped == ["pipeline", "replication"]
