"""Chooses the reader of a subscription's payloads."""

import logging
from collections.abc import Sequence

from narrows.model.subscriptions import Subscription
from narrows_collector.payloads.json_rows import JsonRows
from narrows_collector.payloads.lines import Lines
from narrows_collector.payloads.messages import Decoded, Known, Letter, Message
from narrows_collector.payloads.values import Values

log = logging.getLogger(__name__)


class Payloads:
    def __init__(self, spec: Subscription) -> None:
        """Raises BadInput where the spec's options cannot be followed."""
        self._reader: JsonRows | Values | Lines
        if spec.format == "json":
            self._reader = JsonRows(spec)
        else:
            self._reader = Values(spec) if spec.format == "value" else Lines(spec)

    def decode(self, arrived: Sequence[Message | Letter], known: Known) -> Decoded:
        """An empty payload clears a retained message or a key, and says nothing."""
        messages = [each for each in arrived if isinstance(each, Message) and each.payload]
        decoded = self._read(messages, known)
        decoded.letters += [each for each in arrived if isinstance(each, Letter)]
        return decoded

    def _read(self, messages: Sequence[Message], known: Known) -> Decoded:
        """Even a payload that breaks its reader must not block the rest for ever."""
        try:
            return self._reader.decode(messages, known)
        except Exception:
            if half := len(messages) // 2:
                first, rest = self._read(messages[:half], known), self._read(messages[half:], known)
                return Decoded(first.tables + rest.tables, first.letters + rest.letters)
            log.exception("A payload's reader has failed")
            decoded = Decoded()
            decoded.refuse(messages[0], "narrows failed to read it. The site's log has the cause.")
            return decoded
