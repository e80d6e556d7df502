"""Suggestions for an argument of a prompt or a resource template."""

import asyncio
import inspect
import itertools
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

from actum import CallError, Service
from actum._core.action.outcome import Outcome, Success
from actum._core.action.spec import ActionSpec, JsonCodec
from actum._core.call.interceptors import intercepted
from actum._core.call.invocation import Invocation
from actum._core.call.uri_check import check_resource
from actum._core.declare.from_schema import schema_action
from actum._core.schema.walk import alternatives, choices_of
from actum._functions import is_async

#: The protocol's limit.
_MOST_VALUES = 100


def _text(value: object) -> str:
    """As a client must send it back."""
    plain = to_jsonable_python(value)
    return plain if isinstance(plain, str) else to_json(plain).decode()


def completion(values: Any) -> dict[str, Any]:
    if isinstance(values, str):
        raise TypeError("A complete= function returned one string. Return a list of suggestions.")
    found = [_text(each) for each in itertools.islice(values, _MOST_VALUES + 1)]
    counted = {"total": len(found)} if len(found) <= _MOST_VALUES else {}
    return {"values": found[:_MOST_VALUES], **counted, "hasMore": not counted}


def choices(action: ActionSpec, parameter: str, typed: str) -> list[str]:
    """The values of a `Literal`, an enum or a `bool` that start with what was typed."""
    schema, values = action.input.schema, list[Any]()
    for option in alternatives(schema.get("properties", {}).get(parameter, {}), schema):
        values += choices_of(option) or ([True, False] if option.get("type") == "boolean" else [])
    texts = (_text(each) for each in values if each is not None)
    return [text for text in texts if text.casefold().startswith(typed.casefold())]


class _PartialInput(JsonCodec):
    """Reads a request for suggestions as the arguments that the person has typed so far."""

    def decode(self, data: bytes) -> Any:
        asked = super().decode(data)
        return {**asked["others"], asked["name"]: asked["value"]}


class Completing:
    """Runs an action's `complete=` functions as calls of that action.

    So its scopes and its service's interceptors guard them, and they have a `current_call()`.
    """

    def __init__(
        self, owner: Service, action: ActionSpec, functions: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.functions = functions
        self._owner, self._action = owner, action
        options: dict[str, Any] = {"scopes": action.scopes, "timeout": action.timeout, "mcp": False}
        plain = schema_action(action.contract, action.name, "", {"type": "object"}, **options)
        self.spec = replace(
            plain, version=action.version, errors=action.errors, input=_PartialInput(plain.input.schema)
        )
        self.service = Service.of(self, action.contract)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        yield {self.spec.id: self.spec}

    async def run(self, call: Invocation) -> Outcome:
        # They are read for each call, since a transition may bring others.
        return await intercepted(self._owner.all_interceptors(), self._suggest)(call)

    async def _suggest(self, call: Invocation) -> Success:
        asked = from_json(call.payload)
        name = asked["name"]
        if not self._may_read(call, call.arguments):
            return Success(to_json(completion(())))
        function = self.functions[name]
        second = [*inspect.signature(function).parameters.values()][1:2]
        given = [asked["value"]]
        if any(each.default is each.empty for each in second):
            given.append(asked["others"])
        values = await (function(*given) if is_async(function) else asyncio.to_thread(function, *given))
        found = completion(await values if inspect.isawaitable(values) else values)
        found["values"] = [
            each for each in found["values"] if self._may_read(call, {**call.arguments, name: each})
        ]
        if "total" in found:
            found["total"] = len(found["values"])
        return Success(to_json(found))

    def _may_read(self, call: Invocation, arguments: Mapping[str, Any]) -> bool:
        """Whether the caller could read a resource with these arguments. A prompt's are all allowed."""
        try:
            check_resource(
                self._action, to_json(arguments), self._owner.all_actions(), self._owner.gate, call
            )
        except CallError:
            return False
        return True
