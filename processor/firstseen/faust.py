"""A deduplicating operator for faust-streaming.

Faust commits past any event that was acknowledged, and past a lone one that was not, so events are never taken ahead
of their turn. To batch its Redis calls, the operator only looks at the events that wait in the stream's queue.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakSet

from firstseen.api.block import Block
from firstseen.api.deduplicator import Deduplicator
from firstseen.api.fresh import Fresh
from firstseen.api.judge import Judge
from firstseen.api.messages import Message, to_records
from firstseen.api.outage import Outage
from firstseen.batch.engine.lookup import Lookup
from firstseen.errors import FirstseenError, SettingsError, Unavailable

if TYPE_CHECKING:
    from faust.types import EventT, StreamT

__all__ = ["unique"]

T = TypeVar("T")

_BATCH_MIN, _BATCH_MAX = 16, 1000
_FRESH_S = 0.25  # A look-up is repeated after this long, since other workers add claims to Redis meanwhile.
_SAVE_DELAY_S = 0.05
_TURNS = 6

_acknowledged_here: "WeakSet[StreamT[Any]]" = WeakSet()  # a restarted agent is given its old stream
_saving: dict[Judge, "asyncio.Task[None]"] = {}


async def unique(
    stream: "StreamT[T]", deduplicator: Deduplicator, *, conflicts: Callable[[T], Awaitable[object]] | None = None
) -> AsyncIterator[T]:
    """Yield the stream's values that are not copies: `async for order in unique(stream, deduplicator):`.

    An event claims its key once the loop's body has dealt with it without an exception. Outages are waited out.
    An error that needs a person stops the app, with the event uncommitted.
    A value that differs from the first with its key is a conflict. It is handed to `conflicts` if that is given, and
    otherwise yielded, unless the deduplicator has `on_conflict="drop"`.
    """
    judge, agent = deduplicator._judge, asyncio.current_task()
    lookahead = _Lookahead(stream, judge)
    try:
        _take_over_acks(stream)
        async with aclosing(cast("AsyncGenerator[T, None]", aiter(stream))) as values:
            async for value in values:
                event = stream.current_event
                if event is None:
                    raise SettingsError("unique() needs the stream of a topic or a channel, whose values have events.")
                block = await lookahead.block_for(event)
                if block is None:
                    # Faust has thrown its queues away and will read on from the last commit. It must not wait for this.
                    stream.app.consumer.unacked.discard(event.message)
                    continue
                try:
                    async with block as fresh:
                        if fresh.conflicts and conflicts:
                            await conflicts(value)
                        elif fresh or fresh.conflicts:
                            yield value
                finally:
                    # As in any agent, an event whose body raised is skipped. One cut off by a shutdown is not.
                    if not (agent and agent.cancelling()):
                        await stream.ack(event)
    except FirstseenError as error:
        # If it escaped, Faust would restart the agent and commit past the event.
        await stream.app.crash(error)
        await asyncio.Future()  # until the app's shutdown cancels the agent


def _take_over_acks(stream: "StreamT[Any]") -> None:
    """Faust would acknowledge an event even when its agent is cancelled while it waits for Redis."""
    if not stream.enable_acks and stream not in _acknowledged_here:
        raise SettingsError("unique() acknowledges each event when the loop's body is done with it. Remove noack().")
    _acknowledged_here.add(stream)
    stream.enable_acks = False


class _EventBlock(Block["EventT[Any]"]):
    """The block of one event. It was looked up ahead with others, and its claim is saved later with others."""

    def __init__(self, judge: Judge, events: list["EventT[Any]"], lookup: Lookup, index: int) -> None:
        super().__init__(judge, events)
        self._place = lookup, [index]

    async def __aenter__(self) -> Fresh["EventT[Any]"]:
        return self._open(*self._place)

    async def _save(self) -> None:
        _save_soon(self._judge)


class _Lookahead:
    def __init__(self, stream: "StreamT[Any]", judge: Judge) -> None:
        self._stream, self._judge = stream, judge
        self._lookup: Lookup | None = None
        self._events: list[EventT[Any]] = []
        self._waiting: dict[EventT[Any], int] = {}
        self._looked_at = 0.0
        self._reached = _BATCH_MAX

    async def block_for(self, event: "EventT[Any]") -> _EventBlock | None:
        """Return the event's block, or None if a rebalance or a shutdown began during an outage."""
        outage = None
        while self._lookup is None or event not in self._waiting or time.monotonic() - self._looked_at > _FRESH_S:
            try:
                self._lookup = await self._look_up(event)
                break
            except Unavailable as error:
                outage = outage or Outage()
                await asyncio.sleep(outage.pause_s(error))
                if not self._stream.app.flow_control.is_active():
                    return None
        self._reached = self._waiting.pop(event)
        return _EventBlock(self._judge, self._events, self._lookup, self._reached)

    async def _look_up(self, event: "EventT[Any]") -> Lookup:
        # Size the batch by the agent's speed, since a look-up that is not used in time is wasted.
        count = min(max(4 * self._reached, _BATCH_MIN), _BATCH_MAX)
        queued = cast(Any, self._stream.channel).queue._queue  # asyncio's queue has no public way to look inside
        # Faust takes a few turns of the loop to queue each event of a fetch. Let it go on while the queue grows.
        lengths = [-1] * _TURNS
        while lengths[-_TURNS] < len(queued) < count:
            lengths.append(len(queued))
            await asyncio.sleep(0)
        events = [event, *(each for each in islice(queued, count - 1) if hasattr(each, "message"))]
        try:
            lookup = await self._fetch(events)
        except Unavailable:
            raise
        except FirstseenError:
            # The key function may have failed on a later event, which a filter may yet take out.
            lookup = await self._fetch(events := [event])
        self._events = events
        self._waiting = {each: index for index, each in enumerate(events)}
        self._looked_at = time.monotonic()
        return lookup

    async def _fetch(self, events: list["EventT[Any]"]) -> Lookup:
        return await asyncio.to_thread(self._judge.look_up, to_records(map(_message, events)))


def _message(event: "EventT[Any]") -> Message:
    raw, serializers = event.message, event.app.serializers
    # A local channel, as in an agent's unit test, carries objects where a topic carries bytes.
    value = raw.value if isinstance(raw.value, bytes | None) else serializers.dumps_value(None, raw.value)
    key = raw.key if isinstance(raw.key, bytes | None) else serializers.dumps_key(None, raw.key)
    headers = list(raw.headers.items() if isinstance(raw.headers, dict) else raw.headers or ())
    timestamp = None if raw.timestamp is None else round(raw.timestamp * 1000)
    return Message(value, key, cast(Any, headers), timestamp, raw.topic, raw.partition, raw.offset)


def _save_soon(judge: Judge) -> None:
    """A look-up saves the claims made before it. This saves those that no look-up follows."""
    if judge.has_unsaved and judge not in _saving:
        _saving[judge] = asyncio.create_task(_save(judge))


async def _save(judge: Judge) -> None:
    outage = Outage()
    try:
        while judge.has_unsaved:
            await asyncio.sleep(_SAVE_DELAY_S)
            try:
                await asyncio.to_thread(judge.save)
            except Unavailable as error:
                await asyncio.sleep(outage.pause_s(error))
    except FirstseenError:
        pass  # The next look-up meets it too, and stops the app.
    except asyncio.CancelledError:  # The loop is closing, so blocking it harms nothing.
        with suppress(FirstseenError):
            judge.save()
        raise
    finally:
        del _saving[judge]
