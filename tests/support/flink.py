"""A real Flink cluster on loopback: a JobManager and one TaskManager, each a process."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from narrows_loadgen.ports import HOST
from narrows_loadgen.servers import JAVA
from tests.support.servers import Server

FLINK_LIB = Path(os.environ.get("FLINK_LIB", Path(__file__).parents[2] / ".ci/flink/lib"))

_LOGGING = """
rootLogger.level = INFO
rootLogger.appenderRef.out.ref = out
appender.out.name = out
appender.out.type = CONSOLE
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d %p %c{1} %m%n
logger.kafka.name = org.apache.flink.kafka
logger.kafka.level = WARN
"""
# Flink's scripts would work these out, in a JVM of their own.
_MEMORY = {
    f"taskmanager.memory.{part}": size
    for part, size in {
        **{"framework.heap.size": "128m", "framework.off-heap.size": "128m"},
        **{"task.heap.size": "640m", "task.off-heap.size": "0b", "managed.size": "0b"},
        **{"network.min": "128m", "network.max": "128m", "jvm-metaspace.size": "256m"},
        **{"jvm-overhead.min": "192m", "jvm-overhead.max": "192m"},
    }.items()
}


class _Node(Server):
    def _java(self, main, heap):
        (logging := self.folder / "log4j.properties").write_text(_LOGGING)
        return [
            *(*JAVA, f"-Xmx{heap}", f"-Djava.io.tmpdir={self.folder}", "-cp", f"{FLINK_LIB}/*"),
            *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "util")),
            *(f"-Dlog4j.configurationFile={logging}", f"org.apache.flink.runtime.{main}"),
        ]


class Flink(_Node):
    """It has no high availability, so a kill makes it forget its jobs."""

    SLOTS = 12

    @staticmethod
    def absent():
        if not shutil.which("java") or not (FLINK_LIB / "narrows-flink.jar").exists():
            return "Flink is absent: install a JDK 17 and Maven, then run `make flink`"
        return None

    def __init__(self, folder):
        super().__init__(folder)
        rest, rpc = self._address(), self._address()
        self.url, self.checkpoints = f"http://{rest}", self.folder / "checkpoints"
        hosts = "jobmanager.rpc.address", "jobmanager.bind-host", "rest.address"
        hosts += "rest.bind-address", "taskmanager.host", "taskmanager.bind-host"
        config = {
            **dict.fromkeys(hosts, HOST),
            "rest.port": int(rest.rpartition(":")[2]),
            "jobmanager.rpc.port": int(rpc.rpartition(":")[2]),
            "execution.checkpointing.dir": self.checkpoints.as_uri(),
            "execution.checkpointing.interval": "500 ms",
            # On a busy machine one takes longer than that, and they would leave no time for rows.
            "execution.checkpointing.min-pause": "500 ms",
            # Each output of each task has a thread that wakes this often.
            "execution.buffer-timeout.interval": "50 ms",
            "taskmanager.numberOfTaskSlots": self.SLOTS,
            "taskmanager.cpu.cores": 1,
            # A killed TaskManager is known by its refused connections, and a slow one is spared.
            "heartbeat.interval": "1 s",
            "heartbeat.timeout": "120 s",
            "pekko.ask.timeout": "60 s",
            "cluster.registration.max-timeout": "1 s",
            "cluster.registration.error-delay": "500 ms",
            "web.refresh-interval": "200 ms",
            **_MEMORY,
        }
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        self._http = httpx.Client(trust_env=False, timeout=60, headers={"connection": "close"})
        self.task_manager = _TaskManager(self.folder / "task-manager", self.folder)

    def get(self, path):
        return self._http.get(f"{self.url}/{path}").json()

    def jobs(self, pipeline):
        """Those that have not ended."""
        return [
            one
            for one in self.get("jobs/overview")["jobs"]
            if f"/{pipeline} " in one["name"] and one["end-time"] < 0
        ]

    def start(self):
        with ThreadPoolExecutor() as beside:
            registered = beside.submit(self.task_manager.start)
            super().start()
            registered.result()
        return self

    def kill(self):
        self.task_manager.kill()
        super().kill()

    def close(self):
        super().close()
        self._http.close()

    def _command(self):
        main = "entrypoint.StandaloneSessionClusterEntrypoint"
        return [*self._java(main, "512m"), "--configDir", str(self.folder)]

    def _ready(self):
        with suppress(httpx.HTTPError):
            return "slots-total" in self.get("overview")


class _TaskManager(_Node):
    def __init__(self, folder, config):
        super().__init__(folder)
        self._config = config

    def _command(self):
        main = "taskexecutor.TaskManagerRunner"
        return [*self._java(main, "768m"), "--configDir", str(self._config)]

    def _ready(self):
        return b"Successful registration at resource manager" in self.log.read_bytes()
