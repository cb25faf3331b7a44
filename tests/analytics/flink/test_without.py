"""A site that has no Flink, no Kafka, or a Flink that is not set up."""

from types import SimpleNamespace

import httpx
import pytest

from narrows.model.errors import BadInput, Unavailable
from narrows_analytics.flink.cluster import Cluster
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


@pytest.mark.parametrize(
    ("status", "answer", "told"),
    [
        (200, {"text": "<html>"}, "that flink_url is its REST address"),
        (200, {"json": {"hello": 1}}, "is not Flink's REST API"),
        (404, {"json": {}}, "status 404"),
        (200, {"json": [{"key": "rest.port", "value": "1"}]}, "execution.checkpointing.dir"),
        (500, {"json": {"errors": ["Caused by: java.lang.ClassNotFoundException"]}}, "install.sh"),
    ],
)
async def test_a_wrong_answer_is_explained_without_the_password(status, answer, told):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, **answer))
    async with httpx.AsyncClient(base_url="http://me:secret@flink", transport=transport) as http:
        with pytest.raises(Unavailable) as failed:
            await Cluster(http).checkpoints()
    assert told in failed.value.detail
    assert "secret" not in failed.value.detail
