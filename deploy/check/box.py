"""The check of deploy/edge-box.yml, as a third child of the running stack's cloud."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from deploy.check.compose import Project
from deploy.check.endpoint import Endpoint
from deploy.check.expecting import eventually, expect_answers
from deploy.check.readings import STREAM
from deploy.check.stack import EDGES, SITES, Stack


def add_a_box(stack: Stack, ports: Mapping[str, str], log: Path) -> str:
    token = secrets.token_hex(32)
    create = ("narrows", "token", "create", "box", "--scope", "link", "--site", "box")
    networks = stack.compose.containers()["wan-b"]["NetworkSettings"]["Networks"]
    uplink = next(name for name in networks if name.endswith("uplink-b"))

    with TemporaryDirectory() as folder:
        tls = Path(folder, "tls")
        tls.mkdir()
        tls.chmod(0o755)
        # Any site's certificate names 127.0.0.1.
        for name in ("ca.pem", "cert.pem", "key.pem"):
            pem = stack.compose.inside("edge-b-proxy", "cat", f"/secrets/site/{name}")
            (tls / name).write_text(pem)
            (tls / name).chmod(0o644)
        joining = Path(folder, "joining.json")
        joining.write_text(
            json.dumps(
                {
                    "services": {"narrows": {"networks": ["default", "uplink"]}},
                    "networks": {"uplink": {"external": True, "name": uplink}},
                }
            )
        )
        variables = {
            "BOX_BIND": "127.0.0.1",
            "BOX_PORT": ports["box"],
            "BOX_POSTGRES_PORT": ports["box-postgres"],
            "BOX_TLS_DIR": str(tls),
            "NARROWS_SITE": "box",
            "NARROWS_TOKEN": token,
            "NARROWS_PARENT": "https://cloud:8443",
            "NARROWS_PARENT_TOKEN": stack.compose.inside("cloud-manager", *create),
            "NARROWS_TLS_CA": "/tls/ca.pem",
            "NARROWS_TLS_CERT": "/tls/cert.pem",
            "NARROWS_TLS_KEY": "/tls/key.pem",
        }
        compose = Project(["deploy/edge-box.yml", joining], variables)
        with compose.removed_afterwards(log):
            compose("up", "--detach", "--wait")
            box = Endpoint(f"https://127.0.0.1:{ports['box']}", token, stack.authority)
            box.append(STREAM, stack.readings.make("box", 10_000))
            eventually("The linked sites", stack.sites["cloud"].linked, EDGES | {"box"})
            expect_answers(stack.sites["cloud"], stack.readings, [*SITES, "box"])
    return f"one container joins over TLS; the cloud returns all {stack.readings.count:,} rows"
