"""A metric, read through a real Prometheus, decides whether a partition is copied."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from narrows.model.replication import STEERING
from tests.support.live import degraded, eventually, replicas, write_table
from tests.support.servers import Prometheus

ROWS, SLICES = 20_000, 20


def factors(cloud):
    """Those that the datastore has applied."""
    listed = cloud.http.get(f"{cloud.url}/v1/resources/{STEERING}").json()["resources"]
    applied = [each["spec"] for each in listed if each["status"]["state"] == "applied"]
    children = (child for spec in applied for child in spec.get("children", {}).items())
    return {name: steer.get("factor", 1) for name, steer in children}


def first_to_be_copied(cloud, plants, stream):
    """Gives each the same partition, and reads half of it with the same queries."""
    x = np.random.default_rng(list(stream.encode())).random(ROWS)
    table = pa.table({"n": np.arange(ROWS), "x": x})
    for plant in plants:
        write_table(plant, stream, table)
        plant.client.flush()
    for n in range(SLICES // 2):
        answer = cloud.client.query(f"SELECT x FROM {stream} WHERE n % {SLICES} = {n}")
        assert len(answer["rows"]) == len(plants) * ROWS // SLICES
    return {each["site"] for each in replicas(cloud, stream)}


def test_a_metric_from_prometheus_changes_what_is_copied(fleet, tmp_path):
    Prometheus.require()
    cloud = fleet.start("cloud", replication="ski-rental")
    plants = [fleet.start(name, parent=cloud, wait=False) for name in ("east", "west")]
    # Prometheus takes one plant for the other, so its figures differ from the standby scraper's.
    swaps = [
        {"source_labels": ["site"], "regex": old, "target_label": "site", "replacement": new}
        for old, new in [("east", "other"), ("west", "east"), ("other", "west")]
    ]
    targets, job = [cloud.url.removeprefix("http://")], {"metric_relabel_configs": swaps}
    with closing(Prometheus(tmp_path / "prometheus", targets, job=job)) as prometheus:
        prometheus.start()
        fleet.wait()
        assert first_to_be_copied(cloud, plants, "unsteered") == set()

        cloud.stop()
        cloud.restart(prometheus_url=prometheus.url, steering_interval_s=0.3)
        policy = {"site": "east", "unmetered": True, "rate_limit": "1gbit"}
        cloud.http.put(f"{cloud.url}/v1/resources/link-policy/it", json=policy).raise_for_status()
        eventually(lambda: factors(cloud) == {"west": 0.25} and not degraded(cloud))
        assert first_to_be_copied(cloud, plants, "by_prometheus") == {"west"}

    eventually(lambda: factors(cloud) == {"east": 0.25} and "prometheus" in degraded(cloud))
    assert first_to_be_copied(cloud, plants, "by_the_standby") == {"east"}
