"""Telling an operator what one server is doing: in the log, and in the approval store."""

import logging

from actum._os.terminal import visible
from actum.gateway._log import log
from actum.gateway._server.approved_tools import Verdict
from actum.gateway._server.processes import ServerProcesses
from actum.governance import Statement
from actum.governance._gate.tool_gate import ToolGate
from actum.governance._model.statement import short

_MOST_NAMED = 10


class StatusReporter:
    """`fix` is what the log tells an operator to do about a missing approval."""

    def __init__(self, gate: ToolGate, processes: ServerProcesses, fix: str) -> None:
        self._gate, self._processes, self._fix = gate, processes, fix
        self._said: str | None = None

    def record(self) -> None:
        """Have the gate record what the processes list. What is not approved is put up for review."""
        self._gate.runs_on(
            self._live(), [each.statement for each in self._processes.serving() if each.statement]
        )

    def judged(self, verdict: Verdict) -> None:
        self.record()
        level, live = logging.WARNING, self._live()
        if verdict.baseline is None:
            state = "is revoked" if self._gate.is_revoked else "has no approval for its entry as that is now"
            text = f"It {state}, so it is not started. {self._fix}"
        elif live is None:
            return
        elif live == verdict.baseline:
            level, text = logging.INFO, f"It serves as approved in {short(live.digest)}."
        else:
            text = f"Its text is not as approved. Hidden: {_named(verdict.hidden)}. {self._fix}"
        if text != self._said:
            log(self._gate.name, level, text)
        self._said = text

    def _live(self) -> Statement | None:
        return self._processes.main.statement if self._processes.main else None


def _named(hidden: list[str]) -> str:
    names = visible(", ".join(each[:80] for each in hidden[:_MOST_NAMED])) or "nothing"
    return f"{names} and {len(hidden) - _MOST_NAMED} more" if len(hidden) > _MOST_NAMED else names
