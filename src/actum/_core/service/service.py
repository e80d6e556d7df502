"""`Service`: a contract, and a way to reach an implementation."""

import inspect
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack, cast, overload

from typing_extensions import TypeVar

from actum._core.action.declared_errors import ContractError
from actum._core.call.interceptors import Interceptor
from actum._core.declare.contract import Contract, contract_of, contracts_of
from actum._core.idempotency.location import located
from actum._core.local.backend import LocalBackend
from actum._core.local.per_call import PerCall
from actum._core.questions.rounds import Ask
from actum._core.service.client import Client, ClientOptions
from actum._core.service.path import Backend, CallPath
from actum._settings import listed

if TYPE_CHECKING:
    from actum._core.service.blocking_client import BlockingClient

T = TypeVar("T", default=Any)
C = TypeVar("C", default=Any)


Opener = Callable[[], AbstractAsyncContextManager[T] | AbstractContextManager[T]]


class Settings(TypedDict, total=False):
    resources: Iterable[PerCall[Any]]
    interceptors: Iterable[Interceptor]
    max_in_flight: int
    max_threads: int
    artifact: str | None
    keys: str | None


class Service(CallPath, Generic[T]):
    """An implementation in this process, behind its contract. Every surface takes one.

    ```python
    from quickstart import greeter

    async with Service(greeter) as client:
        assert await client.greet(name="Ann") == "Hello, Ann!"
    ```

    `async with` opens the service and gives a client, whose calls are checked as any surface's are.

    Args:
        contract: The class that `@contract` declared. Leave it out if the implementation has only one.
        implementation: An instance, an `Actions`, or a context manager function that yields one.
        resources: Entered in this order for each call.
        interceptors: Each is `async def (call, proceed)`; the first is the outermost.
        max_in_flight: Past this many calls, a call is refused with `Overloaded`.
        max_threads: How many threaded handlers run at once. Others wait. Each plain generator has as many again.
        artifact: A label for the code, which approvals then cover.
        keys: Where idempotency keys are kept: a file of the program's own by default, or PostgreSQL across machines.
    """

    _entered = 0
    _caller: ClientOptions | None = None

    @overload
    def __init__(
        self,
        contract: Callable[..., T],
        implementation: T | Contract | Opener[T] = ...,
        **settings: Unpack[Settings],
    ) -> None: ...
    @overload
    def __init__(self, contract: T, /, **settings: Unpack[Settings]) -> None: ...
    def __init__(
        self,
        contract: Any,
        implementation: Any = ...,
        *,
        resources: Iterable[PerCall[Any]] = (),
        interceptors: Iterable[Interceptor] = (),
        max_in_flight: int = 1024,
        max_threads: int = 40,
        artifact: str | None = None,
        keys: str | None = None,
    ) -> None:
        if implementation is ...:
            contract, implementation = (
                contract.contract if isinstance(contract, Service) else _only_contract(contract),
                contract,
            )
        if isinstance(implementation, Service):
            raise ContractError(f"{implementation!r} is a service already. Give it to a surface as it is.")
        if not isinstance(artifact, str | None):
            raise TypeError(f"artifact is {artifact!r}. Give a string, such as a commit's hash.")
        compiled = contract_of(contract)
        backend = LocalBackend(compiled, implementation, listed("resources", resources), max_threads)
        store = located(keys, compiled, implementation)
        super().__init__(
            backend, compiled, interceptors=interceptors, max_in_flight=max_in_flight, keys=store
        )
        self.artifact = artifact

    @staticmethod
    def of(
        backend: Backend,
        contract: Callable[..., C] | str,
        *,
        interceptors: Iterable[Interceptor] = (),
        max_in_flight: int = 1024,
        grace: float | None = None,
        delegates: bool = False,
        keys: str | None = None,
    ) -> "Service[C]":
        """A service whose calls run on `backend`.

        Args:
            contract: The class that `@contract` declared; or only a name, if the backend finds its actions as it opens.
            grace: At closing, the seconds that cancelled calls get before the backend is closed under them.
            delegates: The backend sends the program's own credentials to a server. That server then judges
                the scopes and the input of the program's own calls. Idempotency keys are left to it too,
                so `keys` then records only which answers were used.
        """
        service: Service[C] = object.__new__(Service)
        compiled = Contract(contract) if isinstance(contract, str) else contract_of(contract)
        CallPath.__init__(
            service,
            backend,
            compiled,
            interceptors=interceptors,
            max_in_flight=max_in_flight,
            grace=grace,
            delegates=delegates,
            keys=located(keys, compiled, backend),
        )
        return service

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    async def __aenter__(self) -> T:
        await self.lifetime.acquire()
        self._entered += 1
        self._caller = self._caller or ClientOptions(is_open=lambda: self._entered > 0)
        return cast(T, Client(self, self._caller))

    async def __aexit__(self, *error: object) -> None:
        self._entered -= 1
        if not self._entered and self._caller is not None:
            self._caller.stop_reading()
            self._caller = None
        await self.lifetime.release()

    def as_(self, identity: object) -> AbstractAsyncContextManager[T]:
        """Like `async with service`, with each call made as `identity`."""
        return self.using(identity=identity)

    @asynccontextmanager
    async def using(
        self, *, identity: object = None, ask: Ask | None = None, idempotency_key: str | None = None
    ) -> AsyncIterator[T]:
        """Like `async with service`, with settings for each call of the client.

        ```py
        async with service.using(ask=answer, idempotency_key="cart-81") as shop:
            await shop.refund(id=7)
        ```

        Args:
            identity: Who calls.
            ask: Takes a `Question`, and gives the answer's fields, True for a yes, or None to decline.
                It may be async. Without it, a question raises `InputRequired`.
            idempotency_key: Sent with each call of an action that has `idempotency_key=True`.
                One key is for one piece of work, so open another client for the next.
        """
        is_open = True
        caller = ClientOptions(identity, ask, idempotency_key, is_open=lambda: is_open)
        async with self.held():
            try:
                yield cast(T, Client(self, caller))
            finally:
                is_open = False
                caller.stop_reading()

    def blocking(
        self, *, identity: object = None, ask: Ask | None = None, idempotency_key: str | None = None
    ) -> "AbstractContextManager[BlockingClient[T]]":
        """A client for synchronous programs. It takes the settings of `using`.

        ```py
        with service.blocking() as client:
            client.call(Weather.forecast, city="Oslo")
        ```
        """
        from actum._core.service.blocking_client import open_blocking

        return open_blocking(self, ClientOptions(identity, ask, idempotency_key))

    async def aclose(self) -> None:
        """Close a service that opened at its first call, once nothing else holds it and its calls have ended."""
        await self.lifetime.unpin()


# A service holds its instance, so an id here is never a dead object's.
_bare: weakref.WeakValueDictionary[tuple[int, Contract], Service] = weakref.WeakValueDictionary()


def services_of(*targets: object) -> list[Service]:
    """The services that a surface was given, each once. A bare implementation has one for each contract."""
    found: list[Service] = []
    for target in targets:
        if isinstance(target, Service):
            found.append(target)
            continue
        for contract in _implemented(target):
            key = (id(target), contract)
            found.append(_bare.get(key) or _bare.setdefault(key, Service(cast(Any, contract), target)))
    return list(dict.fromkeys(found))


def _implemented(target: object) -> list[Contract]:
    if isinstance(target, type) or not (contracts := contracts_of(target)):
        raise ContractError(_not_a_service(target))
    return contracts


def _only_contract(implementation: object) -> Contract:
    first, *others = _implemented(implementation)
    if others:
        raise ContractError(
            f"{type(implementation).__name__} has several contracts. Give Service(Contract, implementation)."
        )
    return first


def _not_a_service(target: object) -> str:
    if isinstance(target, type):
        return f"{target.__name__} is a class. Give an instance of an implementation, or a Service."
    if isinstance(target, str):
        return f"{target!r} was given in place of a service. Give settings by keyword, as in name={target!r}."
    if isinstance(target, list | tuple | set):
        return f"A {type(target).__name__} was given in place of a service. Unpack it: *services."
    if inspect.isroutine(target):
        return (
            f"{target.__name__} is a function. Give Service(Contract, {target.__name__}) "
            "if it opens an implementation, or add it to an Actions."
        )
    return (
        f"{type(target).__name__} inherits no contract. Put @contract(name) on its class, "
        "or give Service(Contract, implementation)."
    )
