import pytest
from click.testing import CliRunner

from narrows.cli import main
from tests.serving import free_port


@pytest.mark.parametrize("name", ["b.tar.gz", "b.TGZ", "b.zip"])
def test_a_name_that_promises_compression_is_refused(tmp_path, name):
    url = f"http://127.0.0.1:{free_port()}"
    result = CliRunner().invoke(main, ["backup", str(tmp_path / name), "--url", url])
    assert (result.exit_code, "End its name in .tar" in result.output) == (1, True)
