"""A real site with more rows than its pipeline can take."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tests.analytics.live import put, rows_of, status
from tests.support.live import degraded, eventually, metric, write_table

SENSORS = 50
PIPELINE = """
shedding: true
boxes:
  readings: {source: pumps, start: earliest, columns: {sensor: bigint, v: double}}
  model: {python: pause, params: {ms: 5}}
outputs:
  scored: {stream: scored, qos: {delay: {3s: 1, 13s: 0}}}
"""


def write(site, rows=SENSORS):
    write_table(site, "pumps", pa.table({"sensor": np.arange(rows) % SENSORS, "v": np.ones(rows)}))


@contextmanager
def overloaded(site):
    """With up to 500 rows a second, of which the pipeline can take 200."""
    done = threading.Event()

    def keep_writing():
        while not done.wait(0.1):
            write(site)

    (writer := threading.Thread(target=keep_writing)).start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def planned(site):
    return (status(site, "p")["drops"] or {}).get("keep")


def count(site, stream):
    return (rows_of(site, f"SELECT count(*) FROM {stream}") or [[0]])[0][0]


def analytics(site, name):
    return metric(site, f"narrows_task_{name}_total{{", "analytics")


def accounted_for(site):
    return count(site, "scored") + analytics(site, "dropped_rows") == count(site, "pumps")


def test_the_manager_sheds_at_the_source_with_the_uplink_down_and_then_lets_go(fleet):
    site = fleet.start("plant", parent="http://127.0.0.1:9", shedding_interval_s=1)
    trigger = {"stream": "pumps", "when": "v > 1", "into": "alarms"}
    write(site, 1200)
    site.http.put(f"{site.url}/v1/triggers/t", json=trigger).raise_for_status()
    put(site, "p", PIPELINE)
    eventually(lambda: count(site, "scored"))
    assert rows_of(site, "SELECT count(*), min(_kept) FROM scored") == [[1200, 1]]

    with overloaded(site):
        assert eventually(lambda: planned(site)).keys() == {"readings/0"}
        eventually(lambda: "shed by p. p: model/0 gets" in degraded(site).get("pipelines", ""))
        write_table(site, "pumps", pa.table({"sensor": [7], "v": [2.0]}))
        eventually(lambda: count(site, "alarms"))
        sensors = "SELECT count(DISTINCT sensor) FROM scored WHERE _kept < 1"
        eventually(lambda: rows_of(site, sensors) == [[SENSORS]])
    eventually(lambda: accounted_for(site) and not status(site, "p")["drops"])
    [[scaled]] = rows_of(site, "SELECT sum(1 / _kept) FROM scored")
    assert abs(scaled - count(site, "pumps")) < 0.1 * count(site, "pumps")

    dropped = analytics(site, "dropped_rows")
    write(site)
    eventually(lambda: accounted_for(site))
    assert analytics(site, "dropped_rows") == dropped
    assert metric(site, "narrows_pipeline_delay_seconds_count") > 0


def test_through_prometheus_and_then_without_a_manager(fleet, start_prometheus):
    services = "datastore", "manager", "analytics"
    site = fleet.start("plant", split=services, shedding_interval_s=1)
    # Only Prometheus lacks the limit on cores, so the standby would plan for another reason.
    hiding = {"source_labels": ["__name__"], "regex": "narrows_pipeline_cores", "action": "drop"}
    targets = [site.url_of("analytics").removeprefix("http://")]
    prometheus = start_prometheus(targets, job={"metric_relabel_configs": [hiding]})
    site.kill("analytics")
    site.kill("manager")
    site.restart(prometheus_url=prometheus.url, pipeline_cores=1e-9)
    eventually(lambda: "prometheus" not in degraded(site, "manager"))
    put(site, "p", PIPELINE)

    with overloaded(site):
        reason = "model/0 gets"
        eventually(lambda: (status(site, "p")["drops"] or {}).get("reason", "").startswith(reason))
        site.kill("manager")
        unplanned = analytics(site, "unplanned_dropped_rows")
        eventually(lambda: analytics(site, "unplanned_dropped_rows") > unplanned + 500)

        def dropped_at_the_source():
            return metric(
                site, 'narrows_task_dropped_rows_total{number="0",pipeline="p",task="r', "analytics"
            )

        def has_expired():
            before = dropped_at_the_source()
            time.sleep(2)
            return dropped_at_the_source() == before > 0

        eventually(has_expired)
    eventually(lambda: accounted_for(site))
