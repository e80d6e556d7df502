"""The work of `review` and `plan`: starting servers to read their text, and comparing it with approvals."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import click

from actum._os.terminal import say, visible
from actum.gateway._config.client_file import Config
from actum.gateway._config.description import ShownLaunch
from actum.gateway._config.edits import can_edit, set_option
from actum.gateway._config.home import has_data, home_of
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import Command, guards_of, prefix_of, sandbox_of
from actum.gateway._lock.request import LockError
from actum.gateway._lock.review import CodeReview, approved_lock, install_and_tell_of_data, save_lock
from actum.gateway._login.account import how_to_log_in
from actum.gateway._login.server_login import LoginNeeded
from actum.gateway._review.leaving_out import leave_tools_out
from actum.gateway._review.login import listing_after_login
from actum.gateway._review.sandbox import ask_for_sandbox
from actum.gateway._review.settings import changes_since, last_reviewed, settings_of
from actum.gateway._review.terminal import launch_lines, review_lines
from actum.gateway._review.verdict import verdict_lines
from actum.gateway._server.listing import TAG, Listing, approvals_of, listing_of
from actum.governance import Governor, StoreError
from actum.governance._gate.tool_gate import ToolGate
from actum.governance._locally_accepted import LocallyAcceptedGovernor
from actum.governance._model.statement import Statement, short
from actum.governance._review.diff import Review
from actum.governance._review.entries import entry_of
from actum.governance._review.hints import Hint, hints_in, other_tools
from actum.governance._review.launch_changes import with_launch
from actum.governance._store.accepted import Reviewed
from actum.governance._store.store import Store
from actum.mcp._client.inbox import UpstreamError

#: Many clients and providers take no longer tool name.
_LONGEST_NAME = 64
_STARTS_AT_ONCE = 4
_MOST_WARNINGS = 50


@dataclass
class Reviewer:
    governor: Governor
    by: str
    full: bool
    #: Asks the person. None if everything is agreed to beforehand.
    ask: Callable[[str], bool] | None
    #: Asks the person for a line of text, which may be empty.
    prompt: Callable[[str], str]
    code_review: CodeReview

    #: The gateway's file, and what this machine remembers of its servers' last reviews.
    _path: Path = field(init=False)
    _reviewed: dict[str, Reviewed] = field(default_factory=dict, init=False)

    def begin(self, config: Config) -> None:
        """Take note of the servers that are gone or turned off, so that no edit alone brings them back."""
        self._path = config.path
        if isinstance(self.governor, LocallyAcceptedGovernor):
            self._reviewed = last_reviewed(config, self.governor)
            gone = {*self._reviewed, *config.skipped} - {*config.servers, *config.refused}
            self.governor.note_gone(self._path.name, gone)
            for name in sorted(gone - {*config.skipped}):
                if has_data(home := home_of(name, config.workspace)):
                    fix = "If you renamed it, move the files to its new home."
                    say(visible(f"{name} has left the file, and its home has data: {home}. {fix}"))

    def review(self, name: str, launch: Launch) -> Listing | None:
        """The server's listing, if it ends up approved. No event loop runs while a person is asked."""
        say("\n".join(launch_lines(launch)))
        if sandbox_of(launch.server):
            say(visible(f"  home: {home_of(name, launch.server.workspace)}"))
        if self.code_review.upgrade and not (launch.code and launch.code.needs_lock):
            say("  It has no lock, so there is nothing to upgrade.")
        for change in changes_since(self._reviewed.get(name, Reviewed()), launch.server).values():
            say(f"  {change}")
            if not self._agrees("Accept that?"):
                return None
        try:
            listing = self._review_text(name, launch)
        except LockError as error:
            say(f"  {error}")
            return None
        if listing is not None and isinstance(self.governor, LocallyAcceptedGovernor):
            self.governor.note_review(self._path.name, name, settings_of(launch.server))
        return listing

    def _review_text(self, name: str, launch: Launch) -> Listing | None:
        gate = asyncio.run(loaded_gate(self.governor, name))
        if not approvals_of(gate, launch):
            for line in [*_why_no_longer_approved(gate, launch), *self._why_not_accepted(gate, launch)]:
                say(line)
        if gate.is_revoked and self.ask is None:
            say("  It was revoked, and --yes doesn't lift that. Review it without --yes.")
            return None
        # Only a server that is new is offered a sandbox, so that a no isn't asked again at each review.
        in_file = launch = launch if gate.approvals else self._with_sandbox(name, launch)
        if (locked := self.code_review.locked(launch, approved_lock(gate, launch))) is None:
            return None
        launch = locked
        if not _may_start(gate, launch):
            state = "was revoked" if gate.is_revoked else "has no approval"
            if not self._agrees(f"This launch {state}. Start it, to read its text?"):
                return None
        if not approvals_of(gate, launch):  # A new sandbox leaves data behind, as new code does.
            install_and_tell_of_data(launch)
        try:
            listing = listing_after_login(name, launch, self.ask, how_to_log_in(self._path, name))
        except UpstreamError as error:
            say(f"  {error}")
            return None
        for line in _warnings(name, launch, listing):
            say(line)
        return self._decide(gate, launch, in_file, listing)

    def _decide(self, gate: ToolGate, launch: Launch, in_file: Launch, listing: Listing) -> Listing | None:
        """Show the text, and ask. `in_file` is the launch before this review locked its code."""
        name, statement = gate.name, listing.statement(gate, launch)
        found, token = asyncio.run(gate.review(statement, full=self.full))
        if found.state != "approved" and listing.unguarded:
            return None
        if found.state != "approved" or self.full:
            hints, described = asyncio.run(_hints(gate, found)), asyncio.run(_described(gate, found, launch))
            say("\n".join(review_lines(described, hints, full=self.full)) + "\n")
        if found.state != "approved" and gate.approvals and TAG in gate.approvals[-1].facts:
            say("\n".join(verdict_lines(name, launch.server, Listing.in_(gate.approvals[-1]), listing)))
        if found.state == "approved":
            save_lock(launch, in_file, is_approved=True)
            say("  It is approved.")
            return listing
        if found.needs_override and self.ask is None:
            say("  This very text was revoked, and --yes doesn't lift that. Review it without --yes.")
            return None
        left_out: list[str] = []
        while (answer := self._answer(found, left_out)) == "leave out":
            launch, listing = leave_tools_out(launch, listing, self.prompt)
            left_out = sorted({*launch.server.disabled_tools} - {*in_file.server.disabled_tools})
            found, token = asyncio.run(gate.review(listing.statement(gate, launch)))
        if answer == "no":
            if save_lock(launch, in_file, is_approved=False):
                asyncio.run(gate.propose(statement))
            return None
        if left_out:
            set_option(self._path, name, "disabled_tools", launch.server.disabled_tools)
            say(visible(f"  Added {', '.join(left_out)} to its disabled_tools in {self._path.name}."))
        save_lock(launch, in_file, is_approved=True)
        asyncio.run(gate.approve(found.statement, by=self.by, override=found.needs_override, expected=token))
        say(f"  Approved {visible(name)} as {short(found.statement.digest)}.")
        return listing

    def _answer(self, found: Review, left_out: list[str]) -> Literal["yes", "no", "leave out"]:
        without = f" without {', '.join(left_out)}" if left_out else ""
        despite = ", in spite of its revocation" if found.needs_override else ""
        question = visible(f"Approve {found.statement.name}{without}{despite}?")
        if self.ask is None or not found.counts["tool"] or not can_edit(self._path):
            return "yes" if self._agrees(question) else "no"
        while True:
            match self.prompt(f"  {question} [y/N, or l to leave tools out]").strip().lower():
                case "y" | "yes":
                    return "yes"
                case "" | "n" | "no":
                    return "no"
                case "l":
                    return "leave out"

    def _with_sandbox(self, name: str, launch: Launch) -> Launch:
        """The launch, with the sandbox that the person accepts for it, if any."""
        if self.ask is None or not isinstance(launch.server, Command) or not can_edit(self._path):
            return launch
        if (sandbox := ask_for_sandbox(launch)) is None:
            return launch
        set_option(self._path, name, "sandbox", sandbox.to_json())
        say(visible(f"  Added that sandbox to its entry in {self._path.name}."))
        return replace(launch, server=replace(launch.server, sandbox=sandbox))

    def _why_not_accepted(self, gate: ToolGate, launch: Launch) -> list[str]:
        if not isinstance(self.governor, LocallyAcceptedGovernor):
            return []
        if not approvals_of(asyncio.run(loaded_gate(Governor(gate.store), gate.name)), launch):
            return []
        return ["  approvals.json approves this entry, but this machine hasn't accepted that approval."]

    def _agrees(self, question: str) -> bool:
        return self.ask is None or self.ask(f"  {question}")


@dataclass
class Planned:
    """What `plan` has found of one server."""

    name: str
    state: str
    reason: str = ""
    #: For a person.
    lines: list[str] = field(default_factory=list)
    #: For a program.
    details: dict[str, Any] = field(default_factory=dict)
    listing: Listing | None = None

    def to_json(self) -> dict[str, Any]:
        reason = {"reason": self.reason} if self.reason else {}
        return {"name": self.name, "state": self.state, **reason, **self.details}


async def plan_all(launches: Mapping[str, Launch], governor: Governor, path: Path) -> list[Planned]:
    """`path` is the gateway's file."""
    turns = asyncio.Semaphore(_STARTS_AT_ONCE)

    async def in_turn(name: str, launch: Launch) -> Planned:
        async with turns:
            return await _plan(name, launch, await loaded_gate(governor, name), path)

    async with governor:
        tasks = [asyncio.create_task(in_turn(*each)) for each in launches.items()]
        # All end before an error gets out. A loop that is closed while a process starts waits for ever.
        await asyncio.gather(*tasks, return_exceptions=True)
        return [each.result() for each in tasks]


async def _plan(name: str, launch: Launch, gate: ToolGate, path: Path) -> Planned:
    details: dict[str, Any] = {"launch": launch.description}
    if not _may_start(gate, launch):
        state = "revoked" if gate.is_revoked else "unapproved"
        reason = "Its launch has no approval, so it was not started."
        lines = [*launch_lines(launch), *_why_no_longer_approved(gate, launch)]
        return Planned(name, state, reason, lines, details)
    try:
        listing = await listing_of(name, launch)
    except UpstreamError as error:
        fix = f" {visible(how_to_log_in(path, name))}" if isinstance(error, LoginNeeded) else ""
        return Planned(name, "failed", f"{error}{fix}", launch_lines(launch), details)
    statement, lines = listing.statement(gate, launch), _warnings(name, launch, listing)
    if statement not in gate.approvals:
        if listing.unguarded:
            return Planned(name, "refused", " ".join(listing.unguarded), details=details)
        try:
            await gate.propose(statement)
        except StoreError as error:  # A build that may only read the store still gets its verdict.
            click.echo(visible(f"Warning: this plan is not recorded for `approve`. {error}"), err=True)
    found, token = await gate.review(statement)
    if found.state != "approved":
        hints = await _hints(gate, found)
        lines += [*review_lines(found, hints, full=False), f"\n  Its digest is {statement.digest}.\n"]
        details["hints"] = [asdict(each) for each in hints]
    details |= {**found.to_json(), "token": token, "faults": [*listing.faults, *listing.unguarded]}
    return Planned(name, found.state, "", lines, details, listing)


def _may_start(gate: ToolGate, launch: Launch) -> bool:
    """Whether an approval covers running it, to read its text.

    Its other guards may differ, since they only concern calls. A sandbox that was approved may not.
    """
    own = guards_of(launch.server).get("sandbox")
    return any(_sandbox_in(each) in (None, own) for each in approvals_of(gate, launch, any_keys=True))


def _sandbox_in(statement: Statement) -> object:
    entry = entry_of(statement)
    return entry[1].get("sandbox") if entry else None


async def loaded_gate(governor: Governor, name: str) -> ToolGate:
    """A gate that has read the server's approvals once, and follows them no further."""
    gate = ToolGate(governor, name, TAG)
    async with gate.following():
        return gate


async def _hints(gate: ToolGate, review: Review) -> list[Hint]:
    return hints_in(review, await gate.link.run_as_command(lambda store: other_tools(store, gate.name)))


async def _described(gate: ToolGate, review: Review, launch: Launch) -> Review:
    """With what differs from the last approved launch, where the store has a description of that."""

    def describe(store: Store) -> Review:
        digest = review.baseline and review.baseline.details["digest"]
        # Another review may just have replaced that approval, and a file keeps no older statements.
        if (
            not digest
            or not store.digests(digest)
            or store.reports.launch_of(store.statement(digest)) is None
        ):
            return review
        return with_launch(store, review, ShownLaunch(launch).description)

    try:
        return await gate.link.run_as_command(describe)
    except StoreError:  # The review has shown the whole launch, so it can do without.
        return review


def _why_no_longer_approved(gate: ToolGate, launch: Launch) -> list[str]:
    if not gate.approvals:
        return []
    last, lines = gate.approvals[-1], []
    if names := launch.newly_covered(last.artifact):
        lines.append(f"  Its last approval left out the value of {', '.join(names)}, which is now covered.")
    if launch.code and launch.code.needs_lock and replace(launch, code=None).digest == last.artifact:
        lines.append("  It was approved with no lock. Its code is now to be locked, which takes one review.")
    if (sandbox := _sandbox_in(last)) not in (None, guards_of(launch.server).get("sandbox")):
        written = json.dumps(sandbox, ensure_ascii=False, sort_keys=True)
        lines.append(f"  Its sandbox has changed. The approved one is {written}.")
    return [visible(each) for each in lines]


def _warnings(name: str, launch: Launch, listing: Listing) -> list[str]:
    names = [prefix_of(name, launch.server) + own for kind, own in listing.items if kind == "tools"]
    lines = listing.faults + [
        f"{each} has over {_LONGEST_NAME} characters, which some clients refuse. Set a shorter prefix."
        for each in names
        if len(each) > _LONGEST_NAME
    ]
    if len(lines) > _MOST_WARNINGS:
        lines[_MOST_WARNINGS:] = [f"There are {len(lines) - _MOST_WARNINGS} more such warnings."]
    return [click.style(f"  {each}", fg="yellow") for each in [*lines, *listing.unguarded]]


def clashes_in(launches: Mapping[str, Launch], listings: Mapping[str, Listing]) -> list[str]:
    owners = defaultdict(list)
    for name, listing in listings.items():
        for kind, own in listing.items:
            if kind in ("tools", "prompts"):  # A URI that two servers have gets an alias for each.
                owners[kind, prefix_of(name, launches[name].server) + own].append(name)
    return [
        visible(
            f"{' and '.join(names)} each have {shared}, so it is left out. Give one of them another prefix."
        )
        for (_, shared), names in owners.items()
        if len(names) > 1
    ]
