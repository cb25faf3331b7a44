import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"
SERVICES = ("datastore", "broker", "manager", "topk", "analytics", "controller")
SERVICES += ("collector", "gossip", "postgres", "console")
SITES = ("cloud", "edge-a", "edge-b")
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])


def tool(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"{name} is not installed")


def run(*command, **variables):
    """With no variables but these, the path and what finds Docker's plug-ins."""
    kept = {name: os.environ[name] for name in ("HOME", "DOCKER_CONFIG") if name in os.environ}
    environment = kept | {"PATH": PATH} | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def succeed(*command, **variables):
    done = run(*command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_secrets(folder, how=succeed, **variables):
    tool("openssl")
    for name in (*SITES, "authority", "kafka", "redis", "prometheus", "grafana"):
        (folder / name).mkdir(exist_ok=True)
    return how("sh", DEPLOY / "setup/secrets.sh", folder, *SITES, **variables)
