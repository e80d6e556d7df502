"""What a running process says about one of its services. No I/O.

A *report* is no journal record. Its process writes it again every few seconds, and it expires when that stops.
So the reports in a store are those of processes that are alive. Nothing here may hold a secret.

This is a stored format. A reader ignores fields that it doesn't know, and a new field needs a default.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

VERSION = 1

#: "stopped" is for a process that is alive and doesn't run the service, as for want of an approval.
RunState = Literal["serving", "starting", "failing", "waiting for login", "stopped"]
WhyHidden = Literal["unapproved", "drifted", "revoked", "disabled", "malformed", "clashing", "unguarded"]


@dataclass(frozen=True)
class HiddenTool:
    """A tool, prompt or resource that clients aren't shown."""

    #: As a model would see it.
    name: str
    why: WhyHidden
    #: A sentence for an operator.
    detail: str = ""


@dataclass(frozen=True)
class LaunchDescription:
    """How a gateway starts or reaches a server. Whatever isn't recognisably harmless is written as ***."""

    #: The launch's hash, which is the `artifact` of each of its statements.
    digest: str
    #: Such as "command: npx -y server-files /srv/docs".
    lines: list[str]
    #: One hash of all the hidden text that an approval covers. None if the lines show all that it covers.
    hidden: str | None = None


@dataclass(frozen=True)
class WaitingEdit:
    """An edited entry that has not yet taken the place of the one that runs."""

    launch: LaunchDescription
    guards: dict[str, Any]
    #: Why it waits.
    reason: str
    needs_approval: bool
    #: Its statement, if it has been started to read its text.
    digest: str | None = None


@dataclass(frozen=True)
class ProcessReport:
    """One service, in one process."""

    name: str
    #: Such as "process 4242 on web-1".
    process: str
    state: RunState
    #: Why it isn't serving, or "".
    reason: str = ""
    #: The statement that it runs on. None for a gateway's server that has not listed its tools.
    digest: str | None = None
    #: Whether its text, its entry or an edit of its entry waits for an operator's approval.
    needs_approval: bool = False
    #: The tools, prompts and resources that clients are shown, by the names that a model sees.
    offered: list[str] = field(default_factory=list)
    hidden: list[HiddenTool] = field(default_factory=list)
    #: Anything else that an operator should know, such as an entry that can't be read.
    notes: list[str] = field(default_factory=list)

    # The rest is only for a gateway's server.

    #: The gateway's file, if it has one.
    config: str | None = None
    #: What goes before the server's own name for a tool.
    prefix: str = ""
    #: The entry that runs, or that will once it is approved. Its guards include any sandbox.
    launch: LaunchDescription | None = None
    guards: dict[str, Any] = field(default_factory=dict)
    edit: WaitingEdit | None = None
