"""Deciding which of one server's tools may serve. Here "tool" stands for prompts and resources too.

Say that an operator has approved a server with ten tools, and the server then rewrites one description. Nine
tools go on serving. The tenth is *withheld*: it is in no list, and a client that still knows its name is told
that it waits for approval.

What the operator approved is a *statement*, which has two parts:

- The *entry* is how the server is started (its launch), and the rules for calling it (its guards).
- The *listing* is all the text that the server offers a model.

Whenever a listing or an approval changes, the backend asks two questions.

1. May the server run? `approvals_for` gives the approvals of its entry. A process is started only if there is one.
2. What may a model see? `judge` picks one of those approvals as the *baseline*: the one that equals what the
   server lists now, or else the newest. A tool serves only if its definition equals the baseline's. Until the
   server has started, the baseline's own tools are listed, and their calls wait for it.

Approving a new entry withdraws the approvals of the old one, so the old one is never started again. But a
process that already runs goes on until its successor has started, so that no call is lost. Meanwhile a call
must pass the guards of both entries.
A sandbox can't be put on a process that runs, so if the new entry's is narrower, the old one gets no more calls.

A call may wait a long time, for a person's yes or for its turn. So `check` looks once more, just before it is sent.

Nothing here starts a process or waits. The gate follows the store, and `backend.py` acts on the answers.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from actum import ContractError, Unapproved, Unavailable
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum.gateway._config.launch import Launch
from actum.gateway._config.reach import fits_sandbox_of
from actum.gateway._config.server import GUARDS, Command, Server, guards_of, tightened
from actum.gateway._server.listing import (
    Item,
    Listing,
    action_of,
    approvals_of,
    is_offered,
    link_action_of,
    same_but_for_resources,
)
from actum.gateway._server.process import ServerProcess
from actum.governance import Statement
from actum.governance._gate.tool_gate import ToolGate
from actum.governance._model.report import WhyHidden
from actum.governance._review.entries import entry_of
from actum.mcp._client.session.lists import LISTS, Key
from actum.mcp._relayed_server import ServerSpec

#: How many tools that were never approved are withheld by name. A server could list new ones without end, and
#: no client has been shown them, so a call to any further one is told that there is no such tool.
_MOST_NEW = 200
_NO_GUARDS = {key: getattr(Command("plain"), key) for key in GUARDS}


@dataclass(frozen=True)
class Verdict:
    """What a server offers, until something changes."""

    #: By id, the withheld ones included.
    actions: dict[str, ActionSpec]
    #: The ids of those that don't serve.
    withheld: set[str]
    instructions: str | None
    #: The approval that the offered text comes from. None if the server may not run.
    baseline: Statement | None
    #: The names of what is hidden for want of approval.
    hidden: list[str]
    #: Why each item of the listing doesn't serve.
    why_hidden: dict[Key, WhyHidden] = field(default_factory=dict)
    hides_instructions: bool = False


class _Offer(NamedTuple):
    """An item, and its action under one server's settings."""

    item: Item
    server: Server
    action: ActionSpec


class ApprovedTools:
    """The judge of one server. It remembers its last verdict, and the actions that it has built."""

    def __init__(self, gate: ToolGate, server: Server) -> None:
        #: What calls must pass: the guards of the entry that serves, and those of the newest approved entry.
        self.guards = server
        #: Whether the entry that serves reaches more than the sandbox of the newest approved entry allows.
        self.reaches_too_far = False
        self.verdict = Verdict({}, set(), None, None, [])
        self._gate, self._name = gate, gate.name
        self._offers: dict[Key, _Offer] = {}
        self._keys: dict[str, Key] = {}

    def approvals_for(self, launch: Launch, *, is_running: bool) -> list[Statement]:
        """Oldest first. A launch that is running keeps those that it had when another entry was approved."""
        approvals = approvals_of(self._gate, launch)
        if approvals or not is_running:
            return approvals
        entry = launch.digest, guards_of(launch.server)
        return [each for each in self._gate.replaced if entry_of(each) == entry]

    def judge(self, launch: Launch, main: ServerProcess | None, edit: Launch | None) -> Verdict:
        """Decide what is offered from now on.

        Args:
            launch: The entry that serves, or that will once it is approved.
            main: Its process. None if it may not run.
            edit: An entry that waits to take its place. The tools that this leaves out go at once.
        """
        newest = entry_of(self._gate.approvals[-1]) if self._gate.approvals else None
        # Equal guards stay the same object, so that their actions need not be built again.
        if (guards := _guards_in_force(launch.server, newest and newest[1])) != self.guards:
            self.guards = guards
        self.reaches_too_far = newest is not None and not fits_sandbox_of(launch.server, newest[1])
        baseline = self._baseline(launch, main)
        approved = Listing.in_(baseline) if baseline else Listing(None, {})
        if main is None:  # What clients were shown still answers, and says why it doesn't serve.
            listing = Listing(None, {key: each.item for key, each in self._offers.items()})
        else:
            listing = main.listing or approved
        actions, withheld, why_hidden = self._compare(listing, approved, edit)
        link = self._link_action(launch, listing, approved, edit)
        actions[link.id] = link
        if baseline is None:
            withheld.add(link.id)
        hidden = [key[1] for key, why in why_hidden.items() if why not in ("disabled", "malformed")]
        hides_instructions = listing.instructions not in (None, approved.instructions)
        instructions = None
        if hides_instructions:
            hidden.append("its instructions")
        elif listing.instructions:
            instructions = f"# {self._name}\n\n{approved.instructions}"
        self.verdict = Verdict(
            actions, withheld, instructions, baseline, hidden, why_hidden, hides_instructions
        )
        return self.verdict

    def check(self, call: Invocation, process: ServerProcess) -> str:
        """Raises unless a call may go to this process now. Returns the server's own name for what is called."""
        if refusal := self._gate.refusal(call.via, call.spec.id):
            raise Unapproved(refusal)
        asked, now = call.spec, self.verdict.actions.get(call.spec.id)
        if now is None or (now is not asked and (now.scopes, now.confirm) != (asked.scopes, asked.confirm)):
            raise Unavailable(f"{self._name} has changed since this call began. List its tools again.")
        if isinstance(now.mcp, ServerSpec):  # A link or a page, which has no text to approve.
            if not now.mcp.has_resources:
                raise Unavailable(f"The resources of {self._name} are not relayed.")
            return ""
        key = self._keys[now.id]
        own = process.listing.items.get(key) if process.listing else None
        if own is None or own.text != self._offers[key].item.text:
            raise Unapproved(
                f"This caller's process of {self._name} describes it otherwise than was approved."
            )
        return key[1]

    def _baseline(self, launch: Launch, main: ServerProcess | None) -> Statement | None:
        approvals = self.approvals_for(launch, is_running=main is not None)
        if main is not None and main.statement in approvals:
            return main.statement
        if main is not None and (live := main.statement) is not None:
            # Resources come and go, and that alone mustn't change which text of the tools is in force.
            approvals = [each for each in approvals if same_but_for_resources(each, live)] or approvals
        return approvals[-1] if approvals else None

    def _link_action(
        self, launch: Launch, listing: Listing, approved: Listing, edit: Launch | None
    ) -> ActionSpec:
        names = {
            name for kind, name in (*approved.items, *listing.items, *listing.left_out) if kind == "tools"
        }
        is_off = self.guards.resources is False or (edit is not None and edit.server.resources is False)
        return link_action_of(
            self._name, self.guards, listing.capabilities, names, resources=not is_off, launch=launch
        )

    def _compare(
        self, listing: Listing, approved: Listing, edit: Launch | None
    ) -> tuple[dict[str, ActionSpec], set[str], dict[Key, WhyHidden]]:
        """The action of each tool, the ids of those that differ from the approved ones, and why each is hidden."""
        actions, withheld, hidden = {}, set(), dict[Key, WhyHidden]()
        before = self._offers
        self._offers, self._keys = {}, {}
        for key, item in listing.items.items():
            if not is_offered(self.guards, key) or (edit and not is_offered(edit.server, key)):
                hidden[key] = "disabled"
                continue
            pinned = approved.items.get(key)
            is_approved = pinned is not None and pinned.text == item.text
            if not is_approved:
                hidden[key] = "revoked" if self._gate.is_revoked else "drifted" if pinned else "unapproved"
                # A hidden resource still claims its URIs, so a new one could make others' ambiguous.
                is_new = pinned is None and key not in before
                if is_new and (LISTS[key[0]][1] == "resource" or len(hidden) > _MOST_NEW):
                    continue
            if (offer := self._offer_of(key, item, before.get(key))) is not None:
                action = offer.action
                actions[action.id] = action
                if not is_approved:
                    withheld.add(action.id)
                self._offers[key], self._keys[action.id] = offer, key
            else:
                hidden.setdefault(key, "malformed")
        return actions, withheld, hidden

    def _offer_of(self, key: Key, item: Item, known: _Offer | None) -> _Offer | None:
        if known is not None and known.item is item and known.server is self.guards:
            return known
        with suppress(ContractError):  # An edited prefix, not yet approved, may make a name too long.
            return _Offer(item, self.guards, action_of(self._name, self.guards, key, item.definition))
        return None


def _guards_in_force(server: Server, approved: Mapping[str, Any] | None) -> Server:
    """The server, with the guards of the newest approved entry added to its own."""
    if approved is None or approved == guards_of(server):
        return server
    guards = {key: approved.get(key, default) for key, default in _NO_GUARDS.items()}
    return tightened(server, replace(server, **guards))
