from types import SimpleNamespace

from tests.manual.blocks import block
from tests.manual.samples import documents
from tests.support.live import eventually, rows_of

SERVE = block("gossip.md", "narrows serve")
GIVE_AND_READ = block("gossip.md", "sleep 2")
AGGREGATES = block("gossip.md", '"stddev"')
STANDING_QUERY = block("gossip.md", "figures/hottest")
TOTALS = block("gossip.md", "arg_max")
STATES = block("gossip.md", "pumps-running")

NOT_RUN = {block("gossip.md", "narrows simulate"): "Takes up to ten minutes for each strategy."}


def test_two_peers(user):
    def figure(name, port=8420):
        return user.http.get(f"{user.url(port)}/v1/gossip/{name}").json()

    a = SimpleNamespace(http=user.http, url=user.url())
    user.sh(SERVE)
    user.await_ready(8420, 8421)
    assert documents(user.sh(GIVE_AND_READ))[-1].keys() == AGGREGATES.value().keys()
    shown = AGGREGATES.value()
    eventually(lambda: figure("load") | {"age_s": shown["age_s"]} == shown)
    eventually(lambda: rows_of(a, TOTALS.text) == [["load", 5]])

    user.send("POST", "/write", "ovens temperature=212.5")
    user.sh(STANDING_QUERY)
    user.sh(STATES)
    eventually(lambda: figure("hottest", 8421).get("max") == 212.5)
    eventually(lambda: figure("pumps-running").get("sum") == 2)
