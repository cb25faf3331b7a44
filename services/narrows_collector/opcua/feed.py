"""One subscription at a server. All of it runs on the client's own event loop.

asyncua's own publishing loop acknowledges a message as soon as it has come, so this one asks for
each message itself, and acknowledges with the next request.
"""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.client.client import Client
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.ua_binary import struct_from_binary
from asyncua.ua.uaerrors import UaError, UaStatusCodeError, UaStructParsingError
from pydantic import BaseModel

from narrows.model.subscriptions import OpcUa
from narrows_collector.opcua.client import LIFETIME_S, start_of
from narrows_collector.opcua.nodes import find, in_parts, read_all
from narrows_collector.payloads.messages import BATCH_MESSAGES

_KEEP_ALIVE_S = 1
_HISTORY_PAGE = 1000
_EPOCH = datetime.fromtimestamp(0, UTC)


class Silent(Exception):
    """The subscription is dead, though its session may live."""


class Standing(BaseModel, frozen=True):
    """What it takes to go on with a subscription."""

    id: int
    silence_s: float
    """The longest that the server may take over a keep-alive."""
    variables: list[tuple[str, str]] = []
    """Each one's name and node id, at the index that is its handle."""
    faults: list[str] = []


class Published(NamedTuple):
    values: list[tuple[int, ua.DataValue]]
    """With their handles."""
    numbers: list[int]
    """To acknowledge."""
    has_gap: bool


class Feed:
    def __init__(self, client: Client, spec: OpcUa) -> None:
        self.client, self._spec = client, spec
        self._next: int | None = None

    async def create(self) -> Standing:
        request, interval_s = ua.CreateSubscriptionRequest(), self._spec.interval_s
        request.Parameters = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=interval_s * 1000,
            RequestedLifetimeCount=math.ceil(LIFETIME_S / interval_s),
            RequestedMaxKeepAliveCount=math.ceil(_KEEP_ALIVE_S / interval_s),
            MaxNotificationsPerPublish=BATCH_MESSAGES,
            PublishingEnabled=True,
        )
        assert self.client.uaclient.protocol
        answer = await self.client.uaclient.protocol.send_request(request)
        response = struct_from_binary(ua.CreateSubscriptionResponse, answer)
        response.ResponseHeader.ServiceResult.check()
        given, self._next = response.Parameters, None
        silence_s = given.RevisedPublishingInterval * max(1, given.RevisedMaxKeepAliveCount) / 1000
        return Standing(id=given.SubscriptionId, silence_s=silence_s)

    async def monitor(self, standing: Standing) -> Standing:
        """Adds the variables that it lacks."""
        found, variables = await find(self.client, self._spec.nodes), list(standing.variables)
        held = dict(variables)
        for part in in_parts([each for each in found.variables.items() if each[0] not in held]):
            items = [self._item(node, len(variables) + at) for at, (_, node) in enumerate(part)]
            results = await self.client.uaclient.create_monitored_items(
                ua.CreateMonitoredItemsParameters(standing.id, ua.TimestampsToReturn.Both, items)
            )
            for (name, node), result in zip(part, results, strict=True):
                is_good = result.StatusCode.is_good()
                variables.append((name if is_good else "", node.to_string()))
                if not is_good:
                    found.faults.append(f"{node.to_string()} ({result.StatusCode.name})")
            while variables and not variables[-1][0]:
                variables.pop()
        return standing.model_copy(update={"variables": variables, "faults": found.faults})

    async def resume(self, standing: Standing) -> bool:
        """Whether the subscription is this session's, or could be moved to it."""
        services, ids = self.client.uaclient, [standing.id]
        with suppress(UaStatusCodeError):
            (code,) = await services.set_publishing_mode(ua.SetPublishingModeParameters(True, ids))
            if code.is_good():
                return True
        with suppress(UaStatusCodeError):
            moving = ua.TransferSubscriptionsParameters(ids, SendInitialValues=True)
            return bool((await services.transfer_subscriptions(moving))[0].StatusCode.is_good())
        return False

    async def delete(self, standing: Standing) -> None:
        with suppress(UaError, KeyError):
            await self.client.uaclient.delete_subscriptions([standing.id])

    async def publish(self, standing: Standing, stored: Sequence[int]) -> Published:
        """Acknowledges `stored`. Gives the next message, after any whose answer was lost."""
        acknowledged = [ua.SubscriptionAcknowledgement(standing.id, number) for number in stored]
        try:
            result = await self._next_message(acknowledged, standing.silence_s + 1)
        except (ua.uaerrors.BadNoSubscription, ua.uaerrors.BadTimeout):
            raise Silent from None
        except UaStructParsingError:
            return Published([], [], False)
        if result.SubscriptionId != standing.id:  # A crash has left it behind.
            await self.delete(Standing(id=result.SubscriptionId, silence_s=0))
            return Published([], [], False)
        latest, messages = result.NotificationMessage, []
        owed = sorted({*(result.AvailableSequenceNumbers or ())} - {*stored, latest.SequenceNumber})
        for number in owed:
            try:
                messages.append(await self.client.uaclient.session.republish(standing.id, number))
            except OSError:
                raise
            except Exception:  # One that is gone, or cannot be decoded, must not block the rest.
                continue
        has_gap = len(messages) < len(owed)
        messages.append(latest)
        # A keep-alive bears the number of the message that will follow it.
        has_gap |= self._next is not None and messages[0].SequenceNumber > self._next
        self._next = latest.SequenceNumber + bool(latest.NotificationData)
        numbers = [*owed, latest.SequenceNumber] if latest.NotificationData else owed
        return Published([value for each in messages for value in _values(each)], numbers, has_gap)

    async def with_history(self, ids: Sequence[str]) -> list[bool]:
        nodes = list(map(ua.NodeId.from_string, ids))
        levels = await read_all(self.client, nodes, AttributeIds.AccessLevel)
        return [bool((each.to_python() or 0) & ua.AccessLevel.HistoryRead.mask) for each in levels]

    async def history(
        self, node: str, since_us: int, continuation: bytes | None
    ) -> tuple[list[ua.DataValue], bytes | None] | None:
        """A page of a variable's values from that time on. None if the server refuses."""
        details = ua.ReadRawModifiedDetails(
            IsReadModified=False,
            StartTime=_EPOCH + timedelta(microseconds=since_us),
            EndTime=ua.get_win_epoch(),
            NumValuesPerNode=_HISTORY_PAGE,
            ReturnBounds=False,
        )
        asking = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, False)
        asking.NodesToRead = [
            ua.HistoryReadValueId(ua.NodeId.from_string(node), ContinuationPoint=continuation)
        ]
        try:
            (result,) = await self.client.uaclient.history_read(asking)
            result.StatusCode.check()
        except UaStatusCodeError:
            return None
        return getattr(result.HistoryData, "DataValues", None) or [], result.ContinuationPoint

    async def _next_message(
        self, acknowledged: list[ua.SubscriptionAcknowledgement], patience_s: float
    ) -> ua.PublishResult:
        """A slow link or a stalled server is no silence: it must first answer something else."""
        asking = asyncio.ensure_future(self.client.uaclient.publish(acknowledged))
        try:
            if not (await asyncio.wait([asking], timeout=patience_s))[0]:
                await start_of(self.client)
                if not (await asyncio.wait([asking], timeout=patience_s))[0]:
                    raise Silent
            result: ua.PublishResult = asking.result().Parameters
            return result
        finally:
            asking.cancel()

    def _item(self, node: ua.NodeId, handle: int) -> ua.MonitoredItemCreateRequest:
        return ua.MonitoredItemCreateRequest(
            ua.ReadValueId(node, AttributeIds.Value),
            ua.MonitoringMode.Reporting,
            ua.MonitoringParameters(
                ClientHandle=handle + 1,
                SamplingInterval=self._spec.interval_s * 1000,
                QueueSize=self._spec.queue_size,
                DiscardOldest=True,
            ),
        )


def _values(message: Any) -> list[tuple[int, ua.DataValue]]:
    values = []
    for notification in message.NotificationData or ():
        if isinstance(notification, ua.StatusChangeNotification):
            raise Silent
        for item in getattr(notification, "MonitoredItems", None) or ():
            values.append((item.ClientHandle - 1, item.Value))
    return values
