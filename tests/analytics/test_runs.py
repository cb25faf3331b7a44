"""The service's side of a run, without a site."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest
import yaml

from narrows.model.errors import Conflict
from narrows.model.following import FollowAnswer
from narrows.model.pipelines import Pipeline
from narrows_analytics.journal import Journal
from narrows_analytics.messages import Entry, Feed
from narrows_analytics.running import Running
from narrows_analytics.sources import Point, Sources
from tests.analytics.engine import table


def pipeline(text):
    return Pipeline.model_validate(yaml.safe_load(text))


def test_an_ad_hoc_query_does_not_take_a_new_pipeline_for_the_deleted_one(tmp_path):
    async def scenario():
        journals = [Journal(tmp_path / name, durable=False) for name in "ab"]
        await journals[0].commit([Entry("out", 1, b"rows")])
        datastore = SimpleNamespace(follow=AsyncMock(return_value=(FollowAnswer(reached=[]), [])))
        sources = Sources(
            "",
            pipeline("boxes: {a: {pipeline: p, source: out}}"),
            datastore,
            lambda _: Point(journals[0], "out", 60, Feed(table([1]).schema)),
        )
        design = await sources.design()
        found, _ = await sources.read(design, await sources.pinned({}), {}, ())
        await journals.pop(0).close()
        with pytest.raises(Conflict, match="made anew"):
            await sources.read(design, {"a": found["a"].place}, {}, ())
        await journals[0].close()

    asyncio.run(scenario())


@pytest.mark.parametrize(("source", "sinks"), [("pumps", 2), ("Narrows_Dead_Letters", 1)])
def test_a_pipeline_is_never_fed_its_own_dead_letters(source, sinks, tmp_path):
    spec = pipeline(f"{{boxes: {{a: {{source: {source}}}}}, outputs: {{o: {{stream: copy}}}}}}")
    journal = Journal(tmp_path / "journal", durable=False)
    assert len(Running(MagicMock(), "p", spec, journal).deliveries) == sinks
    asyncio.run(journal.close())
