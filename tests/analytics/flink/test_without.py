"""A site that has no Flink, or no Kafka."""

from types import SimpleNamespace

import pytest

from narrows.model.errors import BadInput
from narrows_analytics.flink.run import check_site
from tests.analytics.live import submit


def test_a_site_without_flink_refuses_the_runner_and_names_the_setting(fleet):
    spec = "{runner: flink, boxes: {a: {source: s, columns: {v: double}}}}"
    answer = submit(fleet.start("plant"), "p", spec)
    assert answer.status_code == 400
    assert answer.json()["detail"].startswith("runner: This site has no Flink. Set flink_url")


def test_flink_is_of_no_use_without_kafka():
    settings = SimpleNamespace(flink_url="http://127.0.0.1:8081", kafka_brokers=[])
    with pytest.raises(BadInput, match=r"no Kafka to feed Flink\. Set kafka_brokers"):
        check_site(SimpleNamespace(settings=settings))
