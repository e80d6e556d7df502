"""Reading a server's messages, with no I/O: answers go to their calls, and all else is kept within bounds."""

import asyncio
import json
import logging
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from pydantic_core import from_json

from actum._core.codec.raw_json import JsonObject
from actum.mcp._client.asker import ServerRequests
from actum.mcp._client.log import ServerLog
from actum.mcp._protocol.envelope import Envelope, Message, Params, members, object_of, read_answer

MOST_MESSAGE_BYTES = 16 * 2**20
TOO_LONG = f"The server sent a message of over {MOST_MESSAGE_BYTES >> 20} MiB."
KINDS = ("tools", "prompts", "resources")
#: How long a reader rests once `Inbox.flooded` says so.
REST = 0.05
#: How much of each end of an unreadable message is searched for its id.
EDGE = 128

_MOST_NOISE = 500
#: Past this many bytes, reading a result's envelope costs much more than looking at its two ends.
_LONG = 4096
_NO_PARAMS: Params = {}
_CHANGES = {f"notifications/{kind}/list_changed": kind for kind in KINDS}

# These find the id of a message that is long or broken, without reading all of it.
# The SDKs put "jsonrpc" and "id" before or after the result, in either order.
_PLAIN = rb'(?:"jsonrpc": ?"2\.0"|"id": ?(\d{1,18}))'
_HEAD = re.compile(rb'\{(?:%b, ?){0,2}"(result|error)": ?' % _PLAIN)
# It opens with a plain comma, so that a search skips straight from one comma to the next.
_TAIL = re.compile(rb", ?%b(?:, ?%b)?\}\s*\Z" % (_PLAIN, _PLAIN))

#: Called with how much is done, the total and a message.
OnProgress = Callable[[float, float | None, str | None], object]


class UpstreamError(Exception):
    """A server gave no result. The message has none of its secrets, and is safe to print."""

    #: Set if the server is only busy: the seconds that it asks to be left alone for, or 0 if it doesn't say.
    retry_after: float | None = None


class NeverSent(UpstreamError):
    """The server did not take the request, so sending it again is safe."""


class Unreachable(NeverSent):
    """No request gets through, whatever it says."""


class CredentialsRefused(Unreachable):
    """The server answered with 401 or 403, which asking again seldom cures."""


class Refused(NeverSent):
    """The server turned this request away with an HTTP status alone."""


class SessionLost(NeverSent):
    """The server seems not to know the session. If a new one is no cure, `otherwise` is the real error."""

    def __init__(self, otherwise: UpstreamError) -> None:
        super().__init__("The server has ended the session.")
        self.otherwise = otherwise


class MayHaveRun(UpstreamError):
    """The server may have acted on the request, and no usable answer came."""


class TaskCancelled(MayHaveRun):
    """The server ran the request as a task, and has cancelled that."""


class StartFailed(UpstreamError):
    """The server could not be started or reached. The message is for its operator."""


class RpcError(UpstreamError):
    """The server answered with a JSON-RPC error. `error` is that object, and its text is unescaped."""

    def __init__(self, error: JsonObject) -> None:
        super().__init__(f"The server answered with error {error['code']}.")
        self.error = error
        self.code: int = error["code"]
        self.message: str = error["message"]
        self.data: Any = error.get("data")


class Result(Struct):
    #: The result object byte for byte, except that line breaks between its tokens are spaces.
    json: bytes
    value: dict[str, Any]


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_no_constant)


def parse(data: bytes) -> Any:
    """Raises `ValueError` for what isn't JSON."""
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:
        pass
    # pydantic refuses deep nesting, and half a surrogate pair, which JavaScript writes when it cuts a string.
    try:
        return _DECODER.decode(data.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def one_line(data: bytes) -> bytes:
    """Valid JSON has line breaks only between its tokens."""
    return data.replace(b"\n", b" ").replace(b"\r", b" ")


def _error_of(written: bytes) -> RpcError | None:
    """The error that a message's `error` member is, if it is one. Raises `ValueError` for what isn't JSON."""
    error = parse(written)
    if not (
        isinstance(error, dict) and type(error.get("code")) is int and isinstance(error.get("message"), str)
    ):
        return None
    found = members(one_line(written))
    keys = ["code", "message"] if error.get("data") is None else ["code", "message", "data"]
    return RpcError(
        JsonObject(object_of({key: found[key] for key in keys}), {key: error[key] for key in keys})
    )


def error_in(body: bytes) -> RpcError | None:
    """The JSON-RPC error in the body of an HTTP refusal, if it has one."""
    try:
        message = read_answer(body.removeprefix(BOM_UTF8))
        return _error_of(bytes(message.error)) if isinstance(message, Envelope) else None
    except (ValueError, RecursionError):
        return None


class Inbox:
    """The calls that wait on one connection. Whatever a server sends, no method here raises."""

    def __init__(
        self, log: ServerLog, changed: Callable[[str], object], requests: ServerRequests | None = None
    ) -> None:
        self.log = log
        self._requests = requests or ServerRequests(log.name)
        self._requests.tell = lambda data: self.reply(data)
        self.waiting: dict[int, asyncio.Future[Result]] = {}
        self.progress: dict[int, OnProgress] = {}
        #: Gets the reason why the connection can serve no more.
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        #: Sends the answer to a request of the server's.
        self.reply: Callable[[bytes], object] = lambda data: None
        #: Called when the server has begun to send its changes.
        self.listening: Callable[[], object] = lambda: None
        #: Called with the URI of a resource that has changed.
        self.updated: Callable[[str], object] = lambda uri: None
        #: Given what a stream was granted, it says whether that stream is the one for resources.
        self.is_for_resources: Callable[[dict[str, Any]], bool] = lambda granted: False
        self._changed = changed
        self._noise = 0

    def receive(self, data: bytes) -> None:
        self._noise += 1 + len(data) // 1024
        data = data.strip().removeprefix(BOM_UTF8)
        if not data or (len(data) > _LONG and self._take_by_edges(data)):
            return
        try:
            message = read_answer(data)
            if isinstance(message, list) and 0 < len(message) <= _MOST_NOISE:  # A batch, of 2025-03-26.
                self._noise += len(message)
                for each in map(bytes, message):
                    self._take(read_answer(each), each)
            else:
                self._take(message, data)
        except (ValueError, RecursionError):
            if not self._fail_by_edges(data, data, "The server's answer is not valid JSON."):
                self._rubbish(data)

    def too_long(self, start: bytes, end: bytes) -> None:
        """A message was dropped unread. Unless its ends tell whose answer it was, it may have been anyone's."""
        self.log.write(TOO_LONG.encode(), logging.WARNING)
        if not self._fail_by_edges(start, end, TOO_LONG) and start.lstrip().startswith((b"{", b"[")):
            self.fail_all(TOO_LONG)
        self._noise += _MOST_NOISE

    def flooded(self) -> bool:
        """Whether the reader should rest, as much has come since its last rest that no call waited for."""
        if self._noise < _MOST_NOISE:
            return False
        self._noise = 0
        return True

    def end(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)
        self.fail_all(reason)

    def fail_all(self, reason: str) -> None:
        for request in self.waiting:
            self._settle(request, MayHaveRun(reason))

    def changed(self, *kinds: str) -> None:
        for kind in kinds:
            self._call(self._changed, kind)

    def _take_by_edges(self, data: bytes) -> bool:
        """False unless the message is a result in a plain envelope, for a call that waits."""
        head, tail = _HEAD.match(data), _TAIL.search(data[-EDGE:])
        if head is None or head[2] != b"result" or not data.endswith(b"}"):
            return False
        written = data[head.end() : -len(tail[0]) if tail else -1]
        try:
            value = parse(written)  # If this is one value, the envelope can have no other members.
        except ValueError:
            return False
        request = (tail and (tail[2] or tail[1])) or head[1]
        if not request or not isinstance(value, dict):
            return False
        return self._settle(int(request), Result(one_line(written.strip()), value))

    def _fail_by_edges(self, start: bytes, end: bytes, reason: str) -> bool:
        if (head := _HEAD.match(start)) is None:
            return False
        tail = _TAIL.search(end[-EDGE:])
        if request := head[1] or (tail and (tail[2] or tail[1])):
            self._settle(int(request), MayHaveRun(reason))
        return bool(request)

    def _take(self, message: Message, written: bytes) -> None:
        if not isinstance(message, Envelope):
            return self._rubbish(written)
        if isinstance(message.method, str):
            if type(message.id) in (int, str):
                self._requests.receive(message.id, message.method, written)
            elif isinstance(params := message.params or _NO_PARAMS, dict):
                self._notice(message.method, params)
        elif (request := _own_id(message.id)) is None or not (message.jsonrpc or message.result):
            self._rubbish(written)
        elif request in self.waiting:
            self._settle(request, _outcome_of(message))

    def _notice(self, method: str, params: Params) -> None:
        if method in _CHANGES:
            self.changed(_CHANGES[method])
        elif method == "notifications/subscriptions/acknowledged":
            granted = params.get("notifications")
            if not (isinstance(granted, dict) and self.is_for_resources(granted)):
                self.listening()
        elif method == "notifications/resources/updated":
            if isinstance(uri := params.get("uri"), str):
                self._call(self.updated, uri)
        elif method == "notifications/cancelled":
            self._requests.cancelled(params.get("requestId"))
        elif method == "notifications/progress":
            report = self.progress.get(_own_id(params.get("progressToken")) or 0)
            done, total, text = _number(params.get("progress")), params.get("total"), params.get("message")
            if report is not None and done is not None:
                text = text.encode(errors="replace").decode() if isinstance(text, str) else None
                self._call(report, done, _number(total), text)

    def _settle(self, request: int, outcome: Result | UpstreamError) -> bool:
        future = self.waiting.get(request)
        if future is None or future.done():
            return False
        self.progress.pop(request, None)
        self._noise = 0
        if isinstance(outcome, Result):
            future.set_result(outcome)
        else:
            future.set_exception(outcome)
            future.exception()  # Its caller may be cancelled first, and asyncio would then log it as lost.
        return True

    def _rubbish(self, data: bytes) -> None:
        self.log.write(data, logging.WARNING, "not an MCP message: ")

    def _call(self, callback: Callable[..., object], *args: object) -> None:
        try:
            callback(*args)
        except Exception:
            self.log.logger.exception("[%s] A notification could not be passed on.", self.log.name)


def _outcome_of(answer: Envelope) -> Result | UpstreamError:
    result, error = bytes(answer.result), bytes(answer.error) or b"null"
    try:
        if error == b"null" and result.startswith(b"{"):
            return Result(one_line(result), parse(result))
        return _error_of(error) or MayHaveRun("The server's answer is neither a result nor an error.")
    except (ValueError, RecursionError):
        return MayHaveRun("The server's answer is not valid JSON.")


def _own_id(value: object) -> int | None:
    """Ids are sent as integers, and some servers give them back as text."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
        return int(value)
    return value if type(value) is int else None


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) and abs(value) < 1e308 else None
