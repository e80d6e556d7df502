"""How code says that a resource has changed, and how whoever serves that resource in this process hears of it."""

import asyncio
from collections.abc import Callable

from actum._core.action.uri import normalised
from actum._core.call.invocation import Invocation
from actum._core.call.request import running_call
from actum._os.tasks import post_to

#: How many seconds a change waits for the end of the call that made it.
_HOLD = 0.1

#: By URI, each watcher and its event loop. Those under None hear of every URI.
_watchers: dict[str | None, dict[Callable[[str], None], asyncio.AbstractEventLoop]] = {}
#: By the task of a running call, the URIs that it has changed. One that is still untold has a timer.
_held: dict[asyncio.Task[None], dict[str, asyncio.TimerHandle | None]] = {}


def resource_changed(uri: str) -> None:
    """Tell the MCP clients that have subscribed to this resource to read it again.

    Call it from a handler, a thread or a task of your own, in the server's process or in a worker's.
    Clients behind `connect` aren't told.

    ```python
    resource_changed("books://1")
    ```

    Args:
        uri: The resource's URI, with a template's variables filled in. It stands for each of its queries too.
    """
    if not isinstance(uri, str):
        raise TypeError(f"uri is {uri!r}. Give the resource's URI as text, such as 'books://1'.")
    call = running_call.get()
    if isinstance(call, Invocation) and (task := call.task) is not None:
        task.get_loop().call_soon_threadsafe(_hold, task, uri)
    else:
        _tell(uri)


def watch_resource(uri: str | None, changed: Callable[[str], None]) -> Callable[[], None]:
    """Call `changed` on this event loop when the resource changes, or with None any. Returns what ends that."""
    key = None if uri is None else _key(uri)
    _watchers.setdefault(key, {})[changed] = asyncio.get_running_loop()

    def stop() -> None:
        del _watchers[key][changed]
        if not _watchers[key]:
            del _watchers[key]

    return stop


def _key(uri: str) -> str:
    return normalised(uri.partition("?")[0])


def _tell(uri: str) -> None:
    for key in _key(uri), None:
        for changed, loop in _watchers.get(key, {}).copy().items():
            post_to(loop, changed, uri)


def _hold(task: asyncio.Task[None], uri: str) -> None:
    """A call commits after its handler returns, and a client that read before that would get the old contents.

    So a change is told when its call has ended. A call that goes on for long tells it sooner as well.
    """
    if task not in _held:
        task.add_done_callback(_release)
    timers = _held.setdefault(task, {})

    def tell_early() -> None:
        timers[uri] = None
        _tell(uri)

    timers[uri] = timers.get(uri) or task.get_loop().call_later(_HOLD, tell_early)


def _release(task: asyncio.Task[None]) -> None:
    for uri, timer in _held.pop(task).items():
        if timer is not None:
            timer.cancel()
        _tell(uri)
