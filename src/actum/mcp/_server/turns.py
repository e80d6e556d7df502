"""On stdio, a call waits for its turn where its service would refuse it for lack of room.

An HTTP client that is refused can try again later. A stdio client is the server's only one, and expects to
write all of its requests at once. So the calls past `max_in_flight` wait here, in the order that they came.

The limit is that of `service.limited_by`: for a selection or a managed service, the service behind it. It is
read afresh each time, since a transition or an edit of a gateway's file may change it.
"""

import asyncio
import itertools
from collections import deque

from msgspec import Struct

from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.service.service import Service
from actum.mcp._protocol.results import ToolCall
from actum.mcp._server.calls import outcome_of
from actum.mcp._server.pipes import LineWriter

#: Past this many bytes of waiting calls, `Turns.is_full` has the reader stop.
_MOST_WAITING = 16 * 1024 * 1024
#: About what a waiting call holds beside its input.
_CALL_SIZE = 4096
#: Nothing announces that a limit was raised, that another surface's call ended, or that a waiting call was
#: cancelled. So while calls wait, these are looked for this often, in seconds.
_LOOK_EVERY = 0.05


class _Waiting(Struct):
    #: Its place in the order of arrival.
    number: int
    call: Invocation
    #: Done once it may go on: it has a place, or it was cancelled.
    turn: asyncio.Future[None]


def _outermost(call: Invocation) -> Invocation:
    """The surface's own call, where a managed service has passed it on as another."""
    return call if call.parent is None else _outermost(call.parent)


class Turns:
    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer
        self._loop = asyncio.get_running_loop()
        #: By the service that they call.
        self._waiting: dict[Service, deque[_Waiting]] = {}
        #: The calls that have a place, by the service that limits them. Some may not have reached it yet.
        self._placed: dict[Service, set[Invocation]] = {}
        self._limiters: dict[Invocation, Service] = {}
        self._numbers = itertools.count()
        self._waiting_bytes = 0
        self._one_began = asyncio.Event()
        self._will_give = False
        self._clock: asyncio.TimerHandle | None = None

    @property
    def is_full(self) -> bool:
        """Until it is, lines are read while calls wait: one may cancel a call, or answer a question."""
        return self._waiting_bytes > _MOST_WAITING or self._writer.is_backed_up

    async def room(self) -> None:
        while self.is_full:
            self._one_began.clear()
            await (self._writer.room() if self._writer.is_backed_up else self._one_began.wait())

    async def take(self, request: ToolCall) -> Success | Failure:
        """Run the call when its service has room for it, and the client has room for its answer."""
        service, call = request.service or request.entry.service, request.call
        try:
            if self._waiting or self._writer.is_backed_up or not self._surely_has_room(service.limited_by):
                await self._wait(service, call)
            else:
                self._place(service.limited_by, call)
            return await outcome_of(request) if call.cause is None else Failure(call.cause)
        finally:
            self._free_place(call)

    async def _wait(self, service: Service, call: Invocation) -> None:
        waiting = _Waiting(next(self._numbers), call, self._loop.create_future())
        self._waiting.setdefault(service, deque()).append(waiting)
        self._give_turns_soon()
        if self._clock is None:
            self._clock = self._loop.call_later(_LOOK_EVERY, self._look)
        size = len(call.payload) + _CALL_SIZE
        self._waiting_bytes += size
        try:
            await waiting.turn
            await self._writer.room()
        finally:
            self._waiting_bytes -= size
            self._one_began.set()

    def _place(self, limiter: Service, call: Invocation) -> None:
        self._placed.setdefault(limiter, set()).add(call)
        self._limiters[call] = limiter

    def _free_place(self, call: Invocation) -> None:
        if (limiter := self._limiters.pop(call, None)) is not None:
            self._placed[limiter].remove(call)
            if not self._placed[limiter]:
                del self._placed[limiter]
            if self._waiting:
                self._give_turns_soon()

    def _surely_has_room(self, limiter: Service) -> bool:
        """Quicker than `_free_places`, since it may count a call twice."""
        return len(self._placed.get(limiter, ())) + len(limiter.calls) < limiter.max_in_flight

    def _free_places(self, limiter: Service) -> int:
        """Other calls hold places too: those of other surfaces, and those that timed out and still clean up."""
        placed = self._placed.get(limiter, set())
        others = [call for call in limiter.calls - placed if _outermost(call) not in placed]
        return limiter.max_in_flight - len(placed) - len(others)

    def _give_turns_soon(self) -> None:
        """Once for all the calls that come or end in this turn of the loop."""
        if not self._will_give:
            self._will_give = True
            self._loop.call_soon(self._give_turns)

    def _give_turns(self) -> None:
        self._will_give = False
        limiters = {service: service.limited_by for service in self._waiting}
        free = {limiter: self._free_places(limiter) for limiter in limiters.values()}
        while ready := [service for service in self._waiting if free[limiters[service]] > 0]:
            service = min(ready, key=lambda each: self._waiting[each][0].number)
            first = self._waiting[service].popleft()
            if not self._waiting[service]:
                del self._waiting[service]
            if not first.turn.done():
                free[limiters[service]] -= 1
                self._place(limiters[service], first.call)
                first.turn.set_result(None)

    def _look(self) -> None:
        for service, queue in list(self._waiting.items()):
            for each in queue:
                if each.call.cancelled and not each.turn.done():
                    each.turn.set_result(None)
            self._waiting[service] = deque(each for each in queue if not each.turn.done())
            if not self._waiting[service]:
                del self._waiting[service]
        self._give_turns()
        self._clock = self._loop.call_later(_LOOK_EVERY, self._look) if self._waiting else None
