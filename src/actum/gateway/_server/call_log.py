"""A line of JSON for each call, with no arguments and no result."""

import json
import os
from datetime import UTC, datetime

from actum import CallError, Forbidden
from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.caller.identity import caller_of
from actum.gateway._config.server import ConfigError
from actum.gateway._log import logger
from actum.gateway._server.backend import ServerBackend


class CallLog:
    """Each line is one append, so several gateways can share a file. Raises `ConfigError` if it can't be opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self._file = open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        except OSError as error:
            raise ConfigError(
                f"The call log {path} can't be written: {error.strerror}. Check the path."
            ) from None
        self._is_failing = False

    def write(
        self, member: ServerBackend, call: Invocation, outcome: Success | Failure | None, seconds: float
    ) -> None:
        try:
            caller = caller_of(call.identity)
        except Forbidden:
            caller = None
        line = {
            "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "subject": caller and caller.subject,
            "server": member.name,
            "tool": call.spec.mcp.uri.text if call.spec.mcp.uri else call.spec.name,
            "digest": member.tools.verdict.baseline and member.tools.verdict.baseline.digest,
            "outcome": _code(outcome),
            "ms": round(seconds * 1000, 1),
        }
        if caller is not None and caller.issuer is not None:
            line["issuer"] = caller.issuer
        if caller is not None and caller.tenant is not None:
            line["tenant"] = caller.tenant
        try:
            self._file.write(json.dumps(line).encode() + b"\n")
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                logger.error("Calls go unlogged, as the call log can't be written: %s.", error.strerror)
            self._is_failing = True

    def close(self) -> None:
        self._file.close()


def _code(outcome: Success | Failure | None) -> str:
    if outcome is None:
        return "Cancelled"
    if isinstance(outcome, Failure):
        return outcome.error.code if isinstance(outcome.error, CallError) else type(outcome.error).__name__
    return "ToolError" if isinstance(outcome.value, dict) and outcome.value.get("isError") else "OK"
