"""The rules for approving a gateway's server, which differ from those for a service's own code.

A server's *entry* is its launch and its guards. Several statements may share one entry, and differ only in
their text. Only the entry that was approved last is in force. Otherwise anyone who can edit the gateway's
file could go back to looser guards that were approved once.

So approving a statement withdraws the approvals of its name's other entries. A store that Actum 0.2 wrote,
or that git merged, may still hold several entries, and readers must pick the newest too.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from actum._os.terminal import visible
from actum.governance._model.statement import Statement, short

#: The tag under which a gateway's statements hold their facts.
TAG = "mcp/upstream"


def entry_of(statement: Statement) -> tuple[str | None, dict[str, Any]] | None:
    """Its launch's hash and its guards, or None if it is not the statement of a gateway's server."""
    facts = statement.facts.get(TAG)
    return None if facts is None else (statement.artifact, facts.get("keys", {}))


def in_force(digests: Iterable[str], statement: Callable[[str], Statement]) -> list[str]:
    """Those of one name's approvals, given oldest first, that no newer entry has replaced."""
    digests = list(digests)
    if len(digests) < 2:
        return digests
    outdated = replaced_by(statement(digests[-1]), digests, statement)
    return [each for each in digests if each not in outdated]


def replaced_by(
    newest: Statement, digests: Sequence[str], statement: Callable[[str], Statement]
) -> list[str]:
    """Those of the approvals that are of another entry than `newest`."""
    entry = entry_of(newest)
    if entry is None:
        return []
    return [each for each in digests if entry_of(statement(each)) not in (entry, None)]


def fault_of(statement: Statement) -> str | None:
    """Why nobody may approve the statement, if there is a reason. Safe to print."""
    missed = statement.facts.get(TAG, {}).get("guards_that_match_no_tool")
    if not missed:
        return None
    named = " and ".join(f"{guard} names {', '.join(map(repr, tools))}" for guard, tools in missed.items())
    return visible(
        f"{short(statement.digest)} can't be approved: {named}, which {statement.name} doesn't list. "
        "The tool that was meant would go unguarded. Correct the guard, and run `actum gateway review`."
    )
