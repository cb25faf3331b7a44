"""The manager's work for one child does not grow with the others."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

from narrows.backends.state.sqlite import SqliteStore
from narrows.model.fleet import Plan, SiteState, SiteStates
from narrows.model.link import Site, Sites
from narrows_manager.fleet.children import children_of
from narrows_manager.fleet.desk import Desk
from narrows_manager.fleet.reconciler import Progress
from narrows_manager.fleet.records import Records

PLAN = Plan(entries=[{"select": "all", "settings": {"log_level": "error"}}])


def tree_of(plants):
    sites = [
        Site(name=name, parent=parent, via=plant, connected=True)
        for plant in (f"plant-{number}" for number in range(plants))
        for name, parent in ((plant, "cloud"), (f"{plant}-line", plant))
    ]
    return Sites(site="cloud", sites=sites)


def test_the_tree_is_not_searched_for_each_child():
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    tree = tree_of(50)
    tree.sites = Counted(tree.sites)
    children = children_of(tree, {}, PLAN, [])
    assert {name: [site.name for site in child.below] for name, child in children.items()} == {
        f"plant-{number}": [f"plant-{number}-line"] for number in range(50)
    }
    assert tree.sites.passes <= 2


async def test_a_dry_run_lists_the_sites_only_for_a_child_that_names_another_branch(monkeypatch):
    async def ask_child(_remote, name, *_):
        names = [name, f"{name}-line", *(["plant-0", "newcomer"] if name == "plant-1" else [])]
        return SiteStates(sites=[SiteState(site=n, connected=True, state="pending") for n in names])

    monkeypatch.setattr("narrows_manager.fleet.desk.ask_child", ask_child)
    tree = tree_of(50)
    remote = SimpleNamespace(sites=AsyncMock(return_value=tree))
    children = AsyncMock(return_value=list(children_of(tree, {}, PLAN, []).values()))
    states = await Desk(remote, SimpleNamespace(children=children), None).preview(PLAN)
    assert sorted(one.site for one in states) == sorted(["newcomer", *(s.name for s in tree.sites)])
    assert remote.sites.await_count == 1


async def test_one_childs_record_is_read_alone(tmp_path):
    store = SqliteStore(tmp_path / "state.sqlite")
    records = Records(store, "progress", Progress)
    await records.put("Plant", Progress.begun("abc"))
    store.resources = AsyncMock(side_effect=AssertionError("It has read them all."))
    assert (await records.get("plant"), await records.get("park")) == (Progress.begun("abc"), None)
    await store.close()
