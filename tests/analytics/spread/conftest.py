"""A cloud and three plants."""

import pytest

from tests.analytics.spread.sites import (
    below,
    journals,
    mend,
)
from tests.support.live import eventually


@pytest.fixture(scope="module")
def sites(shared_fleet, with_operators):
    cloud = shared_fleet.start("cloud", placement_interval_s=2)
    plants = [below(shared_fleet, cloud, name, pools=pools) for name, pools in _POOLS.items()]
    shared_fleet.wait()
    return cloud, *plants


_POOLS = {"a": "edge", "b": "edge,gpu", "c": "gpu"}


@pytest.fixture
def name(sites, request):
    """Of a pipeline and its stream. It is deleted at every site."""
    name = request.node.name.removeprefix("test_").partition("[")[0][:40] + str(len(_USED))
    _USED.append(name)
    yield name
    cloud, *plants = sites
    for plant in plants:
        mend(cloud, plant)
    cloud.http.delete(f"{cloud.url}/v1/pipelines/{name}")
    for site in sites:
        eventually(lambda site=site: not journals(site))


_USED = []
