"""Real Kafka, Redis, Mosquitto, OPC UA and Prometheus, on loopback and in folders of their own."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import trustme
import yaml

from narrows_loadgen import servers
from narrows_loadgen.ports import HOST

KAFKA_LIBS = Path(os.environ.get("KAFKA_LIBS", Path(__file__).parents[2] / ".ci/kafka/libs"))


class Server(servers.Server):
    @classmethod
    def require(cls):
        if reason := cls.absent():
            pytest.skip(reason)


class Kafka(Server, servers.Kafka):
    """One KRaft node, or with `joining` a second broker in that node's cluster.

    `address` needs no credentials. `tls_address` needs `tls`. `sasl_address`, and with `tls`
    `sasl_tls_address`, need a user with PASSWORD: USER may do anything, and GUEST only what an ACL
    allows.
    """

    USER, GUEST, PASSWORD = "narrows", "guest", "open-sesame"

    @staticmethod
    def absent():
        if reason := servers.Kafka.lacks(KAFKA_LIBS):
            return reason
        return None if shutil.which("openssl") else "Kafka's key needs openssl, which is absent"

    def __init__(self, folder, joining=None):
        super().__init__(folder, KAFKA_LIBS, joining)
        self.tls_address = self._address()
        self.sasl_address = self._address()
        self.sasl_tls_address = self._address()
        authority = trustme.CA()
        self.tls = ssl.create_default_context()
        authority.configure_trust(self.tls)
        self.ca = self.folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca)
        served = {
            "PLAINTEXT": self.address,
            "SSL": self.tls_address,
            "SASL_PLAINTEXT": self.sasl_address,
            "SASL_SSL": self.sasl_tls_address,
        }
        self._configure(served, self._security(authority.issue_cert(HOST)))
        for bits in () if joining else (256, 512):
            login = f"SCRAM-SHA-{bits}=[name={self.USER},password={self.PASSWORD}]"
            self._format_options += ["-S", login]

    def wipe(self):
        """Kill it and lose its disk."""
        self.kill()
        shutil.rmtree(self._data)

    def _security(self, certificate):
        users = " ".join(f'user_{user}="{self.PASSWORD}"' for user in (self.USER, self.GUEST))
        plain = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        key = subprocess.check_output(
            ["openssl", "pkcs8", "-topk8", "-nocrypt"], input=certificate.private_key_pem.bytes()
        )
        keystore = self.folder / "server.pem"
        keystore.write_bytes(key + certificate.cert_chain_pems[0].bytes())
        logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{self.USER}",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("sasl_plaintext", "sasl_ssl")
                for mechanism, login in logins.items()
            },
        }


class Redis(Server, servers.Redis):
    pass


class Mosquitto(Server):
    """USER, with PASSWORD, may use the topics under `plant/` and Sparkplug's.

    `tls_address` needs `ca`, and `mutual_address` also a certificate from `authority`. `options`
    are lines of its configuration.
    """

    USER, PASSWORD = "narrows", "open-sesame"

    @staticmethod
    def absent():
        return None if Mosquitto._program() else "mosquitto is not installed"

    @staticmethod
    def _program():
        return shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.address, self.tls_address = self._address(), self._address()
        self.mutual_address = self._address()
        self.ca, key = self.folder / "ca.pem", self.folder / "server.pem"
        passwords, rights = self.folder / "passwords", self.folder / "rights"
        self.authority = authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(key)
        making = ["mosquitto_passwd", "-b", "-c", passwords, self.USER, self.PASSWORD]
        subprocess.run(making, check=True, capture_output=True)
        rights.write_text(f"user {self.USER}\ntopic readwrite plant/#\ntopic spBv1.0/#\n")
        # As root it would otherwise become a user who cannot read this folder.
        lines = ["user root", f"password_file {passwords}", f"acl_file {rights}", *options]
        lines += [
            f"listener {a.rpartition(':')[2]} {HOST}" for a in (self.address, self.tls_address)
        ]
        lines += [f"certfile {key}", f"keyfile {key}"]
        lines += [f"listener {self.mutual_address.rpartition(':')[2]} {HOST}", f"cafile {self.ca}"]
        lines += [f"certfile {key}", f"keyfile {key}", "require_certificate true", ""]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines))

    def _command(self):
        return [self._program(), "-c", str(self.folder / "mosquitto.conf")]

    def _ready(self):
        return b" running" in self.log.read_bytes()


class OpcUa(Server):
    """asyncua's, with the variables of `tests/collector/opcua_plant.py`."""

    @staticmethod
    def absent():
        return None if find_spec("asyncua") else "asyncua is not installed"

    def __init__(self, folder):
        super().__init__(folder)
        self.address = self._address()
        self.url = f"opc.tcp://{self.address}"
        self.cert = self.folder / "server.der"
        self._changes = self.folder / "changes"
        self._changes.touch()

    def change(self, variable, values):
        """`values` has pairs of a second and a value, or a status's name. It may be down."""
        with self._changes.open("a") as file:
            file.writelines(json.dumps([variable, *each]) + "\n" for each in values)

    def has_applied_all(self):
        count = len(self._changes.read_bytes().splitlines())
        return f"applied {count}\n" in self.log.read_text()

    def _command(self):
        program = Path(__file__).parents[1] / "collector" / "opcua_plant.py"
        return [sys.executable, "-P", str(program), self.url, str(self.folder)]

    def _ready(self):
        return b"listening" in self.log.read_bytes()


class Prometheus(Server):
    """Scrapes `targets`, each a HOST:PORT, every second, with `token` as the bearer.

    It takes up its targets about five seconds after it is ready. `job` adds to the job's settings.
    `web` is its web configuration, and `options` are its own flags.
    """

    @staticmethod
    def absent():
        return None if shutil.which("prometheus") else "prometheus is not installed"

    def __init__(self, folder, targets, token=None, rules=None, job=None, web=None, options=()):
        super().__init__(folder)
        self.address = self._address()
        self.url = f"{'https' if 'tls_server_config' in (web or {}) else 'http'}://{self.address}"
        self._options = options
        (self.folder / "web.yml").write_text(yaml.safe_dump(web or {}))
        job = {
            "job_name": "narrows",
            "honor_labels": True,
            "static_configs": [{"targets": list(targets)}],
            **({"authorization": {"credentials": token}} if token else {}),
            **(job or {}),
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(Path(rules).resolve())] if rules else [],
            "scrape_configs": [job],
        }
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def _command(self):
        return [
            "prometheus",
            f"--config.file={self.folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={self.folder / 'data'}",
            f"--web.listen-address={self.address}",
            f"--web.config.file={self.folder / 'web.yml'}",
            *self._options,
        ]

    def _ready(self):
        return b"Server is ready to receive web requests" in self.log.read_bytes()
