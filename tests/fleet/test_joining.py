"""Inviting, joining, taking over and retiring, with real processes."""

import json
import textwrap
from contextlib import closing

import httpx
import pytest

from narrows.model.joining import Code
from narrows.runtime import joining
from tests.fleet import test_tls
from tests.fleet.managed import (
    ROOT,
    at,
    await_links,
    connected,
    enrol,
    invite,
    join,
    resources,
    stopped_site,
)
from tests.support.live import eventually, run

tls = test_tls.tls


@pytest.fixture(scope="module")
def cloud(shared_fleet):
    return shared_fleet.start("cloud", token=ROOT, split=True)


def tokens_of(cloud, site):
    return [name for name, spec in resources(cloud, "token").items() if spec["site"] == site]


def test_a_box_joins_is_taken_over_is_retired_and_comes_back(fleet, cloud):
    name = "Søndre park/1?"
    old = stopped_site(fleet, name)
    code = invite(cloud, name, "--label", "region = north")
    result = join(old, "\r\n> ".join(textwrap.wrap(f'"{code}"', 60)))
    assert "change some settings" in result.stdout
    kept = old.folder_of("broker") / "broker" / "joined.json"
    assert kept.stat().st_mode & 0o077 == 0
    old.restart()
    await_links(cloud, old)
    old.client.write_lines("m v=1")
    assert cloud.client.query("SELECT _site FROM m")["rows"] == [[name]]
    assert "Another process is using" in join(old, code).stderr
    cloud.client.put_table("tariffs", [{"price": 3}], hand_down=True)
    eventually(old.client.tables)
    assert "--take-over" in at(cloud, "invite", name, "--parent-url", cloud.url).stderr

    new = stopped_site(fleet, name)
    again = invite(cloud, name, "--take-over")
    assert name in connected(cloud)
    assert join(new, again).exit_code == 0
    eventually(lambda: "refused the token" in (old.links().uplink.error or ""))
    new.restart()
    await_links(cloud, new)
    assert len(tokens_of(cloud, name)) == 1

    assert "--force" in at(cloud, "retire", name).stderr
    unused = invite(cloud, name, "--take-over")
    assert at(cloud, "retire", name.upper(), "--force").exit_code == 0
    assert tokens_of(cloud, name) == []
    assert resources(cloud, "site")[name] == {"labels": {"region": "north"}, "retired": True}
    eventually(lambda: name not in connected(cloud))
    new.kill()
    assert "does not know this code" in join(new, unused).stderr

    assert join(new, invite(cloud, name, "--take-over")).exit_code == 0
    new.restart()
    await_links(cloud, new)
    logs = cloud.log() + old.log() + new.log()
    for secret in (Code.decode(code).secret, json.loads(kept.read_text())["parent_token"]):
        assert secret not in logs


def test_a_code_works_for_one_box_even_if_the_answer_is_lost(cloud, tmp_path, monkeypatch):
    code, post = invite(cloud, "once"), httpx.Client.post

    def losing_the_answer(*arguments, **options):
        post(*arguments, **options).raise_for_status()
        raise httpx.ReadError("reset")

    with monkeypatch.context() as patch:
        patch.setattr(joining.httpx.Client, "post", losing_the_answer)
        assert "safe to repeat" in run("join", code, "--data", tmp_path / "a").stderr
    assert "used by another box" in run("join", code, "--data", tmp_path / "b").stderr
    assert not (tmp_path / "b" / "broker" / "joined.json").exists()
    assert run("join", code, "--data", tmp_path / "a").exit_code == 0
    assert tokens_of(cloud, "once") == ["once"]

    other = run("join", invite(cloud, "other"), "--data", tmp_path / "a")
    assert "belongs to the site 'once'" in other.stderr
    assert at(cloud, "token", "revoke", "once").exit_code == 0
    assert "its token has ended" in run("join", code, "--data", tmp_path / "a").stderr
    assert tokens_of(cloud, "once") == []


def test_a_code_expires_and_can_do_nothing_but_join(cloud, tmp_path):
    code = invite(cloud, "late", "--expires", "0.001s")
    bearer = {"authorization": f"Bearer {Code.decode(code).secret}"}
    assert httpx.get(f"{cloud.url}/v1/streams", headers=bearer, trust_env=False).status_code == 401
    assert "expired at" in run("join", code, "--data", tmp_path).stderr
    assert httpx.post(f"{cloud.url}/v1/join", content=b"{", trust_env=False).status_code == 400


def test_joining_leaves_a_token_of_the_same_name_alone(cloud, tmp_path):
    cloud.create_token("grafana", "read")
    assert run("join", invite(cloud, "grafana"), "--data", tmp_path).exit_code == 0
    assert resources(cloud, "token")["grafana"]["scopes"] == ["read"]
    assert len(tokens_of(cloud, "grafana")) == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["invite", "Cloud", "--parent-url", "127.0.0.1"], "own name"),
        (["invite", "a"], "--parent-url"),
        (["invite", "a", "--expires", "soon"], "such as 30m"),
        (["invite", "a", "--label", "north"], "KEY=VALUE"),
        (["retire", "nobody"], "no site 'nobody'"),
    ],
)
def test_slips_are_named(cloud, arguments, complaint):
    assert complaint in at(cloud, *arguments).stderr


def test_a_parent_without_tokens_can_invite_too(fleet):
    cloud = fleet.start("cloud")
    await_links(cloud, enrol(fleet, cloud, "plant"))
    assert "no link token" in at(cloud, "rotate", "plant").stdout


def test_joining_through_a_proxy_brings_the_private_authority(fleet, tls, tmp_path):
    test_tls.Tinyproxy.require()
    with closing(test_tls.Tinyproxy(tmp_path / "proxy")) as proxy:
        proxy.start()
        cloud, plant = fleet.start("cloud", token=ROOT, **tls), stopped_site(fleet, "plant")
        with_key = tmp_path / "both.pem"
        with_key.write_bytes(tls["tls_key"].read_bytes() + tls["tls_ca"].read_bytes())
        code = invite(cloud, "plant", "--ca", with_key)
        assert Code.decode(code).ca == tls["tls_ca"].read_text()

        refused = join(plant, code, "--proxy", f"plant:not-the-password@{proxy.address}")
        assert "through the proxy" in refused.stderr
        assert "not-the-password" not in refused.output
        assert join(plant, code, "--proxy", f"plant:open-sesame@{proxy.address}").exit_code == 0
        plant.restart()
        await_links(cloud, plant)
    eventually(lambda: not connected(cloud))
