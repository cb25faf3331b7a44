import pytest

from tests.serving import Node, starter


@pytest.fixture
async def start():
    async with starter() as start:
        yield start


@pytest.fixture
async def manager(start, tmp_path, monkeypatch):
    """A manager that has given up expecting a consumer."""
    monkeypatch.setattr("narrows_manager.consumers.RETURNS_WITHIN_S", 0)
    return await start(Node(tmp_path, "cloud", ["manager"]))
