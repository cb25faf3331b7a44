import pytest

from tests.deploy.tools import REPOSITORY, run, tool


@pytest.fixture(scope="module")
def has():
    builders = pytest.importorskip("hatchling.builders.sdist")
    return builders.SdistBuilder(str(REPOSITORY)).config.include_path


def test_it_has_every_file_of_the_repository(has):
    listed = run(tool("git"), "-C", REPOSITORY, "ls-files")
    if listed.returncode:
        pytest.skip("this is not a git checkout")
    lacking = {name for name in listed.stdout.splitlines() if not has(name)}
    assert lacking == {".gitignore", "README.md", "pyproject.toml"}  # Hatchling adds these itself.


def test_it_has_nothing_that_following_the_manual_leaves_in_a_checkout(has):
    left = [".ci/kafka/libs/kafka.jar", ".ci/flink/lib/flink.jar", ".ci/questdb/lib/questdb.jar"]
    left += ["root.token", "ca.key", "box.env", ".env", "plant-a.tar", "cloud/broker/links.json"]
    assert list(filter(has, left)) == []
