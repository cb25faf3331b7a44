"""One child neither wakes the tasks of the others, nor crowds them out of the parent's memory."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pyarrow as pa

from narrows.formats.parts import join_parts
from narrows.formats.wire import encode_table
from narrows.model.coverage import Coverage, Ranges
from narrows.model.link import Site, Sites
from narrows.model.schema import StreamSchema
from narrows.runtime.tasks import Signal, background
from narrows_datastore import messages
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import Claim, Schemas
from narrows_datastore.query.asking import Asking
from narrows_datastore.query.branches import branches
from narrows_datastore.query.remembered import Received
from narrows_datastore.query.settling import _wanted
from narrows_datastore.references.giver import Giver
from narrows_datastore.references.messages import ListAnswer
from narrows_datastore.view import View
from tests.serving import eventually

CHILDREN = [f"plant-{number}" for number in range(200)]
SITES = [Site(name=name, parent="cloud", via=name, connected=True) for name in CHILDREN]


def test_a_dashboard_of_25_panels_is_remembered_for_every_child():
    received = Received(64 * 2**20, 2**30)
    patch = b"".join(join_parts([b"", encode_table(pa.table({"k0": [1]}))]))
    panels = [
        Fragment(stream=f"s{number}", columns={"v": "BIGINT"}, keys=("v",), grouped=True)
        for number in range(25)
    ]
    for panel in panels:
        for child in CHILDREN:
            received.apply(child, panel, None, patch)
    assert all(received.recall(child, panels[0]) for child in CHILDREN)


def test_long_coverages_are_sent_once_to_every_child():
    asking = Asking(*[None] * 6)
    claims = [
        Claim(coverage=Coverage(ranges=Ranges((n, n) for n in range(first, first + 200, 2))))
        for first in range(1000, 1010)
    ]
    for is_first in (True, False):
        sent = [asking._claim(child, one, abridged=True) for one in claims for child in CHILDREN]
        assert {one.coverage is not None for one in sent} == {is_first}


def test_the_sites_that_a_query_skips_are_not_read_for_each_child():
    class Counted(tuple):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    skip = Counted(CHILDREN[1:])
    fragment = Fragment(stream="s", columns={}).model_copy(update={"skip": skip})
    (branch,) = branches(View("cloud", {}, {}, {}), SITES, [fragment])
    assert (branch.sites, skip.passes) == (CHILDREN[:1], 1)


def test_an_offer_is_read_with_the_schemas_of_its_own_branch_alone():
    schema = StreamSchema(name="s", identity="append", columns=())
    others = dict.fromkeys(CHILDREN[1:], Mock(get=Mock(side_effect=AssertionError)))
    below = {"plant-0": {"s": Schemas(sites={"plant-0": schema})}} | others
    heard = SimpleNamespace(question=SimpleNamespace(child="plant-0", stances={"s": None}))
    offer = SimpleNamespace(mark=None)
    assert _wanted(View("cloud", {}, below, {}), heard, ("plant-0", "s"), offer).stream is schema


async def test_a_childs_answer_about_tables_wakes_no_other_childs_task(monkeypatch):
    turn, answered = asyncio.Lock(), []

    async def trees():
        yield Sites(site="cloud", sites=SITES), True

    @asynccontextmanager
    async def call(child, *_, **__):
        async with turn:
            for _ in range(10):  # The answer before it has had its effects by then.
                await asyncio.sleep(0)
        answered.append(child)
        yield SimpleNamespace(read=AsyncMock(return_value=messages.encode(ListAnswer(gaps={}))))

    shelf, directory = SimpleNamespace(tables={}), SimpleNamespace(below={})
    holdings = SimpleNamespace(shelf=shelf, directory=directory, changed=Signal())
    giver, looks = Giver(holdings, SimpleNamespace(trees=trees, call=call), None), []
    monkeypatch.setattr(giver, "_given", lambda: looks.append(1) or {})
    async with background(giver.watch(), giver.run()):
        await eventually(lambda: len(answered) == len(CHILDREN))
    assert len(looks) < 10 * len(CHILDREN)
