"""What another server has besides the items of its lists: unlisted resources, suggestions and subscriptions."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.questions.state import Answers
from actum.mcp._protocol.messages import TASKS
from actum.mcp._relayed import RelayedSpec, relayed_action

NO_SUGGESTIONS = b'{"completion":{"values":[],"total":0,"hasMore":false}}'


class ServerSpec(RelayedSpec, frozen=True, eq=False, kw_only=True):
    """Marks the action that reads what a server has handed out. It is in no list, and says what the server can do."""

    has_resources: bool
    subscribes: bool
    completes: bool
    has_tasks: bool
    #: The server's own names for all of its tools, those that aren't offered included.
    tool_names: frozenset[str]

    def makes_tasks(self) -> bool:
        return self.has_tasks


@runtime_checkable
class KeepsSessions(Protocol):
    """A backend that keeps something for each session of a 2025 client over HTTP."""

    def client_left(self, identity: object, session_id: bytes) -> None:
        """The client has said that it needs the session no longer."""


def offers_tasks(capabilities: Mapping[str, Any]) -> bool:
    return isinstance(extensions := capabilities.get("extensions"), dict) and TASKS in extensions


def server_action(
    contract: str,
    capabilities: Mapping[str, Any] | None,
    tool_names: Collection[str],
    *,
    resources: bool = True,
    had_tasks: bool = False,
    **options: Any,
) -> ActionSpec:
    """The action that a backend offers beside its `relayed_action`s. It takes the same guards.

    Args:
        capabilities: The server's. Until it has started they are None, and it is taken to have them all:
            a client that connects meanwhile is told only once what it may ask for.
        resources: Whether its resources are relayed.
        had_tasks: Whether it had tasks when it last ran. Those aren't assumed, since they add tools to the list.
    """
    if capabilities is None:
        extensions: dict[str, Any] = {TASKS: {}} if had_tasks else {}
        capabilities = {"resources": {"subscribe": True}, "completions": {}, "extensions": extensions}
    action = relayed_action(contract, "resource", {"name": "link", "uri": "link:"}, **options)
    has_resources = resources and isinstance(capabilities.get("resources"), dict)
    mcp = ServerSpec(
        tool=None,
        kind="resource",
        definition={},
        has_resources=has_resources,
        subscribes=has_resources and capabilities["resources"].get("subscribe") is True,
        completes="completions" in capabilities,
        has_tasks=offers_tasks(capabilities),
        tool_names=frozenset(tool_names),
    )
    return replace(action, name="resource:link", method="resource:link", mcp=mcp)


class SuggestionCall(Invocation):
    """A call of a prompt or a template that asks for suggestions. So it passes that action's guards."""

    #: The `argument` and any `context` of the request.
    asked: dict[str, Any]

    def again(self, answers: Answers) -> Invocation:
        """A client is asked for its roots first, if they narrow what the server reaches."""
        call = super().again(answers)
        assert isinstance(call, SuggestionCall)
        call.asked = self.asked
        return call


class SubscriptionCall(Invocation):
    """A call of a resource that subscribes to it. So it passes that action's guards."""

    #: The backend calls these: when the resource has changed, and when it can't watch it any longer.
    changed: Callable[[], None]
    lost: Callable[[], None]
    #: Set by the backend. It ends the subscription.
    stop: Callable[[], None] | None = None
