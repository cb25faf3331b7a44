"""MQTT topics with JSON, bare values or line protocol."""

from collections.abc import Mapping, Sequence

from narrows.model.topics import TOPIC, Pattern
from narrows_collector.mqtt.connection import Connection
from narrows_collector.mqtt.inbox import Delivery
from narrows_collector.mqtt.session import MqttSession
from narrows_collector.payloads.formats import Payloads
from narrows_collector.payloads.messages import Decoded, Known, Letter, Message
from narrows_collector.source import Job


class PlainSource(MqttSession):
    def __init__(self, job: Job) -> None:
        assert job.spec.mqtt
        self._patterns = [Pattern.of(text) for text in job.spec.mqtt.topics]
        self._payloads = Payloads(job.spec)
        self._served: frozenset[str] = frozenset()
        # Only without the session may a retained message be one that it has missed.
        self._takes_repeats = False
        super().__init__(job, job.spec.mqtt, [p.filter for p in self._patterns], persistent=True)

    def _begin(self, *, resumed: bool) -> None:
        self._served = frozenset(self._job.memory.held.served)
        self._takes_repeats = not resumed and self._job.spec.identity == "series"

    async def _store(self, connection: Connection, deliveries: Sequence[Delivery]) -> None:
        def decode(known: Known) -> Decoded:
            return self._payloads.decode(self._arrived(deliveries), known)

        await self._job.sink.store(decode, len(deliveries))

    def _arrived(self, deliveries: Sequence[Delivery]) -> list[Message | Letter]:
        matches = {topic: self._match(topic) for topic in {each.topic for each in deliveries}}
        arrived: list[Message | Letter] = []
        for topic, payload, arrival_us, _, retained, refusal, _ in deliveries:
            tags, was_served = matches[topic]
            is_repeat = retained and was_served
            if not is_repeat or (self._takes_repeats and not refusal):
                message = Message(topic, payload, tags, arrival_us * 1000, is_repeat=is_repeat)
                arrived.append(refusal or message)
        return arrived

    def _match(self, topic: str) -> tuple[Mapping[str, str], bool]:
        """Its tags, and whether its retained message has been asked for before."""
        for pattern in self._patterns:
            if (tags := pattern.tags(topic)) is not None:
                tags |= {TOPIC: topic} if len(self._patterns) > 1 else {}
                return tags, pattern.filter in self._served
        # It was queued under an earlier version of the subscription.
        return {TOPIC: topic}, False
