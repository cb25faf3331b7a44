"""Ways to reach a port that speaks PostgreSQL's protocol."""

import os
import shutil
import socket
import struct
import subprocess

import psycopg
import pytest


def connect(address, password=None, **options):
    host, port = address.split(":")
    options = {"user": "reader", "dbname": "postgres", "autocommit": True, **options}
    return psycopg.connect(host=host, port=port, password=password, **options)


def psql(address, password, *commands, script="", **env):
    if not shutil.which("psql"):
        pytest.skip("psql is not installed")
    arguments = [part for command in commands for part in ("-c", command)]
    return subprocess.run(
        ["psql", "-X", f"postgresql://reader@{address}/postgres", *arguments],
        env=os.environ | {"PGPASSWORD": password, **env},
        input=script,
        capture_output=True,
        text=True,
    )


def message(kind, *parts):
    """Text gets its NUL."""
    body = b"".join(part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
    return kind.encode() + struct.pack("!I", 4 + len(body)) + body


def query(sql):
    return message("Q", sql)


def parse(sql, *oids, name=""):
    return message("P", name, sql, struct.pack(f"!H{len(oids)}I", len(oids), *oids))


def bind(*values, name="", portal="", binary_in=False, binary_out=False):
    given = [struct.pack("!i", len(value)) + value for value in values]
    head = struct.pack("!HHH", 1, binary_in, len(values))
    return message("B", portal, name, head, *given, struct.pack("!HH", 1, binary_out))


def describe(kind, name=""):
    return message("D", kind.encode(), name)


def execute(rows=0, portal=""):
    return message("E", portal, struct.pack("!I", rows))


SYNC = message("S")


class Bare:
    """A client that sends just what it is told to."""

    def __init__(self, address, password=None, *, version=3 << 16, greet=True):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=120)
        self._file = self.socket.makefile("rb")
        if greet:
            self.send(
                message(
                    "", struct.pack("!I", version), *["user", "reader"], "database", "postgres", ""
                )
            )
            if password:
                self.send(message("p", password))
            self.greeting = self.until_ready()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def send(self, *messages):
        self.socket.sendall(b"".join(messages))

    def receive(self):
        """None once the server has hung up."""
        if not (head := self._file.read(5)):
            return None
        return chr(head[0]), self._file.read(int.from_bytes(head[1:]) - 4)

    def until_ready(self):
        got = []
        while (one := self.receive()) and (got.append(one) or one[0] != "Z"):
            pass
        return got


def state_of(error):
    return next(field[1:].decode() for field in error.split(b"\0") if field.startswith(b"C"))
