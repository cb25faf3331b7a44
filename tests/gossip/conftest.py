from tests.fleet.conftest import fleet, shared_fleet

__all__ = ["fleet", "shared_fleet"]
