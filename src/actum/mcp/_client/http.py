"""The transport to a server on Streamable HTTP. Only this module needs httpx2."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx2

from actum._backoff import Backoff
from actum._os.tasks import cancel_all, detached, keep
from actum.mcp._client.certificates import trusted_certificates
from actum.mcp._client.inbox import (
    MOST_MESSAGE_BYTES,
    REST,
    TOO_LONG,
    CredentialsRefused,
    Inbox,
    MayHaveRun,
    NeverSent,
    Refused,
    Result,
    RpcError,
    SessionLost,
    StartFailed,
    Unreachable,
    UpstreamError,
    error_in,
)
from actum.mcp._protocol.messages import INVALID_PARAMS, METHOD_NOT_FOUND

_BRIEF = 5.0
#: How long an event stream may take to end after its answer. One that is read to its end can be used again.
_LINGER = 0.01
#: How many notices, such as cancellations, may wait to be sent, and how many connections they may take.
_MOST_TOLD, _TOLD_AT_ONCE = 256, 2
_MOST_REDIRECTS = 3
#: The statuses that say "not now", and nothing about the request or the server's revision.
_BUSY = (408, 429, 502, 503, 504)
#: The longest that a server can make the gateway wait, by `retry:` or `Retry-After`.
_LONGEST_PAUSE = 3600
#: A call is given up once this many tries in a row to resume its stream have failed.
_MOST_FAILED_RESUMES = 5
_STREAM = "text/event-stream"
_BEFORE_SENDING = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.LocalProtocolError,
)


@dataclass(slots=True)
class _Position:
    """Where an event stream can be taken up again, and how soon."""

    event: str = ""
    #: In seconds, once the server has named it with `retry:`.
    pause: float | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"accept": _STREAM} | ({"last-event-id": self.event} if self.event else {})


class HttpTransport:
    """`headers` go with each request. `auth` can add what must be fetched or renewed, such as a login's token."""

    is_http = True

    def __init__(self, url: str, headers: Mapping[str, str], auth: httpx2.Auth | None, inbox: Inbox) -> None:
        self._given_url, self._headers, self._auth, self._inbox = url, headers, auth, inbox
        self._client: httpx2.AsyncClient | None = None
        #: The headers that `initialize` has settled.
        self._session: dict[str, str] = {}
        self._offered_session: str | None = None
        self._told: set[asyncio.Future[Any]] = set()
        self._telling = asyncio.Semaphore(_TOLD_AT_ONCE)
        self._pings = itertools.count(1)
        #: How far the stream of notifications has been read.
        self._watched = _Position()
        #: The address of each request that is under way.
        self._in_use: list[httpx2.URL] = []

    async def open(self) -> None:
        try:
            self._url = httpx2.URL(self._given_url)
        except (httpx2.InvalidURL, ValueError):
            raise StartFailed("url is no HTTP address. Write it as https://host/path.") from None
        headers = httpx2.Headers(self._headers)
        # A compressed answer could grow past any limit before it is counted.
        headers.update({"accept": f"application/json, {_STREAM}", "accept-encoding": "identity"})
        headers["content-type"] = "application/json"
        # Idle connections go before Node's and uvicorn's 5 s, so that no call is sent down a closing one.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2)
        try:
            self._client = httpx2.AsyncClient(
                headers=headers,
                auth=self._auth,
                timeout=httpx2.Timeout(None, connect=30),
                limits=limits,
                verify=trusted_certificates(),
            )
        except OSError:
            raise StartFailed("No certificates can be read. Check SSL_CERT_FILE and SSL_CERT_DIR.") from None
        except (ValueError, ImportError, httpx2.InvalidURL):  # Its text may hold the proxy's password.
            raise StartFailed(
                "The proxy settings can't be used. Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY. "
                "A SOCKS proxy is written socks5://, and needs the package socksio."
            ) from None
        logging.getLogger("httpx2").addFilter(self._is_about_another)
        self._inbox.reply = self.tell

    async def exchange(
        self, data: bytes, answer: asyncio.Future[Result], headers: Mapping[str, str] | None
    ) -> Result:
        """`headers` are those of a request that stands alone. With None, it belongs to the session."""
        sent = self._session if headers is None else headers
        position = _Position()
        try:
            async with self._request("POST", sent, data) as response:
                if not response.is_success:
                    raise await self._refusal(response, "mcp-session-id" in sent)
                if headers == {}:
                    self._offered_session = response.headers.get("mcp-session-id")
                await self._read(response, position, answer)
        except SessionLost as lost:
            # A server may give a call that has run the same status, so only a second refusal tells.
            raise (lost if await self._has_ended(sent) else lost.otherwise) from None
        except MayHaveRun:
            if not (answer.done() or (position.event and headers is None)):
                raise
        if not answer.done() and headers is None and position.event:
            await self._resume(sent, position, answer)
        if not answer.done():
            raise MayHaveRun("The server's response held no answer.")
        return answer.result()

    def tell(self, data: bytes) -> None:
        if len(self._told) < _MOST_TOLD and len(data) < 2**20:
            keep(detached(self._tell_in_turn(data)), self._told)

    async def initialized(self, version: str, data: bytes) -> None:
        session = {"mcp-protocol-version": version}
        if (offered := self._offered_session) is not None:
            if not (offered.isascii() and offered.isprintable()):
                raise Refused("The server gave a session id that can't be sent back.")
            session["mcp-session-id"] = offered
        # No call may use the session before the server has had this.
        async with self._request("POST", session, data) as response:
            if response.status_code in _BUSY:
                raise await self._refusal(response, False)
            self._session, self._watched = session, _Position()

    async def watch(self) -> None:
        """Read the stream that servers before 2026 send their notifications on, until it ends."""
        position = self._watched
        await asyncio.sleep(position.pause or 0)
        try:
            async with self._stream(self._session, position) as response:
                self._inbox.listening()
                await self._read(response, position, None)
        except (Refused, RpcError, SessionLost) as error:
            if not position.event or error.retry_after is not None:
                raise
            position.event = ""  # The server may only have forgotten that event.

    async def close(self) -> None:
        if self._client is None:
            return
        try:
            if self._told:
                await asyncio.wait(self._told, timeout=1)
            if "mcp-session-id" in self._session:
                await self._deliver("DELETE", None, 1)
        finally:
            await cancel_all(self._told)
            await self._client.aclose()
            logging.getLogger("httpx2").removeFilter(self._is_about_another)

    async def _resume(
        self, session: Mapping[str, str], position: _Position, answer: asyncio.Future[Result]
    ) -> None:
        """Poll a call's stream until its answer comes. A poll with no event only means that the work goes on."""
        backoff, failures, asked = Backoff(0.05, 5), 0, 0.0
        while failures < _MOST_FAILED_RESUMES:
            seen = position.event
            await asyncio.wait([answer], timeout=max(position.pause or 1, asked, backoff.pause()))
            if answer.done():
                return
            try:
                async with self._stream(session, position) as response:
                    failures, asked = 0, 0
                    await self._read(response, position, answer)
            except UpstreamError as error:
                if error.retry_after is None and not isinstance(error, Unreachable | MayHaveRun):
                    return
                if str(error) == TOO_LONG:  # It would only be sent again.
                    raise
                failures, asked = failures + 1, error.retry_after or 0
            if position.event != seen:
                backoff.reset()

    @contextlib.asynccontextmanager
    async def _stream(
        self, session: Mapping[str, str], position: _Position
    ) -> AsyncIterator[httpx2.Response]:
        async with self._request("GET", {**session, **position.headers}) as response:
            if not response.is_success:
                raise await self._refusal(response, "mcp-session-id" in session)
            if _media_type(response) != _STREAM:
                raise Refused("The server has no stream of events.")
            yield response

    async def _has_ended(self, session: Mapping[str, str]) -> bool:
        ping = b'{"jsonrpc":"2.0","id":"ping-%d","method":"ping"}' % next(self._pings)
        with contextlib.suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(_BRIEF), self._request("POST", session, ping) as response:
                return not response.is_success and isinstance(
                    await self._refusal(response, True), SessionLost
                )
        return False

    async def _tell_in_turn(self, data: bytes) -> None:
        async with self._telling:
            await self._deliver("POST", data)

    async def _deliver(self, method: str, data: bytes | None, seconds: float = _BRIEF) -> None:
        with contextlib.suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(seconds), self._request(method, self._session, data):
                pass

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, headers: Mapping[str, str], data: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """No error of httpx2's gets out, as its text may hold the URL or a header."""
        client, url = self._client, self._url
        self._in_use.append(url)
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                if client is None or client.is_closed:
                    raise NeverSent("The connection is closed.")
                async with client.stream(method, url, headers=headers, content=data) as response:
                    moved = response.next_request if response.status_code in (307, 308) else None
                    # The headers hold secrets, and the approval was for this host.
                    if moved is None or _origin(moved.url) != _origin(self._url):
                        yield response
                        return
                    target = moved.url.copy_with(userinfo=url.userinfo)
                    if response.status_code == 308 and url is self._url:  # A 307 holds for one request.
                        self._url = target
                    self._in_use.remove(url)
                    self._in_use.append(url := target)
            raise Refused("The server redirects in a circle. Check url.")
        except _BEFORE_SENDING as error:
            cause = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
            raise Unreachable(f"The server can't be reached: {self._inbox.log.clean(cause)}.") from None
        except httpx2.SSEError:
            raise MayHaveRun(TOO_LONG) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise MayHaveRun(f"The connection to the server broke ({type(error).__name__}).") from None
        finally:
            self._in_use.remove(url)

    async def _read(
        self, response: httpx2.Response, position: _Position, answer: asyncio.Future[Result] | None
    ) -> None:
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            raise MayHaveRun("The server compressed its answer, though it was asked not to.")
        if _media_type(response) != _STREAM:
            return self._inbox.receive(await _body(response))
        response.encoding = "utf-8-sig"
        events: Any = aiter(httpx2.EventSource(response, max_event_size=MOST_MESSAGE_BYTES))
        with contextlib.suppress(TimeoutError):
            async with contextlib.aclosing(events), asyncio.timeout(None) as limit:
                async for event in events:
                    if event.id and event.id.isascii() and event.id.isprintable():
                        position.event = event.id
                    if event.retry is not None:
                        position.pause = min(max(event.retry, 10), _LONGEST_PAUSE * 1000) / 1000
                    self._inbox.receive(event.data.encode() if event.event == "message" else b"")
                    if answer is not None and answer.done() and limit.when() is None:
                        limit.reschedule(asyncio.get_running_loop().time() + _LINGER)
                    if self._inbox.flooded():
                        await asyncio.sleep(REST)

    async def _refusal(self, response: httpx2.Response, in_session: bool) -> UpstreamError:
        status = response.status_code
        if status in (401, 403):
            return CredentialsRefused(
                f"The server refused the gateway's credentials (HTTP {status}). Check the token in "
                "headers. To log in with OAuth instead, remove that header."
            )
        if status < 400:
            return Unreachable(
                f"The server redirects elsewhere (HTTP {status}). Give the final address as url."
            )
        error: RpcError | None = None
        with contextlib.suppress(ValueError, MayHaveRun):
            error = error_in(await _body(response))
        refused = Refused(f"The server refused the request (HTTP {status}).")
        about_request = error is not None and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
        if in_session and status in (400, 404) and not about_request:
            return SessionLost(error or refused)
        failure: UpstreamError = refused
        if error is not None:
            failure = error
        elif status >= 500 or status == 408:
            failure = MayHaveRun(f"The server failed with HTTP {status}.")
        elif status == 429:
            failure = NeverSent("The server is overloaded (HTTP 429).")
        if status in _BUSY:
            failure.retry_after = _seconds_to_wait(response.headers.get("retry-after", ""))
        return failure

    def _is_about_another(self, record: logging.LogRecord) -> bool:
        """httpx2 logs each request with its whole URL, which may hold a key."""
        return not (isinstance(record.args, tuple) and any(url in record.args for url in self._in_use))


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    chunks: Any = response.aiter_bytes() if response.is_stream_consumed else response.aiter_raw()
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            body += chunk
            if len(body) > MOST_MESSAGE_BYTES:
                raise MayHaveRun(TOO_LONG)
    return bytes(body)


def _seconds_to_wait(retry_after: str) -> float:
    """The header holds seconds or a date. Anything else counts as 0."""
    seconds = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            seconds = float(retry_after)
        elif date := parsedate_tz(retry_after):
            seconds = mktime_tz(date) - time.time()
    return min(max(seconds, 0), _LONGEST_PAUSE)


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port
