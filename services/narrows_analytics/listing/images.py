"""The operators that one Docker engine's images name in their label. No image is run."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from typing import Any

from narrows.model.errors import BadInput
from narrows.model.operators import IMAGE_LABEL, Operators, parse_image_label

ENGINE_TIMEOUT_S = 5
KEEP_S, KEEP_DOWN_S = 2, 15


class Images:
    def __init__(self, address: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._address, self._clock = address, clock
        self._known, self._known_until = Operators(operators=[]), -math.inf
        self._lock = asyncio.Lock()

    async def listing(self) -> Operators:
        async with self._lock:
            if self._clock() >= self._known_until:
                self._known, keep_s = await self._ask()
                self._known_until = self._clock() + keep_s
            return self._known

    async def _ask(self) -> tuple[Operators, float]:
        try:
            async with asyncio.timeout(ENGINE_TIMEOUT_S):
                return await asyncio.to_thread(self._fetch), KEEP_S
        except ImportError:
            fault = "Its client is not installed: pip install 'narrows[docker]'"
        except TimeoutError:
            fault = f"It gave no answer within {ENGINE_TIMEOUT_S:g} s. Check docker_hosts."
        except Exception as error:  # The SDK lets those of each of its transports through.
            fault = f"{_root_cause(error)}. Start it, or correct docker_hosts."
        problem = f"The images of the engine {self._address} are not listed. {fault}"
        return Operators(operators=[], problems=[_without_logins(problem)]), KEEP_DOWN_S

    def _fetch(self) -> Operators:
        from docker import APIClient

        with APIClient(self._address, "auto", ENGINE_TIMEOUT_S) as client:
            images = client.images(filters={"label": IMAGE_LABEL})
        found = Operators(operators=[])
        for image in images:
            for reference in _references(image):
                try:
                    found.operators += parse_image_label(reference, image["Labels"][IMAGE_LABEL])
                except BadInput as error:
                    found.problems.append(error.detail)
        return found


def _references(image: dict[str, Any]) -> list[str]:
    """Its tags, or else its digests. One with neither is left over from a build."""
    tags, digests = (
        [name for name in image.get(key) or [] if not name.startswith("<none>")]
        for key in ("RepoTags", "RepoDigests")
    )
    return tags or digests


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(getattr(error, "strerror", None) or error)[:300].rstrip(".")


def _without_logins(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
