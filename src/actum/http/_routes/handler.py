"""What answers the requests of an `HttpApi`: it finds the action, reads the input, calls and responds."""

from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any

from pydantic_core import from_json
from starlette.types import Receive, Scope, Send

from actum import (
    ActionError,
    CallError,
    File,
    Internal,
    NotFound,
    SchemaFailure,
    Unavailable,
)
from actum._core.action.declared_errors import as_declared
from actum._core.action.outcome import Failure, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.call.request import SURFACES, Peer
from actum._core.errors import InvalidAnswer
from actum._core.files.incoming import Uploads
from actum._core.questions.state import Answers
from actum._core.service.service import Service
from actum._core.tasks.task import Started
from actum._log import report
from actum.http._auth.enclosure import ENCLOSURE, Enclosure
from actum.http._files.download import Download
from actum.http._guard import Guard, Settings
from actum.http._preconditions import check_unconditional
from actum.http._routes.contract_paths import LearnedRoutes
from actum.http._routes.parameters import Parameters, check_agreement, encode
from actum.http._routes.results import route_answer
from actum.http._routes.route import ROUTE, ActionRoute
from actum.http._streams import send_stream, wants_events
from actum.http._tasks import TASK_ROUTES, TaskRoutes, prefers_task
from actum.http._wire import (
    JSON,
    NOT_RUN,
    PIECE,
    Headers,
    check_json,
    disconnected,
    is_bare_get,
    media_type_of,
    read_body,
    refuse_method,
    route_path,
    send_body,
    send_failure,
    with_deadline,
)

_HTTP = SURFACES["http"]
_POST = ("POST",)
_REPLAYED = (b"idempotent-replayed", b"true")


class ActionHandler:
    """Answers at every route of one `HttpApi`, which fills in its tables and gives each route its `guard`."""

    def __init__(self, settings: Settings) -> None:
        self.guard = Guard(self._handle, needs=self._needs, **settings)
        #: The actions that contracts declare, by path.
        self.actions: dict[str, tuple[Service, ActionSpec]] = {}
        #: The routes of each service that learns its actions.
        self.learned: list[LearnedRoutes] = []
        #: The routes of each service that stores tasks.
        self.tasks: dict[Service, TaskRoutes] = {}
        #: What reads the input of each action that has `route=`.
        self.parameters: dict[ActionSpec, Parameters] = {}

    def _needs(self, scope: Scope) -> tuple[str, ...]:
        if route := scope.get(ROUTE):
            return tuple(route.action.scopes)
        path = route_path(scope).removesuffix("/")
        if found := self.actions.get(path):
            return found[1].scopes
        return next((found[1].scopes for each in self.learned if (found := each.find(path))), ())

    async def _find_learned(self, path: str) -> tuple[Service, ActionSpec]:
        """Raises `NotFound` or `Unavailable`."""
        for learned in self.learned:
            if learned.may_have(path) and not await learned.open():
                raise Unavailable(f"{learned.service.name} could not start. Its log says why.")
            if (found := learned.find(path)) is not None:
                return found
        raise NotFound("Nothing is served at this path.")

    async def _handle(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, identity: Any
    ) -> None:
        route: ActionRoute | None = scope.get(ROUTE)
        if route is not None:
            found = route.target
        elif (known := self.actions.get(scope["path"])) and not scope.get("root_path"):
            found = known
        else:
            if (tasks := scope.get(TASK_ROUTES)) is not None:
                await tasks.answer(scope, receive, send, headers, identity)
                return
            path = route_path(scope).removesuffix("/")
            try:
                found = self.actions.get(path) or await self._find_learned(path)
            except CallError as error:
                await send_failure(send, error, [NOT_RUN])
                return
        action = found[1]
        if scope["method"] not in (_POST if route is None else route.methods):
            await refuse_method(send, "POST" if route is None else route.allowed(route_path(scope)))
            return
        try:
            wanted = headers.get(b"actum-action")
            if wanted is not None and wanted != action.id.encode():
                raise NotFound(f"This server has {action.id}, and the Actum-Action header asks for another.")
            # Every call passes here, and this is the quickest way to find none of them.
            if (
                b"if-match" in headers or b"if-none-match" in headers or b"if-unmodified-since" in headers
            ) and not action.read_only:
                if await self._refuses_caller(send, headers, identity, found):
                    return
                check_unconditional(headers)
            if action.files:
                body = None
            elif route is not None and is_bare_get(scope, headers):
                body = encode(self.parameters[action].in_url(scope))
            elif route is not None:
                body = await self._json_input(scope, receive, headers, route)
            else:
                declared = headers.get(b"content-type")
                if declared != JSON[1] and declared is not None:
                    check_json(headers)
                body = await read_body(receive, headers, self.guard.max_body, self.guard.body_timeout)
                if not body and not action.whole:
                    body = b"{}"
                elif declared is None:
                    check_json(headers)
        except CallError as error:
            await send_failure(send, error, [NOT_RUN])
            return
        if body is None:
            await self._upload(scope, receive, send, headers, identity, found, route)
        else:
            await self._call(scope, receive, send, headers, identity, found, route, body, ())

    async def _refuses_caller(
        self, send: Send, headers: Headers, identity: Any, found: tuple[Service, ActionSpec]
    ) -> bool:
        """Whether the call would be refused with any input. If so, the refusal has been sent.

        Raises `InvalidAnswer`.
        """
        service, action = found
        answers = _answers(headers) if b"actum-state" in headers else None
        if refused := await service.refusal(
            Invocation(action, b"", _HTTP, identity, headers, answers=answers)
        ):
            challenge = self.guard.challenge(refused.error, identity)
            await send_failure(send, refused.error, [*challenge, NOT_RUN])
        return refused is not None

    async def _json_input(
        self, scope: Scope, receive: Receive, headers: Headers, route: ActionRoute | None
    ) -> bytes:
        parameters = route and self.parameters[route.action]
        values = parameters.in_url(scope) if parameters else {}
        if body := await read_body(receive, headers, self.guard.max_body, self.guard.body_timeout):
            check_json(headers)
        return parameters.payload(values, body) if parameters else body or b"{}"

    async def _upload(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: Headers,
        identity: Any,
        found: tuple[Service, ActionSpec],
        route: ActionRoute | None,
    ) -> None:
        """Nothing is received until the caller has passed, so `Expect: 100-continue` is answered only then."""
        action = found[1]
        with Uploads(action) as uploads:
            try:
                if await self._refuses_caller(send, headers, identity, found):
                    return
                body = await self._form_input(scope, receive, headers, action, route, uploads)
            except CallError as error:
                return await send_failure(send, error, [NOT_RUN])
            await self._call(scope, receive, send, headers, identity, found, route, body, uploads.files)

    async def _form_input(
        self,
        scope: Scope,
        receive: Receive,
        headers: Headers,
        action: ActionSpec,
        route: ActionRoute | None,
        uploads: Uploads,
    ) -> bytes:
        from actum.http._files.form import Form  # Only an upload needs python-multipart.

        if media_type_of(headers.get(b"content-type", JSON[1])) == JSON[1]:
            return await self._json_input(scope, receive, headers, route)
        in_url = self.parameters[action].in_url(scope) if route else {}
        form = Form(action, uploads, self.guard.max_body)
        values = await form.read(receive, headers, self.guard.body_timeout)
        check_agreement(in_url, values.items())
        return encode(values | in_url)

    async def _call(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: Headers,
        identity: Any,
        found: tuple[Service, ActionSpec],
        route: ActionRoute | None,
        body: bytes,
        files: Sequence[File],
    ) -> None:
        """Make the call, and send its answer."""
        service, action = found
        try:
            answers = _answers(headers) if b"actum-answers" in headers or b"actum-state" in headers else None
        except CallError as error:
            await send_failure(send, error, [NOT_RUN])
            return
        key = _key(headers) if b"idempotency-key" in headers else None
        peer = Peer(None, MethodType(disconnected, receive))  # As `partial`, in half the time.
        call = Invocation(action, body, _HTTP, identity, headers, peer, None, answers, key)
        if files:
            call.attach(files)
        outcome: Success | Failure | None
        if action.task and service in self.tasks and prefers_task(headers):
            store = partial(self.tasks[service].start, call)
            outcome = await (scope[ENCLOSURE].run(call, store) if ENCLOSURE in scope else store())
            if isinstance(outcome, Started):
                replayed = [_REPLAYED] if outcome.replayed else []
                return await self.tasks[service].send_started(scope, send, action, outcome, replayed)
        elif action.item is None or not wants_events(headers):
            outcome = await (
                _enclosed_call(scope, service, call) if ENCLOSURE in scope else service.call(call)
            )
        else:
            timed = with_deadline(send, self.guard.send_timeout)
            start = partial(_enclosed_call, scope, service) if ENCLOSURE in scope else service.call
            if (
                outcome := await send_stream(timed, start, call, partial(_by_policy, service, action))
            ) is None:
                return
        if isinstance(outcome, Failure):
            challenge = self.guard.challenge(outcome.error, identity)
            if outcome.replayed:
                challenge = [*challenge, _REPLAYED]
            if not call.may_have_run(outcome):
                challenge = [*challenge, NOT_RUN]
            await send_failure(send, _by_policy(service, action, outcome), challenge, self.guard.send_timeout)
            return
        if action.returns == "file":
            return await Download(
                outcome.value, action, route, headers, self.guard.send_timeout, service.gate
            )(scope, receive, send)
        status, result = 200, outcome.data
        sent = [JSON, (b"content-length", b"%d" % len(result))]
        if outcome.replayed:
            sent.append(_REPLAYED)
        if route is not None:
            status, sent, result = route_answer(route, scope["method"], headers, result, sent)
        await send({"type": "http.response.start", "status": status, "headers": sent})
        if len(result) > PIECE:
            return await send_body(send, result, self.guard.send_timeout)
        await send({"type": "http.response.body", "body": result})


async def _enclosed_call(scope: Scope, service: Service, call: Invocation) -> Success | Failure:
    enclosure: Enclosure = scope[ENCLOSURE]
    return await enclosure.run(call, partial(service.call, call))


def _key(headers: Headers) -> str | None:
    """The IETF's draft puts the key in quotes, and most clients don't."""
    if (key := headers.get(b"idempotency-key")) is None:
        return None
    is_quoted = len(key) > 1 and key[0] == key[-1] == ord('"')
    return (key[1:-1] if is_quoted else key).decode(errors="surrogateescape")


def _answers(headers: Headers) -> Answers:
    try:
        given = from_json(headers.get(b"actum-answers", b"{}"), allow_inf_nan=False)
    except ValueError as error:
        raise InvalidAnswer([{"path": ["answers"], "message": f"Invalid JSON: {error}"}]) from None
    state = headers.get(b"actum-state")
    return Answers(given, None if state is None else state.decode("latin-1"))


def _by_policy(service: Service, action: ActionSpec, failed: Failure) -> ActionError | CallError:
    """The contract's own answer to a codec's failure, where it has a policy."""
    policy = action.http.policy if action.http else None
    if policy is None or failed.phase is None or failed.cause is None:
        return failed.error
    try:
        mapped = policy.map(SchemaFailure(failed.phase, failed.cause))
        if (declared := as_declared(mapped, action.policy_errors)) is not None:
            return declared
        raise TypeError(f"map returned a {type(mapped).__name__}, which is not among the policy's errors.")
    except Exception as failure:
        return Internal(report("failed in its schema-error policy", service.name, action.id, failure))
