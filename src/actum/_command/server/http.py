"""Serving a target with uvicorn."""

import asyncio
import functools
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from actum import ContractError, Service
from actum._command.options import selected
from actum._command.server.call_log import log_calls
from actum._command.server.exposure import beside_a_host, guarded_elsewhere, inside_a_host
from actum._command.targets import load_target
from actum._core.group import group_behind, running
from actum._log import logger
from actum._os.loopback import is_loopback
from actum._os.signals import end_calls, on_shutdown_signal
from actum._target.loader import TargetError
from actum.app import App, create_app
from actum.http._connections import LIMITS
from actum.http._guard import guards_of
from actum.http._part import Part
from actum.mcp import McpServer

#: How long after the grace time a process waits for calls that ignore their cancellation.
_LAST_WAIT = 5.0


@dataclass(frozen=True)
class _Site:
    """An ASGI app, and Actum's parts in it."""

    app: ASGIApp
    parts: list[Part]
    #: Whether the command has built an app with no `auth` around any of a gateway's servers.
    is_an_open_gateway: bool = False

    @classmethod
    def of(cls, app: Part) -> "_Site":
        return cls(app, app.parts())

    def urls(self) -> list[tuple[str, str]]:
        if isinstance(self.app, Part):
            return self.app.urls
        # Where a mounted part is served is known only to its host.
        installed = [
            part for part in self.parts if any(self.app is host for host in part.hosts) and guards_of(part)
        ]
        return [("App", "/"), *(url for part in installed for url in part.urls)]


def serve_http(
    label: str,
    grace: float,
    *,
    host: str,
    port: int,
    workers: int,
    reload: bool,
    access_log: bool,
    **options: Any,
) -> None:
    options = {name: value for name, value in options.items() if value or name == "call_log"}
    site = _build(label, options)  # Here first, so that a bad target is one short message.
    for service in (each for part in site.parts for each in part.services()):
        if service.stored_tasks is not None:
            service.stored_tasks.keeper.check_extra()
    if site.is_an_open_gateway and not is_loopback(host):
        raise click.UsageError(
            f"On {host!r}, anyone who can reach this machine could call every tool of the gateway. "
            "Use `actum gateway serve` with --auth or --issuer, or serve create_app(gateway, auth=...)."
        )
    if workers == 1 and not reload:
        return _serve_alone(site, grace, host, port, access_log)
    settings = _prepare(site, grace, host, port, access_log, workers)
    if not os.environ.get("ACTUM_SECRET", "").strip():
        # A question's answer may reach any of the children.
        os.environ["ACTUM_SECRET"] = os.urandom(32).hex()
    os.environ["ACTUM_SERVE"] = repr((label, grace, options, workers))
    child = f"{__name__}:child_app"
    if reload:
        settings.update(reload=True, log_level="info")
        return uvicorn.run(child, **settings)
    # `uvicorn.run` doesn't tell whether the workers were stopped or could not start.
    config = uvicorn.Config(child, **settings)
    supervisor = Multiprocess(config, sockets=[config.bind_socket()])
    supervisor.run()
    statuses = {process.exitcode for process in supervisor.processes}
    sys.exit(STARTUP_FAILURE if STARTUP_FAILURE in statuses else int(1 in statuses))


def serve_app(app: App, grace: float, host: str, port: int, *, access_log: bool = False) -> None:
    """Serve in this process alone."""
    _serve_alone(_Site.of(app), grace, host, port, access_log)


def _serve_alone(site: _Site, grace: float, host: str, port: int, access_log: bool) -> None:
    settings = _prepare(site, grace, host, port, access_log, 1)
    uvicorn.run(functools.partial(_Draining, _alone(site), grace), **settings)


def _prepare(
    site: _Site, grace: float, host: str, port: int, access_log: bool, workers: int
) -> dict[str, Any]:
    """Get ready to announce the URLs and to be stopped, and return uvicorn's settings."""
    port = _free_port(host, port)
    threading.Thread(target=_announce, args=(site, host, port), daemon=True).start()
    # uvicorn raises the signal again once it has shut down.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    return {
        **LIMITS,
        "factory": True,
        "interface": "asgi3",
        "lifespan": "on" if isinstance(site.app, Part) else "auto",  # Django, for one, has none.
        "host": host,
        "port": port,
        "workers": workers,
        "access_log": access_log,
        "server_header": False,
        "log_level": "info" if access_log else "warning",
        "timeout_graceful_shutdown": int(grace) + 3,
    }


def child_app() -> ASGIApp:
    """Each worker process builds the app again."""
    from ast import literal_eval

    label, grace, options, workers = literal_eval(os.environ["ACTUM_SERVE"])
    threading.Thread(target=_end_with_parent, args=(grace,), daemon=True).start()
    try:
        site = _build(label, options)
        return _Draining(_alone(site) if workers == 1 else site, grace)
    except TargetError as error:
        error.show()
        sys.exit(STARTUP_FAILURE)  # With any other status, uvicorn would start it again for ever.


def _end_with_parent(grace: float) -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        signal.raise_signal(signal.SIGTERM)
        time.sleep(grace + 2 * _LAST_WAIT)
        os._exit(1)  # Nobody is left to kill a worker that hangs.


def _alone(site: _Site) -> _Site:
    for part in site.parts:
        part.expect_one_process()
    return site


def _build(label: str, options: dict[str, Any]) -> _Site:
    options = dict(options)
    call_log = options.pop("call_log", None)
    site = _site_of(label, options)
    log_calls(call_log, site.parts)
    return site


def _site_of(label: str, options: dict[str, Any]) -> _Site:
    whole = load_target(label)
    target = selected(whole, options.pop("tags", ()), options.pop("read_only", False))
    surface = target.surface
    if surface is None or isinstance(surface, McpServer):
        if reason := guarded_elsewhere(whole):
            raise _unguarded(label, f"{reason}, so Actum won't build one with no auth")
        try:
            if surface is None:
                app = create_app(*target.implementations(), name=target.name, **options)
            else:
                app = create_app(surface, name=surface.name, **options)
        except (ContractError, ValueError) as error:
            raise TargetError(str(error)) from error
        return _Site(app, app.parts(), any(map(group_behind, app.services())))
    if options:
        raise TargetError(
            f"{label} is an app with its own settings. Give it {next(iter(options))}= in the code."
        )
    if target.host is not None:
        if reason := beside_a_host(target):
            raise _unguarded(label, reason)
        return _Site(target.host, [each for each in target.contents() if isinstance(each, Part)])
    if reason := inside_a_host(target, surface):
        raise _unguarded(label, reason)
    return _Site.of(surface if isinstance(surface, App) else App(surface))


def _unguarded(label: str, reason: str) -> TargetError:
    return TargetError(
        f"{label} was not served: its module {reason}.\n"
        "Name the app to serve, as in file.py:app, or a function that makes it, as in 'file.py:make_app()'. "
        "To serve actions to anyone, give them an app of their own: create_app(..., auth=None)."
    )


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise click.ClickException(
            f"Can't listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from error


def _announce(site: _Site, host: str, port: int) -> None:
    """Print the URLs once they answer."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    while True:
        try:
            socket.create_connection((host, port)).close()
            break
        except OSError:
            time.sleep(0.02)
    base = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    click.echo("\n".join(f"{label:<10}{base}{path}" for label, path in site.urls()))


class _Draining:
    """Once the grace time is over, calls are ended with `Cancelled`, and not by cutting their connections."""

    def __init__(self, site: _Site, grace: float) -> None:
        self._app, self._parts = site.app, site.parts
        self._grace = grace

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return (self._lifespan if scope["type"] == "lifespan" else self._app)(scope, receive, send)

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        stopping = asyncio.Event()
        ending = asyncio.create_task(self._end_calls(stopping))
        try:
            with on_shutdown_signal(stopping.set):
                await self._app(scope, receive, send)
        finally:
            ending.cancel()

    async def _end_calls(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        for part in self._parts:
            for service in part.services():
                if service.stored_tasks is not None:
                    service.stored_tasks.stop()
        await asyncio.sleep(self._grace)
        last = time.monotonic() + _LAST_WAIT
        services: set[Service] = set()
        while True:  # A request whose body was still arriving becomes a call later.
            services |= {service for part in self._parts for service in running(part.services())}
            calls = [call for service in services for call in service.calls]
            calls += [
                call for each in services if each.stored_tasks for call in each.stored_tasks.keeper.calls()
            ]
            if calls and time.monotonic() > last:
                actions = ", ".join(sorted({call.action for call in calls}))
                logger.error("Exiting with calls that ignore their cancellation: %s", actions)
                sys.stdout.flush()
                os._exit(1)
            end_calls(calls)
            await asyncio.sleep(0.25)
