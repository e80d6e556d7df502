"""`Releases`: planning, applying and remembering which code each managed name runs."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from actum import Forbidden, Service, current_call
from actum._core.call.gate import Update, current_update
from actum._core.caller.identity import caller_of
from actum._os.terminal import visible
from actum.deploy._managed.managed import Managed, check_by, reserving
from actum.deploy._managed.outcomes import Aborted, Outcome, Stuck, as_json, took_effect
from actum.deploy._managed.switch import Switch
from actum.deploy._managed.transition import Probe, Timing
from actum.deploy._releases import state as stored
from actum.deploy._releases.actions import (
    Change,
    Plan,
    ProcessStatus,
    ReleaseActions,
    Report,
    Standing,
    Status,
    Summary,
)
from actum.deploy._releases.file import (
    Release,
    ReleaseEntry,
    ReleaseError,
    StaleRelease,
    check_names,
    located,
    pinned,
    refusal,
    release_id,
)
from actum.deploy._releases.follower import NotNow, ReleaseFollower, followed
from actum.deploy._releases.peers import process_name
from actum.deploy._releases.rollout import Move, Rollout
from actum.deploy._releases.state import AcceptedRelease, State
from actum.deploy._worker.worker import Worker, keep_sandbox

Source = Release | str | os.PathLike[str]


class Releases:
    """The releases of some managed services. Make it before they open: they then start on the accepted release.

    While one of them is open, this process follows what other processes with the same `state` accept.

    ```python
    import shutil
    from pathlib import Path
    from quickstart import greeter

    Path("releases/v2").mkdir(parents=True)
    shutil.copy("quickstart.py", "releases/v2")
    release = Release.parse('''
    version = 1
    [services.greeter]
    target = "quickstart:greeter"
    root = "v2"
    ''')

    managed = Managed(greeter)
    releases = Releases(managed, root="releases")
    async with managed:
        plan = await releases.plan(release)
        assert await releases.apply(release, expected=plan.current) == Accepted()
    ```

    Args:
        managed: The services that each release gives a worker.
        root: The directory that holds all code that a release may name.
        state: The file that remembers the accepted release; `.actum-releases.json` in `root` by default.
        probes: By managed name, the `probe` of its transitions.
    """

    def __init__(
        self,
        *managed: Managed[Any],
        root: str | os.PathLike[str],
        state: str | os.PathLike[str] | None = None,
        probes: Mapping[str, Probe] | None = None,
    ) -> None:
        if not managed or not all(isinstance(each, Managed) for each in managed):
            raise TypeError("Releases takes one or more managed services. Give Managed(Contract, service).")
        self._switches = {each.name: each._switch for each in managed}
        if len(self._switches) < len(managed):
            raise ValueError("Two of these managed services have one name. Give each its own name=.")
        self._probes = dict(probes or {})
        if unknown := self._probes.keys() - self._switches.keys():
            raise ValueError(f"probes has {min(unknown)!r}. The names are: {', '.join(self._switches)}.")
        self._root = Path(os.path.realpath(root))
        if not self._root.is_dir():
            raise ValueError(
                f"There is no directory {self._root}. Give the one that holds the code as root=."
            )
        self._path = Path(os.path.realpath(state or self._root / ".actum-releases.json"))
        self._run, self._applying = 0, False
        self._steps: list[str] = []
        self._follower = ReleaseFollower(self._path, self._take_up, self._process)
        self._restore()
        for switch in self._switches.values():
            switch.surroundings.append(partial(followed, self._follower, partial(self._catch_up, switch)))

    @property
    def current(self) -> str | None:
        """The id of the accepted release, or None before the first."""
        return _id(stored.load(self._path))

    @cached_property
    def service(self) -> Service[ReleaseActions]:
        """Plan, apply, rollback and status as actions, which need the scope `actum:release`."""
        return Service(ReleaseActions, _ReleaseHandlers(self))

    async def plan(self, release: Source) -> Plan:
        """Check a release, or the file at a path, and say what it would change. Raises `ReleaseError`."""
        current = await asyncio.to_thread(stored.load, self._path)
        entries = (await asyncio.to_thread(self._checked, release))._entries
        changes = [
            Change(
                name=name,
                target=entry.target,
                root=entry.root,
                before=self._switches[name].front.artifact,
                after=str(entry.artifact),
                changed=self._must_move(name, entry),
            )
            for name, entry in entries.items()
        ]
        return Plan(release=release_id(entries), current=_id(current), services=changes)

    async def apply(self, release: Source, *, expected: str | None, by: str | None = None) -> Outcome:
        """Move every changed name to its new worker, or none. Cancelling the caller ends only the wait.

        It then waits for the other processes that share the state. If one of them can't follow, the outcome
        is `Stuck`, with `accepted`. Raises `ReleaseError` for what is refused before anything starts.

        Args:
            release: A `Release`, or the path of a release file.
            expected: The id of the current release, or None if none has been accepted.
            by: Who asked, for the stored state and a governor's journal.
        """
        return await self._begin(lambda state: release, expected, by, [])

    async def rollback(self, *, expected: str | None, by: str | None = None) -> Outcome:
        """Apply the previous release, whose files must be as they were. A second rollback undoes the first.

        It takes `expected` and `by` as `apply` does.
        """
        return await self._begin(_previous, expected, by, [])

    async def status(self) -> Status:
        """The accepted release, and what each managed name is doing in each process that shares the state."""
        others = await asyncio.to_thread(self._follower.peers.others)
        state = await asyncio.to_thread(stored.load, self._path)
        own = self._process(state.current)
        for note in others:
            if state.current is None or note.release != state.current.id:  # It judged by an earlier one.
                for standing in note.process.services:
                    standing.released = False
        return Status(
            current=_summary(state.current),
            previous=_summary(state.previous),
            services=own.services,
            applying=own.applying,
            run=own.run,
            steps=own.steps,
            processes=[own, *(note.process for note in others)],
        )

    def _process(self, record: AcceptedRelease | None) -> ProcessStatus:
        entries = record.services if record else {}
        return ProcessStatus(
            name=process_name(),
            services=[
                Standing(
                    name=name,
                    state=switch.state,
                    artifact=switch.front.artifact,
                    released=name in entries and self._has(switch, entries[name]),
                )
                for name, switch in self._switches.items()
            ],
            problem=self._follower.problem,
            applying=self._applying,
            run=self._run,
            steps=self._steps,
        )

    def _restore(self) -> None:
        if (record := stored.load(self._path).current) is None:
            return
        self._follower.took_up(record)
        for name, entry in self._own_entries(record).items():
            if self._has(switch := self._switches[name], entry):
                continue
            if switch.front.lifetime.task is not None:
                raise ValueError(
                    f"{name} is already open, on other code than its release. Make Releases(...) before it opens."
                )
            switch.adopt(self._worker(name, entry))

    def _own_entries(self, record: AcceptedRelease) -> dict[str, ReleaseEntry]:
        return {name: entry for name, entry in record.services.items() if name in self._switches}

    async def _catch_up(self, switch: Switch) -> None:
        """A service that opens starts on a release that was accepted while nothing here was looking."""
        record = (await asyncio.to_thread(stored.load, self._path)).current
        if record is None or record.stamp == self._follower.answered or switch.reserved:
            return
        entry = record.services.get(switch.front.name)
        if entry is not None and not self._has(switch, entry):
            switch.adopt(self._worker(switch.front.name, entry))

    async def _take_up(self, record: AcceptedRelease) -> str | None:
        """Move to a release that another process accepted."""
        switches = list(self._switches.values())

        def is_between_states() -> bool:
            return any(each.front.lifetime.task and not each.front.lifetime.is_open for each in switches)

        def check() -> dict[str, ReleaseEntry]:
            entries = self._own_entries(record)
            return {name: pinned(name, each, self._root, self._path) for name, each in entries.items()}

        async def work() -> Outcome:
            try:
                moves = self._moves(await asyncio.to_thread(check))
            except ReleaseError as error:
                return Aborted("failed", error.reason)
            closed = [move for move in moves if move.switch.front.lifetime.task is None]
            for move in closed:
                move.switch.adopt(move.service)
            moves = [move for move in moves if move not in closed]
            return await Rollout(moves, None, None, record.by, lambda step: None).run()

        if is_between_states() or any(each.reserved for each in switches):
            raise NotNow
        if stuck := next(filter(None, (each.why_busy() for each in switches)), None):
            return stuck
        outcome = await reserving(switches, None, work())
        if took_effect(outcome):
            return None
        if is_between_states():
            raise NotNow
        return outcome.details or type(outcome).__name__

    def _moves(self, entries: Mapping[str, ReleaseEntry]) -> list[Move]:
        return [
            Move(
                self._switches[name],
                self._worker(name, entry),
                Timing(entry.trial, entry.drain, entry.timeout),
                self._probes.get(name),
            )
            for name, entry in entries.items()
            if self._must_move(name, entry)
        ]

    def _checked(self, source: Source) -> Release:
        release = source if isinstance(source, Release) else Release.read(source)
        check_names(release._entries, self._switches)
        entries = {
            name: pinned(name, each, self._root, self._path) for name, each in release._entries.items()
        }
        return Release(entries, release._note)

    def _worker(self, name: str, entry: ReleaseEntry) -> Worker[Any]:
        folder, python = located(name, entry, self._root)
        switch = self._switches[name]
        contract: Any = switch.front.contract
        # A release changes only the code. Its interceptors, its limit and its sandbox are guards, so they stay.
        kept, most = switch.accepted.all_interceptors(), switch.accepted.limited_by.max_in_flight
        worker: Worker[Any] = Worker(
            contract,
            entry.target,
            root=folder,
            python=python,
            artifact=entry.artifact,
            interceptors=kept,
            max_in_flight=most,
            on_call=switch.accepted.on_call,
        )
        keep_sandbox(worker, switch.accepted)
        return worker

    def _has(self, switch: Switch, entry: ReleaseEntry) -> bool:
        running = switch.accepted
        return isinstance(running, Worker) and running._code == self._worker(switch.front.name, entry)._code

    def _must_move(self, name: str, entry: ReleaseEntry) -> bool:
        switch = self._switches[name]
        return switch.state == "unavailable" or not self._has(switch, entry)

    async def _begin(
        self, choose: Callable[[State], Source], expected: str | None, by: str | None, steps: list[str]
    ) -> Outcome:
        check_by(by)
        switches = list(self._switches.values())
        for switch in switches:
            if (busy := switch.why_busy()) is not None:
                return Aborted("busy", busy)

        async def work() -> Outcome:
            try:
                return await self._apply(choose, expected, by, update)
            finally:
                self._applying = False

        update = current_update()
        self._run, self._applying, self._steps = self._run + 1, True, steps
        return await reserving(switches, update, work())

    async def _apply(
        self, choose: Callable[[State], Source], expected: str | None, by: str | None, update: Update | None
    ) -> Outcome:
        def check() -> Release:
            state = self._state_at(expected)
            stored.check_writable(self._path)
            return self._checked(choose(state))

        def commit() -> AcceptedRelease:
            with self._follower.peers.committing():
                state = self._state_at(expected)
                now = datetime.now(UTC).isoformat(timespec="seconds")
                record = AcceptedRelease(
                    id=new, note=release._note, accepted_at=now, by=by, services=dict(entries)
                )
                previous = state.previous if new == expected else state.current
                stored.save(self._path, State(current=record, previous=previous))
            return record

        async def accept() -> None:
            accepted.append(await asyncio.to_thread(commit))
            self._follower.took_up(accepted[0])

        self._steps.append("checking the release")
        release = await asyncio.to_thread(check)
        entries, new = release._entries, release_id(release._entries)
        accepted: list[AcceptedRelease] = []
        outcome = await Rollout(self._moves(entries), accept, update, by, self._steps.append).run()
        for switch in self._switches.values():
            await switch.record("release", by, {"release": new, "replaces": expected, **as_json(outcome)})
        if accepted and (problems := await self._follower.wait_for_others(accepted[0], self._steps.append)):
            return Stuck(" ".join([outcome.details, *problems]).lstrip(), accepted=True)
        return outcome

    def _state_at(self, expected: str | None) -> State:
        state = stored.load(self._path)
        if (current := _id(state)) != expected:
            reason = (
                f"The current release is {current or 'none'}, and {expected or 'none'} was expected. "
                "Plan again, and expect the release that the plan calls current."
            )
            raise StaleRelease(reason=visible(reason), current=current)
        return state


class _ReleaseHandlers(ReleaseActions):
    def __init__(self, releases: Releases) -> None:
        self._releases = releases

    async def plan(self, release: str) -> Plan:
        return await self._releases.plan(await asyncio.to_thread(Release.parse, release))

    async def apply(self, release: str, expected: str | None) -> Report:
        return await self._reported(lambda state: Release.parse(release), expected)

    async def rollback(self, expected: str | None) -> Report:
        return await self._reported(_previous, expected)

    async def status(self) -> Status:
        return await self._releases.status()

    async def _reported(self, choose: Callable[[State], Source], expected: str | None) -> Report:
        by = None
        with suppress(Forbidden):  # An identity with no subject has the scope all the same.
            by = caller.label if (caller := caller_of(current_call().identity)) else None
        steps: list[str] = []
        outcome = await self._releases._begin(choose, expected, by, steps)
        return Report.model_validate({**as_json(outcome), "current": self._releases.current, "steps": steps})


def _id(state: State) -> str | None:
    return state.current.id if state.current else None


def _previous(state: State) -> Release:
    if state.previous is None:
        raise refusal(
            "There is no previous release to roll back to. Apply a release that names the old code."
        )
    return Release(state.previous.services, state.previous.note)


def _summary(record: AcceptedRelease | None) -> Summary | None:
    return None if record is None else Summary.model_validate(record, from_attributes=True)
