"""Resources that last for one call."""

from collections.abc import Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
)
from contextvars import ContextVar
from typing import Any, Generic, TypeVar, cast, overload

from actum._core.call.invocation import Invocation
from actum._core.call.request import running_call
from actum._core.local.threads import Lane
from actum._functions import is_async_manager, may_give_manager

T = TypeVar("T")

#: A call, and the value of each resource that it is inside.
entered: ContextVar[tuple[Invocation, dict[object, Any]] | None] = ContextVar("actum.resources", default=None)
#: In place of a value whose resource has been left.
LEFT = object()


class PerCall(Generic[T]):
    """Something that is opened for each call, such as a transaction. Give it to a service in `resources=`.

    It is entered before the handler runs, and left once the result is encoded. If the call fails,
    the exception is raised at its `yield`.

    ```python
    from contextlib import asynccontextmanager

    saved = []

    @asynccontextmanager
    async def transaction():
        pending = []
        yield pending
        saved.extend(pending)

    changes, notes = PerCall(transaction), Actions("notes")

    @notes.action
    async def add(text: str) -> None:
        "Add a note."
        changes.get().append(text)

    async with Service(notes, resources=[changes]) as client:
        await client.add(text="Buy milk")
    assert saved == ["Buy milk"]
    ```

    Args:
        factory: A context manager function, async or not, that takes no arguments.
    """

    @overload
    def __init__(self, factory: Callable[[], AbstractAsyncContextManager[T]]) -> None: ...
    @overload
    def __init__(self, factory: Callable[[], AbstractContextManager[T]]) -> None: ...
    def __init__(self, factory: Callable[[], Any]) -> None:
        if not may_give_manager(factory):
            raise TypeError(
                f"PerCall was given {factory!r}. Give a function with @contextmanager or "
                "@asynccontextmanager on it, and don't call it."
            )
        self._factory = factory
        self._is_async = is_async_manager(factory) or hasattr(factory, "__aenter__")

    def get(self) -> T:
        """What the context manager yielded for the call in progress."""
        call, values = entered.get() or (None, {})
        if self not in values or call is not running_call.get():
            name = getattr(self._factory, "__name__", "...")
            raise RuntimeError(
                f"PerCall({name}) has no value here. List it in Service(..., resources=[...]), "
                "or in the action's own resources= if it has that, and use it in a handler of that service."
            )
        if values[self] is LEFT:
            raise RuntimeError(
                "This PerCall was closed when its call's handler returned. Await the work in the handler, "
                "or let a background task open a resource of its own."
            )
        return cast(T, values[self])

    @contextmanager
    def override(
        self, factory: Callable[[], AbstractAsyncContextManager[T] | AbstractContextManager[T]]
    ) -> Iterator[None]:
        """Use another context manager function until the block is left, in every service. It is for tests."""
        own = vars(self).copy()
        vars(self).update(vars(PerCall(cast(Any, factory))))
        try:
            yield
        finally:
            vars(self).update(own)

    async def _enter(self, stack: AsyncExitStack, lane: Lane | None) -> Any:
        manager = self._factory() if lane is None or self._is_async else await lane.run(self._factory)
        if hasattr(manager, "__aenter__"):
            return await stack.enter_async_context(manager)
        if lane is None:
            return stack.enter_context(manager)
        # The exit is in place first: a wait that is cancelled while the thread enters must still leave.
        own = ExitStack()
        stack.push_async_exit(lambda *error: lane.run(own.__exit__, *error))
        return await lane.run(own.enter_context, manager)
