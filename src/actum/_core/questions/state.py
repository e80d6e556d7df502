"""A call's questions and answers. No server keeps them: between rounds they travel in a signed state.

The state is `body.signature`. Its body is a `_SignedState`. The signature also covers what the body leaves out:
the service, the action, the caller and the input.

A yes counts once, and only for what the person saw:

- An answer is held under its question's fingerprint, so a question whose text has changed is asked again.
- The state has a digest of the action's fixed defaults and of the caller's lasting claims. If that has changed,
  all is asked again. So it is if a `default_factory` that gave a steady value now gives another.
- A state's token is recorded as used before any yes in it counts. If the call then asks something more, the
  answers move on into the next state, which has a new token. A state that was used brings no answers.

A backend that relays another server's questions reads their answers itself. The state then *carries* what that
backend needs in order to go on, such as the other server's own state. What it carries counts once too.
"""

import base64
import hashlib
import hmac
import json
import os
import time
from collections.abc import Coroutine, Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from actum._core.action.spec import ActionSpec
from actum._core.errors import Declined, InputRequired, InvalidAnswer, InvalidInput, Issue, Question
from actum._core.questions.confirm import filled
from actum._core.questions.defaults import Defaults, filled_by_name, shown_defaults, with_defaults
from actum._core.questions.forms import form_of, plain
from actum._core.questions.used_answers import IN_THIS_PROCESS, UsedAnswers

CONFIRM = "confirm"
"""The key of the question that `confirm=` asks."""
ANSWER_WITHIN = 600
"""For how many seconds a question can be answered."""
_SHORTEST_SECRET = 16
_OWN_SECRET = os.urandom(32)
_FIRST_PROCESS = os.getpid()


@dataclass(frozen=True)
class Answers:
    """What a caller sends with a repeated call. Both are taken as they came, and the call path checks them.

    Args:
        given: By each question's key, `{"action": "accept", "content": {...}}` or `{"action": "decline"}`.
        state: The `state` of the `InputRequired` that they answer.
    """

    given: Any
    state: Any = None


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def schema_digest_of(spec: ActionSpec) -> str:
    """It changes when one of the action's fixed defaults does."""
    return _hash(spec.input.schema)[:32]


class _SignedState(NamedTuple):
    expiry: int
    token: str
    store_id: str
    #: A digest of the fixed defaults and the lasting claims.
    terms: str
    #: The fingerprint of each question that was asked, by its key.
    asked: dict[str, str]
    #: The answers so far, by their questions' fingerprints.
    held: dict[str, dict[str, Any]]
    defaults: Defaults
    #: A keyed hash of each default that is the same at each decoding, by a keyed hash of its name.
    steady: dict[str, str]
    #: What a backend needs for the next round, as JSON values.
    carried: Any


class Dialogue:
    """The answers that one call holds, and the questions that it must end with. `begin` comes before any question.

    Args:
        bound: The service, the action, the caller and the input's digest.
        used: Where the use of its states is recorded.
        defaults_digest: Changes whenever the defaults that the action would run with may have changed.
        claims: The caller's lasting claims, which may hold a tenant that Actum doesn't know.
    """

    def __init__(
        self,
        bound: Iterable[object],
        spec: ActionSpec,
        answers: Answers | None,
        used: UsedAnswers,
        defaults_digest: str,
        claims: str | None,
    ) -> None:
        """Raises `InvalidAnswer`."""
        self._bound, self._spec, self._used = _hash([*bound]), spec, used
        if not _is_secret_shared():  # No other process would accept the state.
            self._used = IN_THIS_PROCESS
        self._terms = _keyed_hash([defaults_digest, claims])
        #: The state that came with the call, with the new answers among those that it holds.
        self._sent: _SignedState | None = None
        self._store_id = ""
        self._held: dict[str, dict[str, Any]] = {}
        self._defaults: Defaults = ()
        self._steady: dict[str, str] = {}
        self._is_confirmed = False
        #: What the last round gave to `carrying`. It is known once `begin` has ended.
        self.carried: Any = None
        #: Answers that came with no state, by key. Nothing shows which question they were for.
        self._loose: dict[str, dict[str, Any]] = {}
        self._pending: dict[str, Question] = {}
        self._issues: list[Issue] = []
        self._unawaited: list[str] = []
        if answers is None:
            return
        given = {} if answers.given is None else answers.given
        if not isinstance(given, dict):
            raise _refused("answers", "Input should be an object, with an answer for each question's key")
        if answers.state is None:
            self._loose = {key: checked_answer(key, each) for key, each in given.items() if key != CONFIRM}
            return
        sent = self._read(answers.state)
        sent.held.update(
            {mark: checked_answer(key, given[key]) for key, mark in sent.asked.items() if key in given}
        )
        if sent.terms == self._terms:
            self._sent = sent

    async def begin(self) -> None:
        """Take up the answers in the state, unless another call has. Raises `InvalidAnswer` or `Unavailable`."""
        if self._store_id:
            return
        store_id, sent = await self._used.store_id(), self._sent
        if sent is not None:
            has_yes = any(each["action"] == "accept" for each in sent.held.values())
            counts_once = has_yes or sent.carried is not None
            if not counts_once or await self._used.use(sent.store_id, sent.token, sent.expiry):
                self._held, self._defaults, self._steady = sent.held, sent.defaults, sent.steady
                self.carried = sent.carried
        self._store_id = store_id

    def confirm(self, payload: bytes, arguments: Mapping[str, Any]) -> tuple[bytes, Mapping[str, Any]]:
        """The input that the caller has said yes to. Raises `InputRequired` or `Declined` if there is no yes."""
        spec = self._spec
        if spec.confirm is None or self._is_confirmed:
            return payload, arguments
        confirmed = with_defaults(spec, payload, self._defaults)
        if self._defaults:
            arguments = spec.input.decode(confirmed)
        question = Question(CONFIRM, filled(spec.confirm, arguments), no_fields())
        hashes = self._default_hashes(payload, arguments)
        if fingerprint(question) not in self._held:
            again = self._default_hashes(payload, spec.input.decode(payload)) if hashes else {}
            self._steady = dict(hashes.items() & again.items())
        elif not self._steady.items() <= hashes.items():
            # What has changed may follow the clock, and would then be asked about for ever. So it counts only once.
            self._held, self._steady = {}, dict(self._steady.items() & hashes.items())
        if fingerprint(question) not in self._held:
            self._defaults = shown_defaults(spec, payload, arguments)
        self._accepted(replace(question, defaults=self._defaults))
        self._is_confirmed = True
        return confirmed, arguments

    def ask(self, key: str, message: str, model: type | None) -> Any:
        if not isinstance(key, str) or not key or key == CONFIRM:
            raise ValueError(f"ask() was given the key {key!r}. Give a name other than {CONFIRM!r}.")
        schema, codec = (no_fields(), None) if model is None else form_of(model)
        content = self._accepted(Question(key, plain(message), schema))
        try:
            return codec and codec.decode(to_json(content))["it"]
        except InvalidInput as error:
            self._issues = [{**each, "path": ["answers", key, *each["path"]]} for each in error.issues]
        raise InvalidAnswer(self._issues)

    def ask_for_await(self, key: str, message: str, model: type | None) -> Coroutine[Any, Any, Any]:
        """It raises before anything is awaited, so a handler that forgets its `await` never goes on without a yes.

        Only an interceptor can ask before `begin`. If it forgets its `await`, `check_before_result` stops the call.
        """
        if self._store_id:
            return _Answered(self.ask(key, message, model))

        async def awaited() -> Any:
            self._unawaited.remove(key)
            await self.begin()
            return self.ask(key, message, model)

        self._unawaited.append(key)
        return awaited()

    def check_before_result(self) -> None:
        """`check`, for a call that is about to do its work or give a result. Each question must be awaited by then."""
        self.check()
        if self._unawaited:
            raise _not_awaited(self._unawaited[0])

    def answers_to(self, questions: Iterable[Question]) -> dict[str, Any]:
        """Raises `InputRequired` unless it holds an answer to each."""
        found = {each.key: self._find(each) for each in questions}
        self.check()
        return found

    def check(self) -> None:
        """Raises what the call must end with, even if its handler has swallowed that."""
        if self._issues:
            raise InvalidAnswer(self._issues)
        if self._pending:
            raise InputRequired(self._pending.values(), self.carrying(None))

    def carrying(self, carried: Any) -> str:
        """The state for the next round. It has the answers so far, and gives that round `carried`."""
        state = _SignedState(
            expiry=int(time.time()) + ANSWER_WITHIN,
            token=os.urandom(16).hex(),
            store_id=self._store_id,
            terms=self._terms,
            asked={key: fingerprint(each) for key, each in self._pending.items()},
            held=self._held,
            defaults=self._defaults,
            steady=self._steady,
            carried=carried,
        )
        body = _text(to_json(state))
        return f"{body}.{self._signature(body)}"

    @property
    def held(self) -> Mapping[str, dict[str, Any]]:
        """The answers that count, by their questions' fingerprints."""
        return self._held

    def hold(self, answers: Mapping[str, dict[str, Any]]) -> None:
        """Take the answers that a task has stored, in the form of `held`."""
        self._held.update(answers)

    def held_answer(self, question: Question) -> dict[str, Any] | None:
        """Its answer, if there is one. The question is not asked."""
        return self._held.get(fingerprint(question))

    def _default_hashes(self, payload: bytes, arguments: Mapping[str, Any]) -> dict[str, str]:
        """Each also covers the call, so that nobody can look a value up by its hash in another call."""
        filled = filled_by_name(self._spec, payload, arguments)
        return {_keyed_hash(name): _keyed_hash([self._bound, name, texts]) for name, texts in filled.items()}

    def _accepted(self, question: Question) -> Any:
        if (answer := self._find(question)) is None:
            self.check()
        elif answer["action"] == "accept":
            return answer.get("content", {})
        raise Declined(f"The question {question.key!r} was declined.")

    def _find(self, question: Question) -> dict[str, Any] | None:
        mark = fingerprint(question)
        # A form's fields may be sent ahead, as arguments are. A bare yes must show what it was for.
        if mark not in self._held and question.key in self._loose and question.schema.get("properties"):
            self._held[mark] = self._loose.pop(question.key)
        if mark not in self._held:
            self._pending.setdefault(question.key, question)
        return self._held.get(mark)

    def _signature(self, body: str) -> str:
        return _text(hmac.digest(_secret(), f"actum state 2 {self._bound} {body}".encode(), "sha256"))

    def _read(self, state: object) -> _SignedState:
        """Nothing is parsed before the signature has been checked."""
        body, _, signature = (
            state.partition(".") if isinstance(state, str) and state.isascii() else ("", "", "")
        )
        if not hmac.compare_digest(signature, self._signature(body)):
            raise _refused(
                "state",
                "The state is not one that this server gave for this caller, action and input. Call again "
                "without it. If several processes serve, give them all the same ACTUM_SECRET",
            )
        sent = _SignedState(*from_json(base64.urlsafe_b64decode(body + "==")))
        if time.time() > sent.expiry:
            raise _refused("state", f"The question is over {ANSWER_WITHIN // 60} minutes old. Call again")
        return sent


def fingerprint(question: Question) -> str:
    """One answer serves every service on the call's way that asks in the same words."""
    return _hash([question.key, question.message, question.schema])[:32]


class _Answered(Coroutine[Any, Any, Any]):
    """A coroutine that gives its answer at once.

    An `async def` would warn that it was never awaited, whenever a later question in its `gather` ends the call.
    """

    def __init__(self, answer: Any) -> None:
        self._answer = answer

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self._answer

    def send(self, value: Any) -> Any:
        raise StopIteration(self._answer)

    def throw(self, error: Any, *_: Any) -> Any:
        raise error

    def close(self) -> None:
        pass


def _not_awaited(key: str) -> RuntimeError:
    return RuntimeError(f"The question {key!r} was never awaited. Write `await current_call().ask(...)`.")


def no_fields() -> dict[str, Any]:
    return {"type": "object", "properties": {}}


def checked_answer(key: str, sent: object) -> dict[str, Any]:
    """Raises `InvalidAnswer`."""
    match sent:
        case {"action": "accept", "content": dict(content)}:
            return {"action": "accept", "content": content}
        case {"action": "accept"} if sent.get("content") is None:  # type: ignore[attr-defined]
            return {"action": "accept"}
        case {"action": "decline" | "cancel"}:
            return {"action": "decline"}
    message = 'Input should be {"action": "accept", "content": {...}} or {"action": "decline"}'
    raise InvalidAnswer([{"path": ["answers", key[:200]], "message": message}])


def _refused(place: str, message: str) -> InvalidAnswer:
    return InvalidAnswer([{"path": [place], "message": message}])


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _keyed_hash(value: Any) -> str:
    return _text(hmac.digest(_secret(), f"actum hash {_hash(value)}".encode(), "sha256")[:12])


def _is_secret_shared() -> bool:
    """A fork has the secret that its parent made, and so have the parent's other forks."""
    return _secret() is not _OWN_SECRET or os.getpid() != _FIRST_PROCESS


def _secret() -> bytes:
    given = os.environ.get("ACTUM_SECRET", "").strip()
    if 0 < len(given) < _SHORTEST_SECRET:
        raise RuntimeError(
            f"ACTUM_SECRET has under {_SHORTEST_SECRET} characters. Make one with `openssl rand -hex 32`."
        )
    return os.fsencode(given) or _OWN_SECRET
