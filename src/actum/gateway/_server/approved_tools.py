"""What holds for a server's running process once another entry has been approved.

The process goes on until its successor has started, so that no call is lost. Meanwhile a call must pass the
guards of both entries.
"""

from dataclasses import replace

from actum.gateway._config.launch import Launch
from actum.gateway._config.server import GUARDS, Command, Server, guards_of, tightened
from actum.governance import Statement
from actum.governance._gate.per_tool import Docket, entry_of

_NO_GUARDS = {key: getattr(Command("plain"), key) for key in GUARDS}


def replaced_approvals(docket: Docket, launch: Launch) -> list[Statement]:
    """The approvals under which this launch served until another entry was approved, oldest first."""
    entry = launch.digest, guards_of(launch.server)
    return [each for each in docket.replaced if entry_of(each) == entry]


def guards_in_force(docket: Docket, server: Server) -> Server:
    """The server, with the guards of the newest approved entry added to its own."""
    entry = entry_of(docket.approvals[-1]) if docket.approvals else None
    if entry is None or entry[1] == guards_of(server):
        return server
    approved = {key: entry[1].get(key, default) for key, default in _NO_GUARDS.items()}
    return tightened(server, replace(server, **approved))
