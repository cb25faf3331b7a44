"""The short-lived process that imports users' operators, to read what they declare."""

import inspect
from importlib.metadata import EntryPoint

from pydantic import ValidationError

from narrows.model.errors import BadInput
from narrows.model.operators import ENTRY_POINTS, MAX_SUMMARY, Declared
from narrows.runtime.worker_process import answer_jobs, give_way, join_parent


def describe(target: str) -> Declared:
    """`target` is an entry point's value. The operator is imported, but not made."""
    try:
        operator = EntryPoint("", target, ENTRY_POINTS).load()
        formats = {
            key: value
            for key in ("input_format", "output_format")
            if (value := getattr(operator, key, None)) is not None
        }
        summary = inspect.cleandoc(operator.__doc__ or "").partition("\n")[0]
    except (Exception, SystemExit) as error:
        told = f"{type(error).__name__}: {error}"[:MAX_SUMMARY].rstrip(".")
        raise BadInput(f"Importing {target} raised {told}. Mend or remove its package.") from None
    if not callable(operator):
        raise BadInput(f"{target} is not a class. Write its entry point as module:Class.")
    try:
        return Declared(name="described", summary=summary[:MAX_SUMMARY], **formats)
    except ValidationError as error:
        raise BadInput(
            f"The {error.errors()[0]['loc'][0]} of {target} is wrong. A format is a word such as "
            "'vibration', and only input_format may list several."
        ) from None


if __name__ == "__main__":
    channel, memory_bytes = join_parent()
    give_way(memory_bytes)
    answer_jobs(channel, describe)
