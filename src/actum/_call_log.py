"""`--call-log`: a line of JSON for each call, with no arguments and no result."""

import json
import os
from collections.abc import Mapping

from actum._core.call.record import CallRecord
from actum._log import logger


class CallLog:
    """Each line is one append, so several processes can share a file. Raises `ValueError` if it can't be opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self._file = open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        except OSError as error:
            raise ValueError(
                f"The call log {path} can't be written: {error.strerror}. Check the path."
            ) from None
        self._is_failing = False

    def write(self, record: CallRecord, called: Mapping[str, str | None] | None = None) -> None:
        """An `on_call`. `called` says what was called, in place of the service, the action and the surface."""
        caller = record.caller
        line = {
            "at": record.at.isoformat(timespec="milliseconds"),
            "subject": caller and caller.subject,
            **(called or {"service": record.service, "action": record.action, "surface": record.surface}),
            "outcome": record.code,
            "ms": round(record.seconds * 1000, 1),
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
