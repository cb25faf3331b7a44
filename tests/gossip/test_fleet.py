"""Sites that gossip, with no parent."""

import json
import os
import signal

from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.wire import Wire
from tests.analytics.live import rows_of
from tests.gossip.peers import agree, at, figure, give, links, start
from tests.support.live import degraded, eventually, metric, put, run


def test_five_sites_find_each_other_and_outlast_the_one_that_they_began_with(fleet):
    seed = start(fleet, "Seed")
    apart = start(fleet, "apart", seed, split=("datastore", "broker", "manager", "gossip"))
    hidden = start(fleet, 'Werk "Köln"', seed, peer_url="none")
    sites = [seed, apart, hidden, start(fleet, "d", seed), start(fleet, "e", seed)]
    for number, site in enumerate(sites):
        give(site, "Load", number + 0.5)
        site.http.put(at(site, "figures/level"), json={"states": [0, 1, 2]}).raise_for_status()
        give(site, "level", number % 3)
    agree(sites, "load", [0.5, 1.5, 2.5, 3.5, 4.5])
    agree(sites, "level", [0, 1, 2, 0, 1])
    give(hidden, "load", -7)
    give(hidden, "level", 1)
    agree(sites, "level", [0, 1, 1, 0, 1])
    eventually(lambda: all(sum(p["connected"] for p in links(s)["peers"]) >= 3 for s in sites))
    assert all(one["site"] != hidden.name for site in sites for one in links(site)["dials"])

    seed.kill()
    agree(sites[1:], "load", [1.5, -7, 3.5, 4.5])
    agree(sites[1:], "level", [1, 1, 0, 1])
    apart.kill("gossip")
    agree(sites[2:], "load", [-7, 3.5, 4.5])
    assert figure(hidden, "load")["sites"] == 3
    seed.restart()
    apart.kill("broker")
    apart.restart()
    agree(sites, "load", [0.5, 1.5, -7, 3.5, 4.5])
    agree(sites, "level", [0, 1, 1, 0, 1])

    os.kill(sites[3].pid_of("gossip"), signal.SIGSTOP)
    agree([seed, apart], "load", [0.5, 1.5, -7, 4.5])
    os.kill(sites[3].pid_of("gossip"), signal.SIGCONT)
    assert hidden.http.delete(at(hidden, "gossip/load")).status_code == 204
    agree(sites, "load", [0.5, 1.5, 3.5, 4.5])


def test_a_link_is_metered_to_the_byte_and_ends_when_its_budget_is_spent(fleet):
    a = start(fleet, "a", peer_url="none")
    with Wire(a) as wire:
        b = start(fleet, "b", wire, peer_url="none")
        give(a, "v", 1)
        give(b, "v", 2)
        agree([a, b], "v", [1, 2])

        def counts():
            (ours,), (theirs,) = links(b)["peers"], links(a)["peers"]
            ups = {ours["sent_bytes"], theirs["received_bytes"], wire.up}
            return ups, {ours["received_bytes"], theirs["sent_bytes"], wire.down}

        eventually(lambda: list(map(len, counts())) == [1, 1])
        assert metric(b, 'narrows_peer_bytes_total{direction="sent",peer="a"}') > 500
        put(a, "link-policy", "gossip", peers=True, daily_budget="100kB")
        for number in range(64 - 1):
            give(b, os.urandom(120).hex(), number)
        eventually(lambda: give(b, "v", 2) or give(a, "v", 1) or "peers" in degraded(a))
        eventually(lambda: all("is spent" in degraded(one).get("peers", "") for one in (a, b)))
        assert links(a)["budget"]["periods"][0]["used_bytes"] < 120_000
        agree([a], "v", [1])
        put(a, "link-policy", "gossip", peers=True, daily_budget="100MB")
        agree([a, b], "v", [1, 2])


def test_the_benchmark_takes_a_chain_through_kills_and_a_partition():
    flags = "--rounds", "1", "--epoch", "0.05", "--json"
    report = json.loads(CliRunner().invoke(main, ["bench", "gossip", *flags]).stdout)
    assert {"a change", "a kill", "a freeze", "a partition", "its end"} < report["seconds"].keys()
    assert report["link_bytes_per_s"] > 0


def test_a_link_that_is_left_half_open_gives_way_to_the_next(fleet):
    a = start(fleet, "a", peer_url="none")
    with Wire(a) as wire:
        b = start(fleet, "b", wire, peer_url="none", heartbeat_s=600)
        give(a, "v", 1)
        agree([b], "v", [1])
        wire.strand()
        give(a, "v", 2)
        eventually(lambda: figure(a, "v")["sites"] == 1)
        b.kill()
        b.restart()
        agree([b], "v", [2])


def test_a_named_peer_that_is_full_sends_others_on_and_a_restart_leaves_no_stale_row(fleet):
    seed = start(fleet, "seed", max_peers=1)
    sites = [seed, start(fleet, "b", seed)]
    eventually(lambda: links(seed)["peers"])
    sites.append(late := start(fleet, "late", seed, peer_url="none"))
    give(seed, "v", 7)
    agree(sites, "v", [7])
    assert "peers" not in degraded(late)

    latest = "SELECT count FROM narrows_gossip ORDER BY time DESC LIMIT 1"
    eventually(lambda: rows_of(late, latest) == [[1]])
    late.kill()
    seed.http.delete(at(seed, "gossip/v")).raise_for_status()
    late.restart()
    eventually(lambda: rows_of(late, latest) == [[0]])
    assert "Linked to 1 of its peers: b" in run("status", url=late.url).output
