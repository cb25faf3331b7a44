"""Which settings a parent may give, and laying them over a site's own."""

import difflib
import math
from functools import cache
from typing import Annotated, Any

from pydantic import ByteSize, TypeAdapter, ValidationError

from narrows.model.errors import BadInput
from narrows.model.site_settings import Values
from narrows.runtime.http import describe_faults
from narrows.runtime.settings import Settings

# None of these names a file, opens the site, widens a permit or gives up rows.
FROM_PARENT = (
    "log_level",
    "log_format",
    "drain_s",
    "report_interval_s",
    "parent",
    "parent_proxy",
    "heartbeat_s",
    "max_children",
    "max_body_bytes",
    "max_streams",
    "max_open_bytes",
    "min_free_bytes",
    "partition_rows",
    "seal_after_s",
    "idempotency_window_s",
    "max_table_bytes",
    "max_all_tables_bytes",
    "query_timeout_s",
    "query_memory_bytes",
    "query_workers",
    "max_result_bytes",
    "max_query_link_bytes",
    "max_topk_bytes",
    "replication",
    "replication_window_s",
    "steering_interval_s",
    "max_replica_bytes",
    "max_remembered_bytes",
)

# Below these a site starts and links, and so passes its trial, but does next to no work.
_LEAST = {
    "max_body_bytes": "64KiB",
    "max_open_bytes": "1MiB",
    "min_free_bytes": "1MiB",
    "max_table_bytes": "64KiB",
    "max_all_tables_bytes": "64KiB",
    "query_timeout_s": "1",
    "replication_window_s": "1",
    "steering_interval_s": "1",
    "query_memory_bytes": "256MiB",
    "max_result_bytes": "64KiB",
    "max_query_link_bytes": "64KiB",
    "max_topk_bytes": "1MiB",
    "max_replica_bytes": "1MiB",
    "max_remembered_bytes": "1MiB",
}


def workable(values: Values) -> dict[str, Any]:
    """`parsed`, for settings that a site has yet to take."""
    settings = parsed(values)
    for key, least in _LEAST.items():
        if key in settings and settings[key] < _parsed(key, least):
            unit = ", with its unit" if isinstance(settings[key], ByteSize) else ""
            raise BadInput(f"The setting {key} is too low to work. Give {least} or more{unit}.")
    return settings


def parsed(values: Values) -> dict[str, Any]:
    """Raises BadInput, which names the setting and never shows its value."""
    return {key: _parsed(key, text) for key, text in values.items()}


def laid_over(own: Settings, values: Values) -> Settings:
    settings = own.model_copy(update=parsed(values))
    schemes = [each.parent and each.parent.scheme for each in (own, settings)]
    if schemes == ["https", "http"]:
        raise BadInput("This site dials its parent over TLS, and only the site can give that up.")
    return settings


def _parsed(key: str, text: str) -> Any:
    if key not in Settings.model_fields:
        alike = difflib.get_close_matches(key, FROM_PARENT, 1)
        hint = f" Did you mean {alike[0]}?" if alike else ""
        raise BadInput(f"There is no setting {key[:60]!r}.{hint}")
    if key not in FROM_PARENT:
        raise BadInput(f"Only a site itself can set {key}. Remove it.")
    try:
        value = _adapter(key).validate_python(text)
    except ValidationError as error:
        raise BadInput(f"The setting {key} is wrong: {describe_faults(error.errors())}.") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput(f"The setting {key} is wrong: it must be a finite number.")
    return value


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = Settings.model_fields[key]
    annotation: Any = Annotated[field.annotation, field]
    return TypeAdapter(annotation)
