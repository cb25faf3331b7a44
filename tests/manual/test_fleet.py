"""The life of a fleet: security.md, fleet.md, budgets.md, recovery.md and upgrading.md."""

import shutil

from narrows.runtime.settings_sources import load_settings
from tests.deploy.tools import tool
from tests.manual.blocks import block
from tests.manual.samples import lines_of
from tests.support.live import call, eventually, replicas, rows_of

ROOT_TOKEN = block("security.md", "umask")
TOKENS = block("security.md", "narrows token list")
TOKEN_WITH_DEFAULTS = block("security.md", "--link-share")
CERTIFICATES = block("security.md", "openssl req")
CLOUDS_TLS = block("security.md", "# In the cloud")
PLANTS_TLS = block("security.md", "# At a plant")
OUTSIDE = block("security.md", "NARROWS_OUTSIDE_ADDRESSES")
CONSOLES_TOKEN = block("console.md", "narrows token")
NEW_PEERS = block("gossip.md", "new-peers")

INVITE = block("fleet.md", "narrows invite")
JOIN = block("fleet.md", "narrows join")
RELABEL = block("fleet.md", "fibre")
PLAN = block("fleet.md", "# fleet.yml")
APPLY = block("fleet.md", "narrows apply")
ROTATE = block("fleet.md", "narrows rotate")
LOGS = block("fleet.md", "narrows logs")
BUDGET = block("budgets.md", "link-policy")
ALLOW = block("budgets.md", "narrows allow")

BACK_UP = block("recovery.md", "narrows backup")
RESTORE = block("recovery.md", "narrows restore")
TAKE_OVER = block("recovery.md", "--take-over")
RETIRE = block("recovery.md", "narrows retire")
ARCHIVES = block("recovery.md", "narrows archive")
UPGRADE = block("upgrading.md", "narrows backup")
LATER_FORMAT = block("upgrading.md", "format version")

NOT_RUN = {block("upgrading.md", "docker compose"): "Needs images."}

ROOT = "the root token of the cloud"


def status_of(user, secret, method, path, body=None):
    headers = {"authorization": f"Bearer {secret}"} if secret else {}
    return user.http.request(method, user.url() + path, content=body, headers=headers).status_code


def test_tokens_and_tls(user, new_user):
    tool("openssl"), tool("tinyproxy")
    user.sh(ROOT_TOKEN)
    serving = user.jobs[0]
    eventually(lambda: "is listening" in serving.stderr)
    assert (user.folder / "root.token").stat().st_mode & 0o077 == 0
    root = (user.folder / "root.token").read_text().strip()

    grafana, gateway, link, *listed = user.sh(TOKENS).splitlines()
    assert {"grafana", "plant-a", "pump-gateway"} <= {line.split()[0] for line in listed}
    asked = [status_of(user, one, "GET", "/v1/streams") for one in (grafana, gateway, link, None)]
    assert asked == [200, 401, 403, 401]
    assert status_of(user, grafana, "POST", "/write", "pumps flow=1") == 403

    limited = user.sh(TOKEN_WITH_DEFAULTS).strip()
    assert status_of(user, limited, "GET", "/v1/sites") == 200
    assert status_of(user, user.sh(CONSOLES_TOKEN).strip(), "GET", "/v1/sites") == 200
    user.sh(f"NARROWS_TOKEN={root} NEW=the-new-secret\n{NEW_PEERS.text}")
    assert status_of(user, "the-new-secret", "GET", "/v1/sites") == 403  # Known, but for peers.

    user.sh(CERTIFICATES)
    serving.signal()
    user.words = {"cloud.example.com:8420": f"127.0.0.1:{user.port()}"}
    user.save("cloud.yml", CLOUDS_TLS)
    eventually(lambda: not serving.is_running())
    user.start("narrows serve --site cloud --data cloud --config cloud.yml")

    plant = new_user()
    plant.words = user.words | {"proxy.plant.example:3128": f"127.0.0.1:{plant.port(3128)}"}
    shutil.copy(user.folder / "ca.pem", plant.folder)
    plant.save("plant-a.token", link)
    plant.save("plant.yml", PLANTS_TLS)
    login = "BasicAuth user password"
    plant.save("proxy.conf", f"Listen 127.0.0.1\nPort {plant.port(3128)}\n{login}\n")
    proxy = plant.start("tinyproxy -d -c proxy.conf")
    linked = plant.start("narrows serve --site plant-a --data data --config plant.yml")
    eventually(lambda: "Connected to site 'cloud' at https://" in linked.stderr)
    assert "CONNECT" in proxy.stdout
    status = user.sh("narrows status --url https://127.0.0.1:8420 --ca ca.pem")
    assert any(line.startswith("plant-a cloud connected") for line in lines_of(status))


def test_outside_addresses(monkeypatch, tmp_path):
    name, value = OUTSIDE.text.strip().split("=")
    monkeypatch.setenv(name, value.strip("'"))
    assert len(load_settings({"site": "a", "data": str(tmp_path)}).outside_addresses) == 4


def test_joining_and_managing_a_site(user, new_user, fleet):
    cloud = user.at(fleet.start("cloud", token=ROOT))
    user.env["NARROWS_TOKEN"] = ROOT
    user.words = {"https://cloud.example.com:8420": cloud.url}
    box = new_user()
    box.words = {"CODE": user.sh(INVITE).strip()}
    box.start(JOIN)
    eventually(lambda: [site for site in cloud.links().sites if site.connected])

    def budgets():
        (park,) = call(cloud, "GET", "/v1/sites")["sites"]
        return [period["limit_bytes"] for period in (park["budget"] or {}).get("periods", ())]

    user.sh(BUDGET)
    eventually(lambda: budgets() == [5 * 10**9])
    cloud.create_token("grafana", "read", link_share=0.2)
    user.sh(ALLOW)
    eventually(lambda: budgets() == [5 * 10**9 + 200 * 10**6])

    user.http.post(
        f"{cloud.url}/v1/query",
        json={"sql": "SELECT count(*) FROM narrows_links"},
        headers={"authorization": f"Bearer {ROOT}", "x-request-id": "5f0c9ab1"},
    ).raise_for_status()
    logs = user.sh(LOGS)
    assert "request_id=5f0c9ab1 method=POST path=/internal/fragment" in logs
    assert "datastore: up" in logs

    user.save("fleet.yml", PLAN)
    applying = lines_of(user.sh(APPLY))
    assert applying.count("park-7 network=4g applied") == 2
    assert box.send("GET", "/v1/resources/replication-policy/turbines")["spec"]["stream"]

    assert lines_of(user.sh(ROTATE)).count("park-7 rotated") == 3

    user.sh(RELABEL)
    (park,) = call(cloud, "GET", "/v1/fleet/sites")["sites"]
    assert park["labels"] == {"network": "fibre"}


def test_losing_a_box_restoring_and_retiring_it(user, new_user, fleet):
    cloud = user.at(fleet.start("cloud", token=ROOT, replication="replicate-all"))
    link = cloud.create_token("plant-a", "link", site="plant-a")
    plant = fleet.start("plant-a", parent=cloud, parent_token=link)
    user.env["NARROWS_TOKEN"] = ROOT
    box = new_user()
    box.at(plant, 8421)
    flows = "SELECT flow FROM pumps ORDER BY 1"

    def copied():
        return sum(one["rows"] for one in replicas(cloud, "pumps"))

    plant.client.write_lines("pumps flow=1 1000")
    plant.client.flush()
    box.sh(BACK_UP)
    plant.client.write_lines("pumps flow=2 86400000000000")
    plant.client.flush()
    eventually(lambda: copied() == 2)
    plant.kill()

    assert "is a whole backup of the site plant-a" in box.sh(RESTORE) + box.jobs[-1].stderr
    inviting, joining = TAKE_OVER.text.splitlines()
    box.words = {"CODE": user.sh(inviting).strip()}
    box.sh(joining)
    serve = "narrows serve --data /var/lib/narrows --listen 127.0.0.1:8421"
    serving = box.start(serve)
    eventually(lambda: "Connected to site 'cloud'" in serving.stderr)
    assert box.sql(flows, 8421) == [[1]]
    eventually(lambda: rows_of(cloud, flows) == [[1], [2]])

    listing, sending, discarding = ARCHIVES.text.splitlines()
    assert any(line.startswith("plant-a pumps archived") for line in lines_of(user.sh(listing)))
    user.sh(sending)
    eventually(lambda: box.sql(flows, 8421) == [[1], [2]])
    eventually(lambda: call(cloud, "GET", "/v1/archives")["archives"] == [])

    backing_up, _, installing, _, checking = UPGRADE.text.splitlines()
    assert installing.startswith("pip install -r requirements/run.txt")  # It needs an index.
    box.sh(backing_up)
    serving.signal()
    eventually(lambda: not serving.is_running())
    marker = box.folder / "var/lib/narrows/datastore/FORMAT"
    marker.write_text("2\n")
    assert box.text(LATER_FORMAT) in box.refused(serve)
    marker.write_text("1\n")
    serving = box.start(serve)
    eventually(lambda: "Connected to site 'cloud'" in serving.stderr)
    assert "Nothing is degraded" in box.sh(checking)

    box.send("POST", "/v1/flush", port=8421)
    eventually(lambda: copied() == 2)
    serving.close()
    eventually(lambda: not cloud.links().sites[0].connected)
    assert "plant-a" in user.refused(f"narrows query '{flows}'")
    user.sh(RETIRE)
    assert user.sql(flows) == [[1], [2]]
    user.sh(f"echo y | {discarding}")
    assert replicas(cloud, "pumps") == []
