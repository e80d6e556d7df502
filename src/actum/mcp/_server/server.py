"""`McpServer`: which tools it offers, what must be open to list them, and its two transports."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, Unpack

from actum import ContractError
from actum._core.call.gate import Facts, StatementGate
from actum._core.group import running
from actum._core.service.given import holding, services_of
from actum._core.service.learned import learns_its_actions
from actum._core.service.lifetime import Lifetime
from actum._core.service.service import Service
from actum._core.service.tools import tools_now, tools_of, watching
from actum._log import logger
from actum._os.signals import end_calls
from actum._os.stdout import reserve_stdin, reserve_stdout
from actum._os.tasks import outlast
from actum._served import Served
from actum._settings import check_counts, check_timeouts, listed
from actum.mcp._protocol.dispatch import Protocol
from actum.mcp._protocol.messages import LEGACY, MODERN
from actum.mcp._server.table import Owner, TableEntry, ToolTable

if TYPE_CHECKING:
    from actum.http._guard import Settings
    from actum.mcp._server.http import McpEndpoint
    from actum.mcp._views.bindings import Binding
    from actum.mcp._views.view import Changed, View

_MAX_MESSAGE = 4 * 1024 * 1024


class McpServer(Served):
    """Serves the MCP-enabled actions of `services` as tools.

    Serve it with `run_stdio()`, or give `http()` to an `App`.

    ```python
    from actum.testing import mcp_client
    from quickstart import greeter

    server = McpServer(greeter, name="greeter", version="1.0")
    async with mcp_client(server.http()) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["greet"]
    ```

    Args:
        name: The server's name, as clients see it.
        version: The server's version, as clients see it.
        instructions: Guidance for the model. It is the host's own text, and approvals don't cover it.
        protocols: The revisions to speak.
        schemas: "exact" publishes JSON Schema as pydantic makes it, references and all.
        views: Bindings by view name, offered for as long as the server serves.
        hide_forbidden: Leave out of a caller's list the tools whose scopes it lacks.
        show_unapproved: List a governed service's tools before they are approved. Calls are still refused.
        require_tasks: Refuse to start a task for a client that lacks MCP's tasks extension. Otherwise such a
            client gets two more tools, which follow tasks.
    """

    def __init__(
        self,
        *services: object,
        name: str = "actum",
        version: str = "0",
        instructions: str | None = None,
        protocols: Iterable[str] = (MODERN, *LEGACY),
        schemas: Literal["portable", "exact"] = "portable",
        views: "Mapping[str, Iterable[Binding]] | None" = None,
        hide_forbidden: bool = False,
        show_unapproved: bool = False,
        require_tasks: bool = False,
    ) -> None:
        if schemas not in ("portable", "exact"):
            raise ValueError(f"schemas is {schemas!r}. Give 'portable' or 'exact'.")
        if not isinstance(name, str):
            raise TypeError(f"name is {name!r}. Give a string.")
        if not isinstance(instructions, str | None):
            raise TypeError(f"instructions is a {type(instructions).__name__}. Give one string.")
        self.name, self.version = name, str(version)
        table = ToolTable(
            hides_forbidden=hide_forbidden, shows_unapproved=show_unapproved, requires_tasks=require_tasks
        )
        self._protocol = Protocol(
            table, name=name, version=self.version, instructions=instructions, protocols=protocols
        )
        if not isinstance(views, Mapping | None):
            raise TypeError("views is not a mapping. Give the bindings by name: views={'public': [...]}.")
        given = services_of(*services)
        self._given, self._table, self._exact = given, table, schemas == "exact"
        self._own = Owner(None)
        self._table.replace(self._own, self._own_entries(given))
        self._table.arrange_routes(self._own, given)
        #: The services that find their actions as they open.
        self._finding = [service for service in given if learns_its_actions(service)]
        self._served = list(dict.fromkeys([*(entry.service for entry in self._own.entries), *self._finding]))
        self._views: dict[str, View] = {}
        self._callbacks: list[Callable[[Changed], object]] = []
        self._declared = {_view_name(view): listed("bindings", each) for view, each in (views or {}).items()}
        self._declared_entries = self._check_declared() if self._declared else {}
        self._offering = Lifetime(name, self._offer_declared)
        #: What must be open for the tools to be listed.
        self._needed = [service.lifetime for service in self._served if service.gate is not None]
        self._needed += [self._offering] if self._declared or self._finding else []

    def http(
        self,
        path: str = "/mcp",
        *,
        max_streams: int = 1024,
        sticky: bool | None = None,
        **settings: "Unpack[Settings]",
    ) -> "McpEndpoint":
        """The Streamable HTTP endpoint, for an `App`.

        Args:
            max_streams: Past this many open listeners, another is refused. Give 0 on a host that can't stream,
                such as AWS Lambda: `GET` then answers 405.
            sticky: Whether all requests of a session reach this process. Only then can a 2025 client be asked
                a question. Unless it is given, `actum serve` sets it when there is one worker.
        """
        from actum.mcp._server.http import McpEndpoint

        if settings.get("auth") is None:
            for service in self._given:
                service.check_without_auth()
        protocol = self._protocol if max_streams else self._protocol.without_notifications()
        return McpEndpoint(
            self,
            protocol,
            self._table,
            actions=[entry.action for entry in self._entries()],
            serving=self._serving,
            needed=self._needed,
            path=path,
            max_streams=max_streams,
            sticky=sticky,
            settings=settings,
        )

    async def run_stdio(
        self,
        *,
        identity: object = None,
        max_line: int = _MAX_MESSAGE,
        grace: float = 30,
        send_timeout: float | None = 60,
    ) -> None:
        """Serve until the input ends or SIGTERM comes, and then give pending calls `grace` seconds.

        Standard input and output belong to the protocol from here until the process exits:
        whatever else is printed goes to standard error. Raises `TimeoutError` if the client has
        16 MiB waiting, and reads none of it for `send_timeout` seconds.

        Args:
            identity: Who makes the calls, since stdio has no authentication.
            max_line: The largest message that it reads, in bytes.
            grace: Seconds that pending calls get at the end, and then tasks that can't run again.
            send_timeout: Seconds to wait for a client that doesn't read, or None for no limit.
        """
        from actum.mcp._server.stdio import StdioConnection

        check_counts(max_line=max_line)
        check_timeouts(send_timeout=send_timeout)
        reserve_stdout()
        reserve_stdin()
        async with AsyncExitStack() as last, self._serving():
            try:
                await StdioConnection(self._protocol, self._table, identity, max_line, send_timeout).serve(
                    grace
                )
            finally:  # Closing a service waits for its tasks. If something else holds it open, they go on.
                last.callback(asyncio.get_running_loop().call_later(grace, self._end_tasks).cancel)

    def _end_tasks(self) -> None:
        for service in self._served:
            if service.stored_tasks is not None:
                end_calls(service.stored_tasks.keeper.calls())

    @property
    def views(self) -> "Mapping[str, View]":
        """The live views, by name."""
        return MappingProxyType(self._views)

    @asynccontextmanager
    async def offer(self, name: str, bindings: "Iterable[Binding]") -> "AsyncIterator[View]":
        """Offer a view's tools until the block is left, which cancels their calls and waits for the cleanup."""
        from actum.mcp._views.bindings import ProjectionConflict
        from actum.mcp._views.view import OwnedView

        if _view_name(name) in self._views:
            raise ProjectionConflict(name)
        view = self._views[name] = OwnedView(name, self._table, self._callbacks, exact=self._exact)
        try:
            await view.open(bindings)
            yield view
        finally:
            try:
                await outlast(asyncio.ensure_future(view.close()))
            finally:
                del self._views[name]

    def on_change(self, callback: "Callable[[Changed], object]") -> Callable[[], None]:
        """Give `callback`, async or not, each change that enters a view's history. Returns what ends that."""
        self._callbacks.append(callback)

        def stop() -> None:
            with suppress(ValueError):
                self._callbacks.remove(callback)

        return stop

    async def aclose(self) -> None:
        """Withdraw the `views=` that a first request offered, where no lifespan ran."""
        await self._offering.unpin()

    def services(self) -> list[Service]:
        """Every service behind its tools."""
        return list(dict.fromkeys([*self._given, *(entry.service for entry in self._entries())]))

    def for_each_service(self, visit: Callable[[Service], None]) -> None:
        super().for_each_service(visit)
        self._table.service_visitors.append(visit)

    def own_services(self) -> list[Service]:
        """The services whose own actions it serves. Those that are only behind a view are left out."""
        return list(self._given)

    def _entries(self) -> list[TableEntry]:
        """The tools that it has now, and those that it will offer when it serves."""
        declared = (entry for entries in self._declared_entries.values() for entry in entries)
        return [*self._table.entries.values(), *declared]

    def declared_views(self) -> list[tuple[str, Mapping[StatementGate, Facts]]]:
        """The name of each view in `views=`, and what approval covers of it."""
        from actum.mcp._views.bindings import facts_by_gate

        return [(view, facts_by_gate(entries)) for view, entries in self._declared_entries.items()]

    def _own_entries(self, services: list[Service]) -> list[TableEntry]:
        offered = [*tools_of(services, "tool").values(), *tools_of(services, "prompt").values()]
        # A resource is known by its URI, so two services may each have one of the same name.
        offered += [each for service in services for each in tools_of([service], "resource").values()]
        entries: dict[str, TableEntry] = {}
        for served in offered:
            try:
                entry = TableEntry(served, self._own, exact=self._exact)
                if (other := entries.setdefault(entry.key, entry)) is not entry:
                    raise ValueError(f"its URI fits all that {other.action.id}'s does. Change one of them")
            except ValueError as error:
                raise ContractError(f"{served.action.id}: {error}.") from None
        return list(entries.values())

    def _follow(self) -> None:
        """Take up the actions that the services offer now, and tell clients of the lists that differ."""
        before, entries = self._own.entries, []
        known = {(each.service, each.action): each for each in before}
        for served in tools_now(running(self._given), "tool", "prompt", "resource"):
            try:
                entry = known.get((served.service, served.action)) or TableEntry(
                    served, self._own, exact=self._exact
                )
                if self._table.holder(entry.key) not in (None, self._own):
                    raise ValueError("a view has its name")
                entries.append(entry)
            except ValueError as error:
                logger.error("%s is left out: %s.", served.action.id, error)
        old, new = (
            {(f"{e.action.mcp.kind}s", e.encoded, e.action.scopes) for e in each if self._table.shows(e, ...)}
            for each in (before, entries)
        )
        self._table.replace(self._own, entries)
        aliased = self._table.arrange_routes(self._own, running(self._given))
        self._table.notify({each[0] for each in old ^ new} | aliased)

    def _check_declared(self) -> dict[str, list[TableEntry]]:
        from actum.mcp._views.bindings import project

        checked = {}
        owners = [Owner(view) for view in self._declared]
        for owner, (view, bindings) in zip(owners, self._declared.items(), strict=True):
            checked[view] = project(bindings, owner, self._table, exact=self._exact)
            self._table.reserve(owner, (entry.tool.name for entry in checked[view]))
        for owner in owners:
            self._table.reserve(owner)
        return checked

    @asynccontextmanager
    async def _offer_declared(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._finding:
                await stack.enter_async_context(holding(self._finding))
                self._own_entries(self._given)  # A clash among these still stops the server from starting.
                stack.enter_context(watching(self._finding, self._follow))
            for view, bindings in self._declared.items():
                await stack.enter_async_context(self.offer(view, bindings))
            yield

    @asynccontextmanager
    async def _serving(self, on_end: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(holding(self._served))
            await stack.enter_async_context(
                holding(each.completing.service for each in self._own.entries if each.completing)
            )
            if self._offering in self._needed:
                await self._offering.acquire()
                stack.push_async_callback(self._offering.release)
            stack.callback(on_end)
            yield


def _view_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} can't name a view. Give a line of text, such as 'public/weather'.")
    return name
