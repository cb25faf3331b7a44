"""Real servers, such as Kafka and Redis, on loopback and in folders of their own."""

import os
import shutil
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from narrows.model.errors import NarrowsError
from narrows_loadgen.ports import HOST, Port
from narrows_loadgen.processes import Process, wait_until

# Much of a JVM's short life here goes on loading classes, which their makers have verified.
JAVA = (
    *("java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
)

_START_S = 120


class Server(ABC):
    """Keeps its ports and its data from one start to the next."""

    def __init__(self, folder: Path | str, env: Mapping[str, str] | None = None) -> None:
        """`env` adds to this process's variables."""
        self._env = env or {}
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "server.log"
        self._ports: list[Port] = []
        self._process: Process | None = None

    def start(self) -> Self:
        """Returns once it is ready. One that is running or paused is left running."""
        if self._process and self._process.running:
            self.resume()
        else:
            self.launch()
        process = self._started
        wait_until(lambda: not process.running or self._ready(), _START_S, self._failure)
        if not process.running:
            raise NarrowsError(self._failure())
        return self

    def launch(self) -> None:
        """Start one that is not running, without waiting."""
        self.log.write_bytes(b"")
        self._process = Process(self._command(), self.log, {**os.environ, **self._env})

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process = None

    def stop(self) -> None:
        """SIGTERM, and wait for the end."""
        self._started.ask_to_stop()
        self._started.await_stop()

    def pause(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        # The signal is only queued: until it has landed, the server may still answer.
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOWAIT)

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def close(self) -> None:
        self.kill()
        for port in self._ports:
            port.close()

    @property
    def pid(self) -> int:
        return self._started.pid

    @property
    def _started(self) -> Process:
        assert self._process, "start it first"
        return self._process

    @abstractmethod
    def _command(self) -> list[str]: ...

    @abstractmethod
    def _ready(self) -> bool: ...

    def _address(self) -> str:
        self._ports.append(Port())
        return self._ports[-1].address

    def _failure(self) -> str:
        return f"{type(self).__name__} did not start:\n{self.log.read_text()[-4000:]}"


class Kafka(Server):
    """One KRaft node from the jars in `libs`, or with `joining` a second broker in its cluster."""

    @staticmethod
    def lacks(libs: Path) -> str | None:
        if not shutil.which("java") or not any(libs.glob("kafka_2.13-*.jar")):
            return "Kafka is absent: install Java 17 and Maven, then run `make kafka`"
        return None

    def __init__(self, folder: Path | str, libs: Path, joining: "Kafka | None" = None) -> None:
        super().__init__(folder)
        self._libs = libs
        self._joining = joining
        self._controller: str = joining._controller if joining else self._address()
        self.address = self._address()
        self._data = self.folder / "data"
        self._empty = self.folder / "empty"
        self._config = self.folder / "server.properties"
        self._format_options: list[str] = []
        self._configure({"PLAINTEXT": self.address}, {})

    def _configure(self, served: dict[str, str], more: dict[str, object]) -> None:
        """`served` has an address for each protocol."""
        settings = self._listeners(served) | self._sizes() | more
        self._config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def _listeners(self, served: dict[str, str]) -> dict[str, object]:
        listeners = ",".join(f"{name}://{address}" for name, address in served.items())
        protocols = ",".join(f"{name}:{name}" for name in served)
        controlling = "" if self._joining else f",CONTROLLER://{self._controller}"
        return {
            "process.roles": "broker,controller" if controlling else "broker",
            "node.id": 1 if controlling else 2,
            "log.dirs": self._data,
            "controller.quorum.voters": f"1@{self._controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners + controlling,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
        }

    def _sizes(self) -> dict[str, object]:
        return {
            "num.network.threads": 1,
            "num.io.threads": 2,
            "background.threads": 2,
            "log.cleaner.dedupe.buffer.size": 2**21,
            "log.index.size.max.bytes": 2**16,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            # After a kill, the broker cannot register until its old session has run out.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 250,
        }

    def _command(self) -> list[str]:
        java = [
            *(*JAVA, "-Xmx384m", f"-Djava.io.tmpdir={self.folder}", "-cp", f"{self._libs}/*"),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        ]
        if not self._empty.exists():
            formatting = [*java, "kafka.tools.StorageTool", "format", "-c", str(self._config)]
            formatting += ["-t", "bmFycm93cy10ZXN0LWJ1cw", *self._format_options]
            done = subprocess.run(formatting, capture_output=True, text=True, timeout=_START_S)
            if done.returncode:
                raise NarrowsError(f"Cannot format Kafka's folder:\n{done.stdout}{done.stderr}")
            self._data.rename(self._empty)
        if not self._data.exists():
            shutil.copytree(self._empty, self._data)
        return [*java, "kafka.Kafka", str(self._config)]

    def _ready(self) -> bool:
        return b"Kafka Server started" in self.log.read_bytes()


class Redis(Server):
    """Syncs every write, unless `options`, which are redis-server's own, say otherwise."""

    @staticmethod
    def absent() -> str | None:
        return None if shutil.which("redis-server") else "redis-server is not installed"

    def __init__(self, folder: Path | str, *options: object) -> None:
        super().__init__(folder)
        self.address = self._address()
        self.url = f"redis://{self.address}"
        self._options = [str(option) for option in options]

    def _command(self) -> list[str]:
        return [
            *("redis-server", "--bind", HOST, "--port", self.address.rpartition(":")[2]),
            *("--dir", str(self.folder), "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always", *self._options),
        ]

    def _ready(self) -> bool:
        return b"Ready to accept connections" in self.log.read_bytes()
