"""The file of logins."""

import re
from pathlib import Path

import pytest

from narrows.model.errors import BadInput
from narrows.model.subscriptions import Address
from narrows.runtime.settings import Settings
from narrows_collector.logins import login_for

DOCS = (Path(__file__).parents[2] / "docs" / "collector.md").read_text()
(EXAMPLE,) = re.findall(r"```yaml\n(mqtts:.*?)```", DOCS, re.DOTALL)


@pytest.fixture
def login(tmp_path):
    def find(content, *urls):
        (path := tmp_path / "logins.yml").write_text(content)
        settings = Settings(site="s", data=tmp_path, collector_logins=path)
        return login_for(settings, list(map(Address.of, urls)))

    return find


def test_a_login_is_for_one_scheme_host_and_port(login, tmp_path):
    found = login(EXAMPLE, "MQTTS://Broker.Plant.Example.:8883/")
    assert (found.secret, found.ca) == ("open sesame", tmp_path / "plant-ca.pem")
    assert "sesame" not in repr(found)
    for other in (
        "mqtt://broker.plant.example:8883",
        "mqtts://broker.plant.example:1",
        "mqtts://b",
    ):
        assert login(EXAMPLE, other).secret is None
    assert login(EXAMPLE, "opc.tcp://press-1.plant.example/path").mode == "SignAndEncrypt"


def test_a_second_kafka_address_cannot_borrow_the_firsts_login(login):
    assert login(EXAMPLE, "kafkas://k1.plant.example", "kafkas://k2.plant.example").secret
    with pytest.raises(BadInput, match="different logins"):
        login(EXAMPLE, "kafkas://k1.plant.example", "kafkas://other.plant.example")


@pytest.mark.parametrize("password", ["007", "no", "1.10", "22:00"])
def test_a_password_stays_as_typed(login, password):
    assert login(f"mqtt://b:\n  username: u\n  password: {password}", "mqtt://b").secret == password


@pytest.mark.parametrize(
    ("url", "content", "words"),
    [
        ("mqtt://b", "{username: u, password: !hunter2 }", "single quotes"),
        ("mqtt://b", "{password: hunter2}", "needs a username"),
        ("mqtt://b", "{username: u, password:hunter2}", "Its fields can be"),
        ("mqtt://b", "{ca: hunter2}", "Its fields can be"),
        ("kafka://b", "{sasl: hunter2}", "SCRAM-SHA-256"),
        ("opc.tcp://b", "{policy: Basic256Sha256, cert: c, key: k}", "go together"),
        ("opc.tcp://b", "{mode: Sign}", "go together"),
        ("opc.tcp://b", "{cert: c, key: k}", "needs a policy"),
    ],
)
def test_a_wrong_login_is_named_and_not_quoted(login, url, content, words):
    with pytest.raises(BadInput, match=words) as caught:
        login(f"{url}: {content}", url)
    assert "hunter2" not in caught.value.detail
