import pytest

from tests.deploy.tools import SITES, make_secrets, run


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.glob("*/*")}


def is_trusted(folder, site, *name):
    check = ["-x509_strict", "-purpose", "sslserver", "-CAfile", folder / "edge-b/ca.pem", *name]
    return run("openssl", "verify", *check, folder / site / "cert.pem").returncode == 0


def test_no_two_secrets_are_alike_in_one_stack_or_in_two(tmp_path_factory):
    secrets = []
    for folder in (tmp_path_factory.mktemp("stack") for _ in range(2)):
        make_secrets(folder)
        ends = ("token", "password", "key", "key.pem")
        secrets += [text for name, text in contents(folder).items() if name.endswith(ends)]
    assert len(set(secrets)) == 2 * 11
    assert min(map(len, secrets)) >= 64


def test_a_second_run_changes_only_the_certificates(tmp_path):
    make_secrets(tmp_path)
    before = contents(tmp_path)
    make_secrets(tmp_path)
    changed = {name for name, text in contents(tmp_path).items() if before.get(name) != text}
    assert changed == {f"{site}/cert.pem" for site in SITES}


def test_an_edge_cannot_pass_for_the_cloud(tmp_path):
    make_secrets(tmp_path)
    trusted = [site for site in SITES if is_trusted(tmp_path, site, "-verify_hostname", "cloud")]
    assert trusted == ["cloud"]


@pytest.mark.parametrize(
    ("flag", "host"), [("-verify_hostname", "plant.example.com"), ("-verify_ip", "192.0.2.7")]
)
def test_a_host_named_later_is_added_to_the_certificates(tmp_path, flag, host):
    make_secrets(tmp_path)
    assert not is_trusted(tmp_path, "cloud", flag, host)
    make_secrets(tmp_path, STACK_HOST=host)
    assert is_trusted(tmp_path, "cloud", flag, host)


@pytest.mark.parametrize("host", ["a,DNS:cloud", "a b", "$(id)", "a\nb", "1.2.3"])
def test_a_wrong_host_is_refused_and_leaves_the_certificates(tmp_path, host):
    make_secrets(tmp_path)
    before = contents(tmp_path).items()
    assert make_secrets(tmp_path, run, STACK_HOST=host).returncode != 0
    assert before <= contents(tmp_path).items()
