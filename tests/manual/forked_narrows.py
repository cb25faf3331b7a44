"""Stands in for `narrows` in a shell, and has a template fork the real one to spare its imports.

Run as `forked_narrows.py TEMPLATE_ADDRESS ARGUMENT...`. The fork dies with this process.
"""

import json
import os
import signal
import socket
import sys


def _is_open(number):
    try:
        os.fstat(number)
    except OSError:
        return False
    return True


def _main(address, *arguments):
    numbers = list(filter(_is_open, range(64)))  # Bash puts `<(...)` at 63.
    command = [sys.executable, "-m", "narrows", *arguments]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(address)
        order = json.dumps([command, dict(os.environ), os.getcwd(), numbers])  # noqa: PTH109
        socket.send_fds(line, [order.encode()], numbers)
        pid = int(line.recv(32))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.kill(pid, received))
        code = int(line.recv(32))
    sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _main(*sys.argv[1:])
