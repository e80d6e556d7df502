"""Ready-made `auth` functions, and the ways to refuse a request."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from actum import Forbidden, Unauthenticated
from actum._functions import may_be_async
from actum.http._auth.protected_resource import ProtectedResource, challenge, with_granted
from actum.http._wire import Header, Headers, headers_of

Verify = Callable[[str], Awaitable[Any]]
#: Answers the request as this identity, through this `send`.
Admit = Callable[[Any, Send], Awaitable[None]]


def bearer_scheme() -> tuple[str, dict[str, Any]]:
    """The name and the form in OpenAPI of a bearer token. An `auth` that names no other is taken to read one."""
    return "bearer", {"type": "http", "scheme": "bearer"}


class EnclosingAuth(ABC):
    """An `auth` that takes over the request, and has it answered from within itself."""

    @abstractmethod
    async def _run(self, scope: Scope, receive: Receive, send: Send, admit: Admit) -> None:
        """Await `admit`, or refuse: by sending a response, or by raising what any `auth` may."""

    @abstractmethod
    def _security_scheme(self) -> tuple[str, dict[str, Any]]:
        """Its name and form in OpenAPI."""


Auth = Callable[[Request], Awaitable[Any] | AbstractAsyncContextManager[Any]] | EnclosingAuth
"""What `auth=` takes: `Bearer`, `ApiKey`, `Dependency`, or an async function or context manager of a request."""


class Reject(Exception):
    """Raise it from your own `auth` to refuse a request with a response of your choice.

    ```python
    from starlette.responses import JSONResponse
    from quickstart import greeter

    sessions = {"s3cret": Identity("ada")}

    async def signed_in(request):
        if identity := sessions.get(request.cookies.get("session")):
            return identity
        raise Reject(JSONResponse({"login": "/login"}, 401))

    api = HttpApi(greeter, auth=signed_in)
    ```

    Args:
        response: A Starlette response, with the status, body and headers to send.
    """

    def __init__(self, response: Response) -> None:
        if not callable(response):
            raise TypeError(f"Reject was given {response!r}. Give a Starlette Response.")
        super().__init__("The request was rejected.")
        self.response = response


class Challenged(Unauthenticated):
    """Carries its challenge, which so survives a custom `auth` that calls a ready-made one.

    `challenge` is given the scopes that the request needs, which only its route knows.
    """

    def __init__(self, reason: str, challenge: Callable[[Sequence[str]], str]) -> None:
        super().__init__(reason)
        self.challenge = challenge


class HeaderAuth(ABC):
    """An `auth` that needs only the headers, so that a route builds no `Request` for it."""

    def __init__(self, verify: Verify) -> None:
        if not may_be_async(verify):
            raise TypeError(
                f"{type(self).__name__} was given {verify!r}. "
                "Give `async def verify(token)`, which returns an identity or None."
            )
        self._verify = verify

    async def __call__(self, request: Request) -> Any:
        """The request's identity. Raises `Unauthenticated`."""
        identity = await self._verify(self._credential(headers_of(request.scope)))
        if identity is None or identity is False:
            raise self._refusal()
        return identity

    @abstractmethod
    def _credential(self, headers: Headers) -> str:
        """Raises `Challenged` if there is none."""

    @abstractmethod
    def _refusal(self, reason: str | None = None) -> Challenged:
        """The error for a credential that `verify` refused."""

    @abstractmethod
    def _security_scheme(self) -> tuple[str, dict[str, Any]]:
        """Its name and form in OpenAPI."""


class Bearer(HeaderAuth):
    """An `auth` that reads the token in `Authorization: Bearer ...`, and has `verify` judge it.

    A request with no token, or with one that `verify` refuses, gets 401.

    ```python
    from actum.testing import http_client
    from quickstart import greeter

    async def verify(token: str) -> Identity | None:
        return Identity("ada") if token == "test-token" else None

    api = HttpApi(greeter, auth=Bearer(verify))

    async with http_client(greeter, api, headers={"Authorization": "Bearer test-token"}) as client:
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    Args:
        verify: `async def (token)`, which returns the caller's identity, or None to refuse. A `Jwt` is one.
        resource: Named in each `WWW-Authenticate` header, so that OAuth clients find where to get a token.
    """

    def __init__(self, verify: Verify, *, resource: ProtectedResource | None = None) -> None:
        super().__init__(verify)
        if resource is not None and not isinstance(resource, ProtectedResource):
            raise TypeError(
                f"resource is {resource!r}. Give ProtectedResource(resource=..., authorization_servers=[...])."
            )
        self._resource = resource
        self._challenge = challenge if resource is None else resource.challenge

    @property
    def resource(self) -> ProtectedResource | None:
        """The metadata that its refusals name, which the app must serve too."""
        return self._resource

    def _credential(self, headers: Headers) -> str:
        words = headers.get(b"authorization", b"").split()
        if not words or words[0].lower() != b"bearer":
            raise Challenged("Send the header Authorization: Bearer <token>.", self._login)
        if len(words) != 2 or not words[1].isascii():
            raise self._refusal()
        return words[1].decode()

    def _refusal(self, reason: str | None = None) -> Challenged:
        return Challenged(
            reason or "The token is not valid.", lambda needed: self._login(needed, "invalid_token")
        )

    def _login(self, needed: Sequence[str], error: str | None = None) -> str:
        first = self._resource._scopes if self._resource else ()
        return self._challenge(error=error, scope=needed or first)

    def _security_scheme(self) -> tuple[str, dict[str, Any]]:
        return bearer_scheme()


class ApiKey(HeaderAuth):
    """An `auth` that reads a key from a header, and has `verify` judge it.

    A request with no key, or with one that `verify` refuses, gets 401.

    ```python
    import secrets
    from actum.testing import http_client
    from quickstart import greeter

    async def verify(key: str) -> Identity | None:
        return Identity("billing") if secrets.compare_digest(key, "test-key") else None

    api = HttpApi(greeter, auth=ApiKey(verify))

    async with http_client(greeter, api, headers={"X-API-Key": "test-key"}) as client:
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    Args:
        verify: `async def (key)`, which returns the caller's identity, or None to refuse.
        header: The header's name.
    """

    def __init__(self, verify: Verify, *, header: str = "X-API-Key") -> None:
        super().__init__(verify)
        if not isinstance(header, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", header):
            raise ValueError(f"header is {header!r}. Give a header's name, such as 'X-API-Key'.")
        self._header = header
        self._key = header.lower().encode()

    def _credential(self, headers: Headers) -> str:
        key = headers.get(self._key)
        if not key:
            raise self._refusal(f"Send the header {self._header}.")
        if not key.isascii():  # `secrets.compare_digest`, which `verify` should use, takes only ASCII text.
            raise self._refusal()
        return key.decode()

    def _refusal(self, reason: str | None = None) -> Challenged:
        return Challenged(reason or "The key is not valid.", lambda _: f'ApiKey header="{self._header}"')

    def _security_scheme(self) -> tuple[str, dict[str, Any]]:
        return "apiKey", {"type": "apiKey", "in": "header", "name": self._header}


def is_for_fastapi(auth: Any) -> bool:
    """As `auth`, `async def admin(user=Depends(...)): return user` returns the request, and lets everyone in."""
    found = [auth, *get_args(auth)]
    for evaluated in (False, True):
        # A callable may have no signature, and a postponed annotation may name what only a type checker imports.
        with suppress(Exception):
            first, *_ = inspect.signature(auth, eval_str=evaluated).parameters.values()
            found += [first.default, *get_args(first.annotation)]
    return any(type(each).__module__ == "fastapi.params" for each in found)


def challenge_for(
    auth: object, error: BaseException, identity: object, needed: Sequence[str]
) -> list[Header]:
    """The `WWW-Authenticate` header that goes with a failure, if one does."""
    if isinstance(error, Challenged):
        value = error.challenge(needed)
    elif isinstance(error, Unauthenticated):
        value = auth._refusal().challenge(needed) if isinstance(auth, HeaderAuth) else challenge(scope=needed)
    elif isinstance(error, Forbidden) and error.scopes and not isinstance(auth, ApiKey):
        bearer = auth._challenge if isinstance(auth, Bearer) else challenge
        value = bearer(error="insufficient_scope", scope=with_granted(error.scopes, identity))
    else:
        return []
    return [(b"www-authenticate", value.encode())]
