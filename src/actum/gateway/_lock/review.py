"""The part of a review that is about code: making a lock, showing it, and asking about install scripts."""

import asyncio
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import click

from actum._os.terminal import say, visible
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import Command
from actum.gateway._lock import kept_data
from actum.gateway._lock.changes import changes_between, releases_in, remembered, scripts_in
from actum.gateway._lock.code import Code
from actum.gateway._lock.launches import install, tools_of
from actum.gateway._lock.lock_file import Lock
from actum.gateway._lock.request import LockError, PackageRequest, program_name
from actum.gateway._lock.uv import NeedsBuild
from actum.gateway._server.listing import approvals_of
from actum.governance._gate.tool_gate import ToolGate

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}


@dataclass(frozen=True)
class CodeReview:
    #: Asks the person. None for --yes, which accepts no script.
    ask: Callable[[str], bool] | None
    #: Look for newer versions, also of code that has a lock.
    upgrade: bool = False
    #: The packages whose scripts were accepted on the command line.
    allowed: Collection[str] = ()
    #: List every package of a first lock too.
    full: bool = False

    def locked(self, launch: Launch, approved: Lock | None) -> Launch | None:
        """The launch with the lock to approve, or None if the person declines. Raises `LockError`.

        Nothing is installed or saved. `approved` is the lock of the server's last approval, if that is known.
        """
        if (code := launch.code) is None or not code.needs_lock:
            return launch
        is_from_file = code.lock is not None and not self.upgrade
        if is_from_file:
            code = code.with_fields(files=code.hash_files())
        elif self._may_look_up(launch):
            code = self._resolved(code, launch)
        else:
            return None
        assert code.lock is not None
        if not is_from_file:
            say(f"  found: {code.summary}")
        if approved is None and is_from_file:
            say(
                f"  This lock was in {code.lock_path.name} already. Only `upgrade` checks it against a registry."
            )
        if approved is not None or is_from_file or self.full:
            for line in changes_between(approved, code.lock):
                say(click.style(f"    {line}", fg=_COLOURS[line.split()[0]]))
        code = code.with_fields(scripts=self._accepted_scripts(code.lock, approved, is_from_file))
        if self.upgrade and code.lock == approved:
            say("  Its code is up to date.")
        return replace(launch, code=code)

    def _may_look_up(self, launch: Launch) -> bool:
        """An entry's own settings can make npm or uv run any program, or send a secret anywhere."""
        server, request = launch.server, launch.code.request if launch.code else None
        assert isinstance(server, Command)
        if self.ask is None or request is None:
            return True
        if isinstance(request, PackageRequest):
            is_plain = not request.sources and not os.path.dirname(request.python or "")
        else:
            is_plain = not request.engine_options
        is_by_name = program_name(server.command) == server.command
        has_own = server.env or server.env_vars or server.env_file or server.cwd or not is_by_name
        return (is_plain and not has_own) or self.ask("  Look up its code, with the settings above?")

    def _resolved(self, code: Code, launch: Launch) -> Code:
        builds = set(self.allowed)
        while True:
            try:
                return asyncio.run(code.resolved(tools_of(launch), newest=self.upgrade, builds=builds))
            except NeedsBuild as needed:
                question = f"  {', '.join(needed.names)} has no wheel. Build it, which runs its code now?"
                if self.ask is None or not self.ask(question):
                    raise
                builds.update(needed.names)

    def _accepted_scripts(self, lock: Lock, approved: Lock | None, is_from_file: bool) -> list[str]:
        """An answer holds until the package changes. What a lock file says was accepted counts for nothing."""
        before, now, accepted = releases_in(approved), releases_in(lock), []
        builds = {each.name for each in lock.python.packages} & {*self.allowed} if lock.python else set()
        for name in sorted({*scripts_in(lock), *builds}):
            is_same = approved is not None and before.get(name) == now.get(name)
            was_accepted = is_same and approved is not None and name in approved.scripts
            is_built = lock.python is not None and not is_from_file  # The person was asked before the build.
            if name in self.allowed or was_accepted or is_built:
                accepted.append(name)
            elif is_same and name not in lock.scripts:
                continue
            elif self.ask is not None:
                what = "is built from source" if lock.python else "has an install script"
                if self.ask(f"  {name} {what}, which may fetch code that no lock covers. Run that?"):
                    accepted.append(name)
            elif name in lock.scripts:
                raise LockError(
                    f"Its lock runs a script of {name}. To accept that, add --allow-scripts {name}."
                )
            else:
                say(f"  The install script of {name} won't run. If it is needed, add --allow-scripts {name}.")
        return accepted


def approved_lock(gate: ToolGate, launch: Launch) -> Lock | None:
    """The lock of the server's last approval, if this machine has it."""
    if launch.code is not None and approvals_of(gate, launch, any_keys=True):
        return launch.code.lock
    return remembered(gate.approvals[-1].artifact) if gate.approvals else None


def save_lock(launch: Launch, in_file: Launch, *, is_approved: bool) -> bool:
    """Whether the lock file now has the launch's lock. One that was declined never replaces another."""
    if launch.code is None or in_file.code is None or launch.code.lock is None:
        return True
    if not is_approved and in_file.code.lock not in (None, launch.code.lock):
        return False
    launch.code.save(keep_others=not is_approved)
    return True


def install_and_tell_of_data(launch: Launch) -> None:
    """Call this once the person has agreed to start the launch. Raises `LockError`."""
    installed, code = asyncio.run(install(launch)), launch.code
    if code is None:
        return
    if installed is None or installed.folder is None:
        move = kept_data.DataMove({}, kept_data.data_of_last_lock(code))
    else:
        move = asyncio.run(kept_data.planned_move(code, tools_of(launch), installed.folder))
    if move.copies:
        _warn(
            "It has kept data beside its old code. That is copied when the new code first serves, and whatever "
            "an old process writes later stays behind. To be safe, set the server to keep its data elsewhere.",
            kept_data.named([*move.copies]),
        )
    if move.left:
        _warn("The new code won't find this data, which stays where it is:", kept_data.named(move.left))


def _warn(text: str, files: list[str]) -> None:
    say(click.style("\n".join([f"  {visible(text)}", *(f"    {each}" for each in files)]), fg="yellow"))
