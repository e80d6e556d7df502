"""Limits on how often each caller may call."""

import asyncio
import copy
import hashlib
import math
import threading
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, cast

from actum import Call, Forbidden, Overloaded, Unavailable
from actum._core.call.invocation import Invocation
from actum._core.caller.identity import caller_of
from actum._core.declare.contract import declared_as
from actum._extras import extra
from actum._log import logger
from actum._settings import listed

with extra("limits", "RateLimit"):
    from limits import parse_many
    from limits.errors import ConfigurationError, StorageError
    from limits.storage import MemoryStorage, storage_from_string
    from limits.strategies import MovingWindowRateLimiter

__all__ = ["RateLimit"]

_TIMEOUT = 1.0
#: After the store has failed, calls don't wait on it again for this long.
_PAUSE = 1.0


class RateLimit:
    """An interceptor that limits how often each caller may call, on all surfaces together.

    It counts calls in a moving window. One that is over the limit gets `Overloaded`, whose `retry_after`
    says how many seconds to wait, and isn't counted. It needs the `limits` extra.

    ```python
    from quickstart import greeter

    service = Service(greeter, interceptors=[RateLimit("10/second; 1000/hour")])

    async with service.as_(Identity("ada")) as client:
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    Args:
        rate: Such as "100/minute", or several at once: "10/second; 1000/hour".
        storage: A Redis URL, to count across processes. By default each process counts in its memory.
        key: Given the call, it returns the text to count it under. By default each caller has a count, by
            its issuer, tenant and subject. Callers with no identity then share one.
        actions: The methods or functions that are limited, together. By default, all. Any version or
            declaration of the same action counts.
        name: Limits with the same name, rate and storage share one count. By default each contract
            has its own.
        when_down: While Redis is down, "refuse" answers `Unavailable`, and "allow" lets calls run uncounted.
    """

    reads_result = False

    def __init__(
        self,
        rate: str,
        *,
        storage: str | None = None,
        key: Callable[[Call], str] | None = None,
        actions: Iterable[Callable[..., Any]] | None = None,
        name: str | None = None,
        when_down: Literal["refuse", "allow"] = "refuse",
    ) -> None:
        try:
            self._rates = list(dict.fromkeys(parse_many(rate)))
        except ValueError:
            self._rates = []
        if not self._rates or any(each.amount < 1 for each in self._rates):
            raise ValueError(f"rate is {rate!r}. Give a count from 1 and a period, as in '100/minute'.")
        if when_down not in ("refuse", "allow"):
            raise ValueError(f"when_down is {when_down!r}. Give 'refuse' or 'allow'.")
        self._only = None if actions is None else list(dict.fromkeys(listed("actions", actions)))
        self._group = sorted(map(_qualified, self._only or ()))
        self._key, self._name, self._when_down = key or _caller, name, when_down
        store = _open(storage)
        self._limiter = MovingWindowRateLimiter(store)
        # Threads, not an async client: that would belong to one event loop, and need closing there.
        self._threads = None if isinstance(store, MemoryStorage) else ThreadPoolExecutor(8, "actum-limits")
        self._paused_until = -math.inf

    async def __call__(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        # A task was counted when it was started.
        if call.task_id is None and (key := self._key_of(cast(Invocation, call))) is not None:
            await self._check(key, counts=True)
        return await proceed()

    async def check_early(self, call: Invocation) -> None:
        """Actum calls this before it reads an upload. It refuses a caller who is over the limit, and counts nothing."""
        unread: Any = copy.copy(call)
        unread.arguments = None
        try:
            key = self._key_of(unread)
        except Exception:  # The key needs the input. Any other fault shows again in the call itself.
            return
        if key is not None:
            await self._check(key, counts=False)

    def _key_of(self, call: Invocation) -> str | None:
        """None for an action that is not limited."""
        action = call.spec
        if self._only is not None and not any(
            (action.contract, action.name) in declared_as(each) for each in self._only
        ):
            return None
        # Hashed: the key may be personal or secret, and no choice of it may reach another's count.
        counted = ascii((self._name or [action.contract, *self._group], self._key(call)))
        return hashlib.sha256(counted.encode()).hexdigest()[:32]

    async def _check(self, key: str, *, counts: bool) -> None:
        if self._threads is None:
            self._count(key, counts)
        else:
            await asyncio.get_running_loop().run_in_executor(self._threads, self._count_in_store, key, counts)

    def _count(self, key: str, counts: bool) -> None:
        limiter, rates, full = self._limiter, self._rates, []
        # All are tested first, so that a call which one rate refuses doesn't use up another.
        if len(rates) > 1 or not counts:
            full = [each for each in rates if not limiter.test(each, "actum", key)]
        if counts and not full:
            full = [each for each in rates if not limiter.hit(each, "actum", key)]
        if full:
            free_at = max(limiter.get_window_stats(each, "actum", key).reset_time for each in full)
            raise Overloaded(f"The limit of {full[0]} is used up.", retry_after=max(0, free_at - time.time()))

    def _count_in_store(self, key: str, counts: bool) -> None:
        if time.monotonic() >= self._paused_until:
            try:
                self._count(key, counts)
                return
            except StorageError as error:
                now = time.monotonic()
                if now >= self._paused_until:
                    logger.error("The rate limit's store is down: %r", error.storage_error)
                self._paused_until = now + _PAUSE
        if self._when_down == "refuse":
            raise Unavailable("The rate limit can't be checked now. Try again shortly.")


class _MemoryCounters(MemoryStorage):
    """Forgets a key whose window has passed. The library's own keeps each for ever, and walks them all every 10 ms."""

    STORAGE_SCHEME = []  # noqa: RUF012  It must not take over "memory://" for the rest of the process.

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        #: For each window's length, the times of each key's calls. The key that was idle longest is first.
        self._windows: defaultdict[int, OrderedDict[str, deque[float]]] = defaultdict(OrderedDict)

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        with self._lock:
            times = self._current(key, expiry)
            if len(times) + amount > limit:
                return False
            times.extend([time.monotonic()] * amount)
            self._windows[expiry][key] = times
            self._windows[expiry].move_to_end(key)
            return True

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        with self._lock:
            times = self._current(key, expiry)
            return time.time() - (time.monotonic() - times[0] if times else 0), len(times)

    def _current(self, key: str, expiry: int) -> deque[float]:
        keys, start = self._windows[expiry], time.monotonic() - expiry
        while keys and next(iter(keys.values()))[-1] <= start:
            keys.popitem(last=False)
        times = keys.get(key) or deque()
        while times and times[0] <= start:
            times.popleft()
        return times


def _open(url: str | None) -> Any:
    """Connects at the first call, not here. The URL stays out of messages, as it may hold a password."""
    if url in (None, "memory://"):
        return _MemoryCounters()
    advice = "storage is not a Redis URL. Give one such as 'redis://localhost:6379', or leave it out."
    if not isinstance(url, str) or not url.startswith("redis"):
        raise ValueError(advice)
    with extra("limits", "RateLimit on Redis"):
        import redis  # noqa: F401
    try:
        return storage_from_string(
            url, wrap_exceptions=True, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT
        )
    except (ConfigurationError, ValueError):
        raise ValueError(advice) from None


def _qualified(method: Callable[..., Any]) -> str:
    if not declared_as(method):
        raise TypeError(f"actions has {method!r}. Give methods of the contract, as in actions=[Shop.refund].")
    return str(getattr(method, "func", method).__qualname__)  # A partial has no name of its own.


def _caller(call: Call) -> str:
    """Callers with no identity share one count."""
    try:
        caller = caller_of(call.identity)
    except Forbidden:
        raise TypeError(
            f"RateLimit can't tell one {type(call.identity).__name__} from another, as it has no `subject`. "
            "Give it a key, as in key=lambda call: call.identity.email."
        ) from None
    return "" if caller is None else repr((caller.issuer, caller.tenant, caller.subject))
