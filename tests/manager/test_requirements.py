"""Requirements at one manager."""

import asyncio

import pytest
from fastapi import APIRouter

from narrows.model.errors import BadInput
from narrows.model.requirements import CAPACITY_PATH, Capacity
from narrows.model.summaries import AGGREGATOR, Installed
from narrows.runtime.resources import ResourceCache
from narrows_manager.fleet.plans import read_entries
from tests.serving import Node, eventually


@pytest.mark.parametrize("kind", ["requirement", "aggregator"])
@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("form: median, columns: v", "no aggregator 'median'"),
        ("form: quantiles", "name the columns"),
        ("form: quantiles, columns: [a, b]", "not 2 columns"),
        ("form: quantiles, columns: v, settings: {k: .nan}", "k must be"),
        ("form: quantiles, columns: v, settings: {k: 2020-01-01}", "k must be"),
        ("form: quantiles, columns: v, settings: {k: !!binary /w==}", "must be JSON"),
        ("form: sample, columns: v, settings: {seed: 99999999999999999999999}", "must be JSON"),
        ("form: tree, columns: v, settings: {dimensions: [[]]}", "not valid"),
        ("form: tree, columns: v, settings: {self: 1}", "not valid"),
        ("error: lots", "error"),
    ],
)
async def test_a_wrong_spec(manager, kind, spec, complaint):
    body = f"{{stream: s, resolution: 1m, {spec}}}"
    answer = await manager.http.put(f"/v1/resources/{kind}/it", content=body)
    assert (answer.status_code, complaint in answer.json()["detail"]) == (400, True), answer.text


async def test_only_the_manager_names_an_aggregator_as_required(manager):
    spec = {"stream": "s", "resolution": "1m"}
    answer = await manager.http.put("/v1/resources/aggregator/Required:x", json=spec)
    assert answer.status_code == 409
    for resource, complaint in (
        ("aggregator: {'required:x'", "manager's"),
        ("requirement: {x", "cannot"),
    ):
        with pytest.raises(BadInput, match=complaint):
            read_entries(f"- {{select: all, resources: {{{resource}: {spec}}}}}}}".encode())


async def test_a_sites_requirements_are_limited_in_size(manager):
    spec = {"stream": "s", "resolution": "1m", "select": {"sites": ["x" * 250] * 150}}
    puts = [await manager.http.put(f"/v1/resources/requirement/{n}", json=spec) for n in "aAb"]
    assert [answer.status_code for answer in puts] == [200, 200, 413]
    (site,) = puts[0].json()["status"]["sites"]
    assert (site["state"], site["reason"]) == ("pending", "There is no such site yet.")


async def test_status_follows_the_datastore_and_an_operators_aggregator_is_used(start, tmp_path):
    routes, facts = APIRouter(), {"summarised": 1, "partitions": 4}
    routes.get(CAPACITY_PATH)(lambda: Capacity(**facts))
    site = await start(Node(tmp_path, "cloud", ["datastore", "manager"], routes))
    cache = ResourceCache(site.context, AGGREGATOR, Installed)
    spec = {"stream": "s", "resolution": "1h", "form": "distinct", "columns": "v"}

    async def stands(state, words=""):
        (own,) = (await site.get("/v1/resources/requirement/it"))["status"]["sites"]
        return own["state"] == state and words in (own["reason"] or "")

    await site.http.put("/v1/resources/requirement/it", json=spec | {"error": "5%"})
    await eventually(lambda: stands("pending", "yet to apply"))
    following = asyncio.create_task(cache.follow())
    try:
        await eventually(lambda: stands("back-filling", "25%"))
        facts["summarised"] = 4
        assert await stands("ready")
        await site.http.put("/v1/resources/aggregator/mine", json=spec)
        await eventually(lambda: list(cache.specs) == ["mine"])
        await site.http.delete("/v1/resources/aggregator/mine")
        await eventually(lambda: [s.settings for s in cache.specs.values()] == [{"bits": 12}])
    finally:
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)
