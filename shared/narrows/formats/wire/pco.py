"""Long arrays of numbers, as standalone pcodec files."""

import numpy as np
from pcodec import ChunkConfig, standalone

from narrows.formats.wire.framing import Reader, sized

PCO_FROM = 512
"""Shorter arrays give each number a place of its own. The link can then find the unchanged ones
in an earlier message, which an entropy coder would prevent. See docs/formats/rows.md."""

_CONFIG = ChunkConfig()


def pack_pco(numbers: np.ndarray) -> bytes:
    return sized(standalone.simple_compress(np.ascontiguousarray(numbers), _CONFIG))


def read_pco(reader: Reader, count: int, kind: np.dtype) -> np.ndarray:
    content, numbers = reader.sized(), np.empty(count, kind)
    try:
        progress = standalone.simple_decompress_into(content, numbers)
    except BaseException as error:
        # A panic in Rust arrives as a class that is no Exception and cannot be imported.
        if type(error).__name__ == "PanicException":
            raise ValueError(f"pcodec gave up: {error}") from error
        raise
    if progress.n_processed != count or not progress.finished:
        raise ValueError("an array has the wrong length")
    return numbers
