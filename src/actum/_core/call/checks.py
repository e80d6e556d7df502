"""The checks that a call must pass: scopes and approval before it is admitted, and then its input."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actum._core.action.spec import ActionSpec
from actum._core.call.gate import Gate
from actum._core.call.interceptors import Crashed
from actum._core.call.invocation import Invocation
from actum._core.call.uri_check import check_resource
from actum._core.caller.identity import check_scopes
from actum._core.codec.mend import mended, remade
from actum._core.declare.abilities import key_of
from actum._core.errors import InvalidInput, Unapproved
from actum._core.files.file import beside
from actum._core.files.references import gathered
from actum._core.questions.state import Dialogue


def check_approval(gate: Gate, call: Invocation) -> None:
    if (refusal := gate.refusal(call.via, call.spec.id)) is not None:
        raise Unapproved(refusal)


class Checks:
    """The checks of one action.

    Args:
        others: Gives all of the service's actions, whose scopes protect their own resources.
        new_dialogue: Reads a call's answers.
    """

    _keeps_keys = True

    def __init__(
        self,
        spec: ActionSpec,
        others: Callable[[], Iterable[ActionSpec]],
        new_dialogue: Callable[[Invocation], Dialogue],
    ) -> None:
        self._spec, self._others, self._new_dialogue = spec, others, new_dialogue
        #: What the action's own abilities need checked once the input is decoded. Most actions need nothing.
        self._after_decoding: list[Callable[[Invocation, Gate | None], None]] = []
        if spec.mcp.uri is not None:
            self._after_decoding.append(self._check_uri)
        if spec.confirm or spec.asks or spec.idempotency_key:
            self._after_decoding.append(self._check_answers_and_key)

    def check_caller(self, call: Invocation, gate: Gate | None) -> None:
        """Raises the refusal. It comes first, since an issue with the input quotes the action's own text."""
        if self._spec.scopes:
            self._check_scopes(call)
        if gate is not None:
            check_approval(gate, call)

    def check_input(self, call: Invocation, gate: Gate | None) -> None:
        """Give the call its arguments, its answers and its key, or raise the refusal."""
        spec = self._spec
        payload, arguments = self._decode_with_files(call) if spec.files else self._decode(call)
        call.set_input(spec, payload, arguments, self._new_dialogue)
        for check in self._after_decoding:
            check(call, gate)
        # A caller may send these to any action.
        if call.answers is not None or (call.idempotency_key is not None and not spec.idempotency_key):
            self._check_answers_and_key(call, gate)

    def _check_scopes(self, call: Invocation) -> None:
        check_scopes(self._spec, call.identity)

    def _decode_with_files(self, call: Invocation) -> tuple[bytes, Mapping[str, Any]]:
        spec, payload = self._spec, call.payload
        if call.via.from_model:
            payload = mended(payload, spec.input.schema, from_model=True) or payload
        payload, files = gathered(spec, payload, call.files)
        call.set_files(payload, tuple(each.share() for each in files))

        def close_if_ended(_: object) -> None:  # A refused call never reaches the step that closes them.
            if call.phase == "ended":
                for each in call.files:
                    each.close()

        call.add_listener(close_if_ended)
        token = beside.set(call.files)
        try:
            return self._decode(call)
        finally:
            beside.reset(token)

    def _decode(self, call: Invocation) -> tuple[bytes, Mapping[str, Any]]:
        """The payload, mended if need be, and its arguments."""
        spec, payload = self._spec, call.payload
        codec = spec.input
        if spec.native is not None and call.via.protocol == spec.native.protocol:
            codec = spec.native.input
        if call.via.from_model and getattr(codec, "mend_first", False):
            payload = mended(payload, codec.schema, from_model=True) or payload
        try:
            return payload, codec.decode(payload)
        except (asyncio.CancelledError, GeneratorExit) as error:  # Nothing waited, so a validator raised it.
            raise Crashed("The input could not be decoded.") from error
        except InvalidInput:
            if (meant := remade(payload, codec.schema, from_model=call.via.from_model)) is None:
                raise
            return meant, codec.decode(meant)

    def _check_uri(self, call: Invocation, gate: Gate | None) -> None:
        check_resource(self._spec, call.payload, self._others(), gate, call)

    def _check_answers_and_key(self, call: Invocation, gate: Gate | None) -> None:
        spec = self._spec
        if spec.confirm or spec.asks:
            # Answers are bound to the files' hashes, which a later step waits for.
            if not call.files:
                call.open_dialogue()
        elif call.answers is not None:
            call.open_dialogue()
        if not call.is_passed_on:
            key = key_of(spec, call.idempotency_key, call.arguments, call.identity)
            call.set_key(key, is_kept=self._keeps_keys and bool(spec.idempotency_key))


class RemoteChecks(Checks):
    """For an action on another server, which judges the calls that this program makes with its own credentials."""

    _keeps_keys = False

    def _check_scopes(self, call: Invocation) -> None:
        if not _is_the_programs_own(call):
            super()._check_scopes(call)

    def _check_uri(self, call: Invocation, gate: Gate | None) -> None:
        if not _is_the_programs_own(call):
            super()._check_uri(call, gate)


class UndecodedChecks(RemoteChecks):
    """For such an action that has no steps. Nothing here reads its arguments, so the server alone decodes them."""

    def _decode(self, call: Invocation) -> tuple[bytes, Mapping[str, Any]]:
        return (call.payload, {}) if call.via.is_direct else super()._decode(call)


def _is_the_programs_own(call: Invocation) -> bool:
    return call.via.is_direct and call.identity is None
