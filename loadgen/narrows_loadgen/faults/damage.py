"""Spoiling a file, and putting its bytes back."""

import os
from pathlib import Path
from random import Random

from narrows.runtime.folder import sync_folder, write_durably

WAYS = ("flipped", "zeroed", "truncated", "deleted")


class Damage:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.content = path.read_bytes()

    def do(self, way: str, pick: Random, before: int | None = None) -> None:
        """It begins at some byte `before` that one."""
        if way == "deleted":
            self.path.unlink()
            sync_folder(self.path.parent)
            return
        at = pick.randrange(before or len(self.content))
        with self.path.open("r+b") as file:
            file.seek(at)
            if way == "truncated":
                file.truncate()
            else:
                file.write(bytes([self.content[at] ^ 1 << pick.randrange(8)]))
            if way == "zeroed":
                file.write(bytes(len(self.content[at + 1 : at + 512])))
            file.flush()
            os.fsync(file.fileno())

    def undo(self) -> None:
        write_durably(self.path, self.content)
