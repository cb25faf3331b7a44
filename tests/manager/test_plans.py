import pytest

from narrows.model.errors import BadInput
from narrows.model.fleet import Plan, SiteState
from narrows.runtime.parent_settings import FROM_PARENT
from narrows_manager.fleet.plans import orders_for, read_entries, unmatched

PLAN = """\
# Every park.
entries:
  - select: all
    settings: {heartbeat_s: 30, Log-Level: warning}
    resources:
      link-policy:
        Uplink: {uplink: true, billing_day: 5, bulk_hours: 22:00-06:00}
  - select:
      labels: {country: NO, rack: 007, release: 1.10, hall: 3}
    settings:
      heartbeat_s: 0.5
    resources:
      link-policy:
        uplink: {uplink: yes, monthly_budget: 5GB}
  - select: {sites: [line-1, 12]}
    resources:
    settings: {max_streams: 5}
"""
LABELS = {"country": "NO", "rack": "007", "release": "1.10", "hall": "3"}


def orders(site, labels, below=()):
    return orders_for(Plan(entries=read_entries(PLAN.encode())), site, labels, below)


def test_labels_are_read_as_typed_and_the_later_entry_wins():
    chosen, other = orders("park", LABELS), orders("park", LABELS | {"rack": "7"})
    assert chosen.settings == {"heartbeat_s": "0.5", "log_level": "warning"}
    assert list(chosen.resources["link-policy"]) == ["uplink"]
    assert other.resources["link-policy"]["Uplink"]["billing_day"] == 5
    assert orders("12", {}).settings["max_streams"] == "5"


def test_labels_that_select_nothing_are_reported():
    entries = read_entries(b"[{select: {labels: {Net: 4G}}}, {select: {labels: {net: 5g}}}]")
    park = SiteState(site="park", state="applied", connected=True, labels={"net": "4g"})
    assert unmatched(entries, [park]) == [
        "Entry 2 selects nothing. No site is known to have net=5g."
    ]


@pytest.mark.parametrize("key", [key for key in FROM_PARENT if key.endswith("_bytes")])
def test_no_size_may_be_a_few_bytes(key):
    with pytest.raises(BadInput, match=f"{key} is too low"):
        read_entries(b"- {select: all, settings: {%s: 512}}" % key.encode())


def test_a_child_is_sent_only_entries_that_may_be_for_its_branch():
    assert [len(orders("a", {}, below).below) for below in ([], ["x"], ["LINE-1"])] == [0, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(encoding):
    saved = PLAN.replace("\n", "\r\n").encode(encoding)
    assert read_entries(saved) == read_entries(PLAN.encode())


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        ("", "To want nothing"),
        ("entries:", "To want nothing"),
        ("- settings: {}", "select: Field required"),
        ("- select: {labels: {}}", "select either"),
        ("- select: north", "write `all`"),
        ("- select: all\n- {select: all, setings: {}}", "Entry 2: setings"),
        ("- {select: all, settings: {heartbeat: 1}}", "Did you mean heartbeat_s"),
        ("- {select: all, settings: {heartbeat_s: 0}}", "heartbeat_s is wrong"),
        ("- {select: all, settings: {seal_after_s: inf}}", "finite"),
        ("- {select: all, settings: {drain_s: 1, drain-s: 2}}", "twice"),
        ("- select: all\n  settings: {}\n  select: all", "'select' appears twice, near line 3"),
        ("- {select: all, settings: {query_memory_bytes: 512}}", "256MiB or more, with its unit"),
        ("- {select: all, settings: {parent_may: logs}}", "Only a site itself"),
        ("- {select: all, settings: {token: hunter2}}", "Only a site itself"),
        ("- {select: all, settings: {parent_proxy: 'u:hunter2@x'}}", "parent_proxy is wrong"),
        ("- select: all\n  settings:\n\tparent_proxy: hunter2", "near line 3"),
        ("- {select: all, resources: {token: {a: {}}}}", "cannot give .* 'token'"),
        ("- {select: all, resources: {settings: {a: {}}}}", "cannot give"),
        ("- {select: all, resources: {replication-policy: {a: {}}}}", "'a' is wrong. strategy"),
        ("- {select: all, resources: {link-policy: {a: {}, b: {}}}}", "Keep one"),
    ],
)
def test_a_wrong_plan_is_refused_with_its_cause_and_no_secret(plan, complaint):
    with pytest.raises(BadInput, match=complaint) as refusal:
        read_entries(plan.encode())
    assert "hunter2" not in refusal.value.detail


@pytest.mark.parametrize("kind", ["fleet-plan", "settings"])
async def test_plans_and_settings_cannot_be_put_past_their_checks(manager, kind):
    answer = await manager.http.put(f"/v1/resources/{kind}/plan", json={"entries": []})
    assert answer.status_code == 409
