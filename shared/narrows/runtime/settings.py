"""Every setting of a site."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    RedisDsn,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from narrows.model.box_terms import Word
from narrows.model.control import PublicKey
from narrows.model.gossip import MAX_PEERS
from narrows.model.link import MAX_HEARTBEAT_S, MAX_SITES, MIN_HEARTBEAT_S
from narrows.model.names import SiteName, StreamName
from narrows.model.outside import LOOPBACK, AllowedAddress
from narrows.model.replication import Strategy

MiB = 2**20


def split_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _permits(value: Any) -> Any:
    names = split_list(value)
    if isinstance(names, list):
        return [name for each in names if (name := str(each).lower()) != "none"]
    return names


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (
        re.fullmatch(r"[\w.-]+|\[[0-9A-Za-z:.%]+\]", host)
        and port.isdecimal()
        and int(port) < 2**16
    ):
        raise ValueError("write it as HOST:PORT, with no scheme and no spaces")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _checked_listen(listen: str) -> str:
    _address(listen)
    return listen


def _checked_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    if not text or not text.isprintable() or text != text.strip():
        raise ValueError("a token is printable text, with no space at either end")
    return secret


def _checked_redis(url: RedisDsn) -> RedisDsn:
    if url.query or not (url.path or "/0").removeprefix("/").isdecimal():
        raise ValueError("write it as redis://HOST:PORT/NUMBER, with no options after it")
    return url


def _checked_engine(address: str) -> str:
    if not re.fullmatch(r"unix:///\S+|(tcp|http)://[^\s/@]+:[0-9]{1,5}", address):
        raise ValueError("write each as unix:///PATH or tcp://HOST:PORT")
    return address


Permit = Literal[
    "restore",
    "tables",
    "status",
    "logs",
    "resources",
    "settings",
    "rotate",
    "retention",
    "react",
    "below",
]
Permits = Annotated[list[Permit], NoDecode, BeforeValidator(_permits)]
Address = Annotated[str, AfterValidator(_checked_listen)]
Engine = Annotated[str, AfterValidator(_checked_engine)]
Secret = Annotated[SecretStr, AfterValidator(_checked_secret)]
_ANY_CASE = BeforeValidator(lambda value: str(value).lower())


def _size(default: int, description: str) -> Any:
    return Field(ByteSize(default), gt=0, description=description)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NARROWS_", env_ignore_empty=True, frozen=True, coerce_numbers_to_str=True
    )

    site: SiteName = Field(description="This site's name, unique in the fleet.")
    data: Path = Field(description="The data folder. Each service keeps a subfolder of its own.")
    listen: Address = Field("127.0.0.1:8420", description="The address to listen on.")
    services: Annotated[list[str], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="The services to run in this process; all of them when empty."
    )
    token: Secret | None = Field(
        None, description="The root token, which turns on access control. Required off loopback."
    )
    tls_cert: FilePath | None = Field(
        None, description="A PEM certificate chain. With `tls_key`, the port serves only TLS."
    )
    tls_key: FilePath | None = Field(None, description="The certificate's PEM key, not encrypted.")
    tls_ca: FilePath | None = Field(
        None, description="The authority to trust in outgoing TLS, in place of the system's."
    )
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _ANY_CASE] = Field(
        "info", description="The least level to log: `debug`, `info`, `warning` or `error`."
    )
    log_format: Annotated[Literal["json", "text"], _ANY_CASE] | None = Field(
        None, description="`json` or `text`. When unset, text on a terminal and JSON elsewhere."
    )
    drain_s: float = Field(
        8, ge=0, le=3600, description="How long requests under way may go on after SIGTERM."
    )
    datastore_url: AnyHttpUrl | None = Field(
        None, description="Where this site's datastore runs, if in another process."
    )
    broker_url: AnyHttpUrl | None = Field(
        None, description="Where this site's broker runs, if in another process."
    )
    manager_url: AnyHttpUrl | None = Field(
        None, description="Where this site's manager runs, if in another process."
    )
    topk_url: AnyHttpUrl | None = Field(
        None, description="Where this site's topk service runs, if in another process."
    )
    analytics_url: AnyHttpUrl | None = Field(
        None, description="Where this site's analytics service runs, if in another process."
    )
    controller_url: AnyHttpUrl | None = Field(
        None, description="Where this site's controller runs, if in another process."
    )
    collector_url: AnyHttpUrl | None = Field(
        None, description="Where this site's collector runs, if in another process."
    )
    gossip_url: AnyHttpUrl | None = Field(
        None, description="Where this site's gossip service runs, if in another process."
    )
    postgres_url: AnyHttpUrl | None = Field(
        None, description="Where this site's postgres service runs, if in another process."
    )
    console_url: AnyHttpUrl | None = Field(
        None, description="Where this site's console runs, if in another process."
    )
    outside_addresses: Annotated[list[AllowedAddress], NoDecode, BeforeValidator(split_list)] = (
        Field(
            LOOPBACK,
            description="What may be [reached](security.md#outside-addresses).",
        )
    )

    # The scaled-out backends.
    kafka_brokers: Annotated[list[Address], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="Kafka's bootstrap servers, as `HOST:PORT`. With any, Kafka is the bus."
    )
    kafka_prefix: str | None = Field(
        None,
        pattern="^[A-Za-z0-9._-]{1,200}$",
        description="What this site's topics begin with. When unset, `narrows.SITE`.",
    )
    kafka_tls: bool = Field(False, description="Whether to reach Kafka over TLS.")
    kafka_username: str | None = Field(None, description="The user, where Kafka needs SASL.")
    kafka_password: SecretStr | None = Field(None, description="That user's password.")
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        "PLAIN", description="The SASL mechanism: `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."
    )
    kafka_changes: bool = Field(True, description="Whether the change feed goes to Kafka.")
    redis_url: Annotated[RedisDsn, AfterValidator(_checked_redis)] | None = Field(
        None, description="Where the manager and the controller keep their state."
    )
    redis_password: SecretStr | None = Field(None, description="If `redis_url` does not hold it.")
    prometheus_url: AnyHttpUrl | None = Field(
        None, description="Where the manager reads this site's metrics, in place of scraping them."
    )

    # The manager.
    report_interval_s: float = Field(
        60, ge=0.1, le=3600, description="How often each child is asked for its key metrics."
    )

    # The broker.
    parent: AnyHttpUrl | None = Field(None, description="The parent site's base URL.")
    parent_token: Secret | None = Field(None, description="A link token of the parent's.")
    parent_proxy: AnyHttpUrl | None = Field(
        None, description="An HTTP proxy to dial the parent through. When unset, `https_proxy`."
    )
    parent_may: Permits = Field(
        ["restore", "tables"],
        description="What the parent [may do here](fleet.md#permits) beside reading, or `none`.",
    )
    settings_trial_s: float = Field(
        300,
        ge=1,
        le=86_400,
        description="How soon the link must return on the parent's settings, or they roll back.",
    )
    heartbeat_s: float = Field(
        10,
        ge=MIN_HEARTBEAT_S,
        le=MAX_HEARTBEAT_S,
        description="How often both ends of the uplink show life. Three misses end the link.",
    )
    max_children: int = Field(
        256, gt=0, le=MAX_SITES, description="The most direct children, connected or not."
    )

    peers: Annotated[list[AnyHttpUrl], NoDecode, BeforeValidator(split_list)] = Field(
        [],
        max_length=MAX_PEERS,
        description="The base URLs of sites to dial for [gossip](gossip.md). `--peer` gives one.",
    )
    peer_token: Secret | None = Field(None, description="The secret that all peers share.")
    peer_url: Literal["none"] | AnyHttpUrl | None = Field(
        None, description="Where peers [can dial](gossip.md#finding-peers) this site, or `none`."
    )
    max_peers: int = Field(64, gt=0, le=MAX_PEERS, description="The most links to peers at once.")

    # The gossip service.
    gossip_interval_s: float = Field(
        1, ge=0.05, le=600, description="The length of an epoch. Give all peers the same."
    )

    # The datastore: writing.
    max_body_bytes: ByteSize = _size(64 * MiB, "The largest write, before and after decompression.")
    max_streams: PositiveInt = Field(10_000, description="The most streams at this site.")
    max_open_bytes: ByteSize = _size(
        128 * MiB, "Unsealed rows in memory, over all streams. Past it, writes wait, then get 503."
    )
    min_free_bytes: ByteSize = _size(64 * MiB, "With less free disk than this, writes get 503.")
    max_data_bytes: ByteSize | None = Field(
        None,
        ge=16 * MiB,
        description="Disk for this site's own rows. Near it, streams give way by their retention.",
    )
    partition_rows: PositiveInt = Field(
        250_000,
        description="The rows at which a stream is sealed, and up to which it is compacted.",
    )
    seal_after_s: PositiveFloat = Field(300, description="The longest that a row stays unsealed.")
    idempotency_window_s: PositiveFloat = Field(
        86_400, description="How long an `Idempotency-Key` is remembered."
    )
    max_table_bytes: ByteSize = _size(16 * MiB, "The largest reference table, and its body.")
    max_all_tables_bytes: ByteSize = _size(64 * MiB, "All reference tables at this site together.")
    salvage: bool = Field(
        False, description="Start despite a damaged log or missing partitions, with the rest."
    )

    # The datastore: querying and replicating.
    query_timeout_s: PositiveFloat = Field(60, description="The longest that a query may take.")
    query_memory_bytes: ByteSize = _size(1024 * MiB, "The memory of one query worker.")
    query_workers: PositiveInt = Field(4, description="The most query worker processes.")
    max_result_bytes: ByteSize = _size(
        128 * MiB, "The largest answer, and the largest partial result of one site."
    )
    max_query_link_bytes: ByteSize = _size(
        512 * MiB, "The most result bytes that one query may draw over this site's links."
    )
    max_topk_bytes: ByteSize = _size(
        256 * MiB, "Memory for the lists that a top-k holds between rounds. Others go whole."
    )
    replication: Strategy = Field(
        "learned", description="What to copy from below, where no policy says otherwise."
    )
    replication_window_s: PositiveFloat = Field(
        3600, description="How often the strategies that learn take stock."
    )
    steering_interval_s: PositiveFloat = Field(
        15, description="How often the manager moves replication thresholds with its metrics."
    )
    max_replica_bytes: ByteSize = _size(
        50 * 1024 * MiB, "Disk for replicas. Past it, those that save least are evicted."
    )
    max_remembered_bytes: ByteSize = Field(
        ByteSize(64 * MiB),
        description="Memory for remembered aggregates, at each end of a link. 0 remembers none.",
    )

    # The datastore: triggers.
    trigger_timeout_s: PositiveFloat = Field(
        10, description="The longest that a stream's triggers may take over one batch of rows."
    )
    trigger_memory_bytes: ByteSize = _size(1024 * MiB, "The memory of the triggers' worker.")
    max_trigger_series: PositiveInt = Field(
        100_000, description="The most series that one trigger follows at once."
    )
    max_firings: PositiveInt = Field(
        100_000, description="The firings kept for the parent and users, and the most queued."
    )

    # The controller.
    rule_keys: Annotated[list[PublicKey], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="With any, only rules [signed](controller.md#signed-rules) by one run."
    )
    control_dry_run: bool = Field(False, description="Decide and record, but send no command.")
    max_audit_entries: int = Field(
        100_000, ge=100, le=10**8, description="How many of its decisions the controller keeps."
    )
    audit_stream: StreamName | None = Field(
        None, description="A stream to which the controller copies its decisions."
    )

    # The collector.
    collector_logins: Path | None = Field(
        None, description="A YAML file with the collector's [logins](collector.md#logins)."
    )

    # The analytics service.
    max_pipelines: PositiveInt = Field(
        16,
        description="The most pipelines, and as many views and ad hoc queries. Each is a process.",
    )
    pipeline_memory_bytes: ByteSize = _size(
        1024 * MiB, "The memory of one pipeline. A third of it may be state."
    )
    pipeline_cores: PositiveFloat | None = Field(
        None,
        description="What all pipelines may use before any sheds. Unset, all but half a core.",
    )
    shedding_interval_s: PositiveFloat = Field(
        5, description="How often the manager plans what pipelines drop."
    )
    max_output_bytes: ByteSize = _size(
        256 * MiB,
        "Disk for one output of a pipeline: its history, and what is yet to be delivered.",
    )

    pools: Annotated[list[Word], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="The [pools](placement.md) that this site offers to boxes, such as `gpu`."
    )
    placement_interval_s: PositiveFloat = Field(
        60, description="When a pipeline's [placement](placement.md) is first reviewed."
    )
    docker_hosts: Annotated[list[Engine], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="The addresses of Docker engines that may run [workers](scaling.md)."
    )
    max_host_workers: PositiveInt = Field(
        16, description="The most workers of all pipelines on this machine, and on each engine."
    )
    worker_image: str | None = Field(
        None, description="The image for `workers: containers`, where a box names none."
    )
    worker_network: str = Field("bridge", description="The Docker network that workers join.")
    worker_kafka_brokers: Annotated[list[Address], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="Kafka as containers reach it, if that differs from `kafka_brokers`."
    )
    worker_kafka_username: str | None = Field(
        None, description="The containers' own user, where Kafka needs SASL."
    )
    worker_kafka_password: SecretStr | None = Field(None, description="That user's password.")
    flink_url: AnyHttpUrl | None = Field(
        None, description="The REST address of a [Flink](flink.md) cluster, for `runner: flink`."
    )
    flink_kafka_brokers: Annotated[list[Address], NoDecode, BeforeValidator(split_list)] = Field(
        [], description="Kafka as Flink reaches it, if that differs from `kafka_brokers`."
    )

    # The postgres service.
    postgres_listen: Address | None = Field(
        None, description="Where to speak [PostgreSQL's protocol](postgres.md). Unset, nowhere."
    )
    postgres_tls_cert: FilePath | None = Field(
        None, description="The certificate chain for that port, if it is not `tls_cert`."
    )
    postgres_tls_key: FilePath | None = Field(None, description="That certificate's key.")
    max_postgres_connections: PositiveInt = Field(
        100, description="The most clients on that port at once."
    )

    @property
    def postgres_address(self) -> tuple[str, int] | None:
        return _address(self.postgres_listen) if self.postgres_listen else None

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen)

    @model_validator(mode="after")
    def _guarded_off_loopback(self) -> Self:
        for listen in filter(None, (self.listen, self.postgres_listen)):
            if not (is_loopback(_address(listen)[0]) or self.token):
                raise ValueError(
                    f"{listen} is not a loopback address, so the site needs a token. "
                    "Set NARROWS_TOKEN, or listen on 127.0.0.1"
                )
        return self

    @model_validator(mode="after")
    def _peers_are_possible(self) -> Self:
        if len(self.peers) > self.max_peers:
            raise ValueError(f"{len(self.peers)} peers are named. Name fewer, or raise max_peers")
        if self.peer_token and self.peer_token == self.token:
            raise ValueError("peer_token is the root token, and other sites get it. Use another")
        return self

    @model_validator(mode="after")
    def _pairs_are_whole(self) -> Self:
        for one, other in (
            ("tls_cert", "tls_key"),
            ("postgres_tls_cert", "postgres_tls_key"),
            ("kafka_username", "kafka_password"),
            ("worker_kafka_username", "worker_kafka_password"),
        ):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise ValueError(
                    f"The settings {one} and {other} go together. Give both or neither"
                )
        return self
