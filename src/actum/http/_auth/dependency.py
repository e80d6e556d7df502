"""`Dependency`: a FastAPI dependency as `auth`.

FastAPI has no public way to solve a dependency by itself. So each request goes through a FastAPI
route that no router holds, whose one parameter is the dependency, and whose response takes over the
dependencies that are still open. `enclosure.py` says when they are closed.
"""

import functools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from actum import Unauthenticated
from actum._extras import extra
from actum._functions import is_generator
from actum.http._auth.enclosure import enclosed
from actum.http._auth.schemes import Admit, EnclosingAuth, Reject, bearer_scheme

# Functions import FastAPI themselves, so that `from actum.http import *` doesn't need it.
if TYPE_CHECKING:
    from fastapi.dependencies.models import Dependant
    from fastapi.routing import APIRoute

_ADMITTED = "actum.admitted"


class Dependency(EnclosingAuth):
    """An `auth` made of one of your FastAPI dependencies. What the dependency returns is the identity.

    Its sub-dependencies, the host's `dependency_overrides` and the host's exception handlers work as
    on the host's own routes. If it returns None or False, the request is refused.
    If it yields, a failed call's error is raised at its `yield`. It needs the `fastapi` extra.

    If it uses a scheme from `fastapi.security`, OpenAPI gives the actions that scheme, or the first of several.

    ```python
    from fastapi import Cookie, FastAPI
    from actum.app import create_app
    from quickstart import greeter

    def current_user(session: str = Cookie("")) -> Identity | None:
        return {"s3cret": Identity("ada")}.get(session)

    host = FastAPI()
    create_app(greeter, auth=Dependency(current_user)).install(host)
    ```

    Args:
        dependency: The function, a `Depends(...)` or `Security(...)`, or an `Annotated` type with one.
    """

    def __init__(self, dependency: object) -> None:
        self._annotation = _annotation(dependency)
        # A route knows one host's overrides, and tests install one app into many hosts.
        self._route = functools.lru_cache(8)(self._route_for)
        route = self._route(None)  # What FastAPI can't use is refused now, and not at the first request.
        self._stays_open = _stays_open(route.dependant)

    def _route_for(self, host: object) -> "APIRoute":
        from fastapi.routing import APIRoute

        async def endpoint(identity: Any, response: Response) -> Response:
            if identity is None or identity is False:
                raise Unauthenticated("The server's dependency returned no identity for this request.")
            return _Admitted(identity, response)

        endpoint.__annotations__["identity"] = self._annotation
        return APIRoute("/", endpoint, methods=["POST"], dependency_overrides_provider=host)

    async def _run(self, scope: Scope, receive: Receive, send: Send, admit: Admit) -> None:
        async def answer(admitted: _Admitted | None) -> None:
            if admitted is not None:
                await admitted.answer(admit, send)

        await enclosed(scope, self._solved(scope, receive, send), answer, may_hold_work=self._stays_open)

    @asynccontextmanager
    async def _solved(self, scope: Scope, receive: Receive, send: Send) -> AsyncIterator["_Admitted | None"]:
        """Yields None if the dependency refused, and one of the host's exception handlers has answered."""
        from fastapi.exception_handlers import request_validation_exception_handler
        from fastapi.exceptions import RequestValidationError
        from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware

        host = scope.get("app")
        route = self._route(host if hasattr(host, "dependency_overrides") else None)
        try:
            # A route expects what this sets up, which a host that isn't FastAPI doesn't.
            await AsyncExitStackMiddleware(route.app)(scope, receive, send)
        except RequestValidationError as error:
            raise Reject(await request_validation_exception_handler(Request(scope), error)) from None
        admitted: _Admitted | None = scope.pop(_ADMITTED, None)
        async with admitted.still_open if admitted else AsyncExitStack():
            yield admitted

    def _security_scheme(self) -> tuple[str, dict[str, Any]]:
        from fastapi.openapi.utils import get_openapi

        document = get_openapi(title="actum", version="0", routes=[self._route(None)])
        schemes: dict[str, dict[str, Any]] = document.get("components", {}).get("securitySchemes", {})
        return next(iter(schemes.items()), bearer_scheme())


def _stays_open(dependant: "Dependant") -> bool:
    """Whether it, or a dependency of its own, yields and is still open when the action runs."""
    call: Any = dependant.call
    yields = is_generator(call) or is_generator(type(call).__call__)
    return (yields and dependant.scope != "function") or any(map(_stays_open, dependant.dependencies))


def _annotation(dependency: Any) -> Any:
    with extra("fastapi", "Dependency"):
        from fastapi import Depends, params

    if isinstance(dependency, params.Depends):
        if dependency.dependency is not None:
            return Annotated[Any, dependency]
    elif get_origin(dependency) is Annotated:
        # FastAPI heeds the last marker. With any but `Depends`, the caller would supply its own identity.
        markers = [each for each in get_args(dependency) if type(each).__module__ == params.__name__]
        if markers and isinstance(markers[-1], params.Depends):
            return dependency
    elif callable(dependency):
        return Annotated[Any, Depends(dependency)]
    raise TypeError(
        f"Dependency was given {dependency!r}. Give the function that you would give to Depends(...)."
    )


class _Admitted(Response):
    """Stands where FastAPI sends a response, which is while the dependencies that yield are still open."""

    still_open: AsyncExitStack

    def __init__(self, identity: object, prepared: Response) -> None:
        super().__init__()
        self._identity = identity
        #: What dependencies set on their `response` parameter, such as a renewed cookie.
        self._added = prepared.headers.raw

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # FastAPI would close them as this returns, and give their errors to the host's exception handlers.
        self.still_open = scope["fastapi_inner_astack"].pop_all()
        scope[_ADMITTED] = self

    async def answer(self, admit: Admit, send: Send) -> None:
        async def with_added(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *self._added]
            await send(message)

        try:
            await admit(self._identity, with_added)
        except Exception as error:  # It must not be taken for the dependency's refusal.
            raise RuntimeError("The request failed after it was authenticated.") from error
        if self.background is not None:
            await self.background()
