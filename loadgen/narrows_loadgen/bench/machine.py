"""What a benchmark's figures were measured on."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path


def this_machine() -> str:
    processor = platform.machine()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = model[1]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pyarrow", "numpy", "duckdb"))
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, {libraries}"
