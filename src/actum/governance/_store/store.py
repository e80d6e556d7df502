"""The one interface of the three stores, and the URLs that name them."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import unquote

from actum import _extras
from actum._sql.url import absolute, is_postgres, sqlite_path, without_password
from actum.governance._model.ledger import Ledger
from actum.governance._model.record import EVERY, Decide, Filter, Record
from actum.governance._model.statement import Statement
from actum.governance._store.reports.documents import Reports

DEFAULT_STORE = "sqlite:///actum.db"
DEFAULT_LEASE = 30


class Store(Protocol):
    """Blocking, and used from one thread. Every failure is a `StoreError`, after which it may be retried."""

    ledger: Ledger
    reports: Reports
    #: Seconds between looks for what other processes wrote.
    poll: float

    def refresh(self) -> None:
        """Connect if need be, and bring the ledger up to date."""

    def write(self, decide: Decide) -> None:
        """Durably add all of the entries or none, with no other writer between the decision and them."""

    def digests(self, prefix: str) -> Collection[str]:
        """The digests of the known statements that start with `prefix`."""

    def statement(self, digest: str) -> Statement: ...

    def records(
        self,
        before: int | None = None,
        *,
        after: int = 0,
        where: Filter = EVERY,
        oldest_first: bool = False,
        texts: bool = False,
    ) -> Iterator[Record]:
        """The records numbered between `after` and `before`, newest first, read as they are needed.

        With `texts`, the first record to mention a statement has its JSON in `details["statement"]`.
        """

    def verified(self) -> Iterator[Record]:
        """Every record, oldest first, while checking all that the store holds."""

    def check_sole(self) -> None:
        """Refuse if servers that were given the same URL might follow another journal."""

    def tidy(self, *, idle: bool) -> None:
        """Spend a moment on keeping start-up quick, if `idle` or after a write. It never fails."""

    def token(self, name: str) -> str:
        """The state of `name`, as short text that is safe in a URL, a form or a shell.

        It changes at every approval, withdrawal, dismissal, revocation and forgetting, and at no report of a
        process. Read it in the same job as what the operator is shown.
        """

    def decisions_since(self, name: str, token: str) -> list[Record]:
        """Oldest first. For a token that the store can't place, all that it knows."""

    def listen(self, wake: Callable[[], None]) -> None:
        """Call `wake`, from any thread, if the store can tell of a change sooner than a poll."""

    def close(self) -> None: ...


@dataclass(frozen=True, repr=False)
class Location:
    """Where a store is. Its `str` is fit for logs: a URL without its password."""

    kind: Literal["sqlite", "postgresql", "file"]
    address: str
    #: As it was written, less any password.
    given: str

    @classmethod
    def parse(cls, url: str) -> "Location":
        if is_postgres(url):
            return cls("postgresql", url, without_password(url))
        if (path := sqlite_path(url)) is not None:
            return cls("sqlite", path, url)
        if found := re.fullmatch(r"file:(?://)?(.+)", url):
            # Only the full form is a URL with escapes, as `Path.as_uri` gives. The others hold a plain path.
            path = unquote(found[1]) if url.startswith("file:///") else found[1]
            return cls("file", absolute(path), url)
        raise ValueError(
            f"{without_password(url)!r} names no store. Use sqlite:///relative.db, sqlite:////absolute.db, "
            "postgresql://user@host/database or file:approvals.json."
            + (" A SQLite URL takes no options." if url.startswith("sqlite:") and "?" in url else "")
        )

    @property
    def url(self) -> str:
        return {"postgresql": "", "sqlite": "sqlite:///", "file": "file:"}[self.kind] + self.address

    def __str__(self) -> str:
        return self.given if self.kind == "postgresql" else self.url

    def store(self, *, create: bool = True, command: bool = False, lease: float = DEFAULT_LEASE) -> Store:
        """A store, not yet connected. Only the `command` may write to a `file:` store."""
        if self.kind == "sqlite":
            from actum.governance._store.journal import Journal
            from actum.governance._store.sqlite import SqliteJournal

            return Journal(SqliteJournal(Path(self.address)), str(self), create=create)
        if self.kind == "postgresql":
            from actum.governance._store.journal import Journal

            with _extras.extra("postgres", "A postgresql:// store"):
                from actum.governance._store.postgres import PostgresJournal

            return Journal(PostgresJournal(self.address, lease), str(self), create=create)
        from actum.governance._store.file import FileEditor, FileStore

        return (FileEditor if command else FileStore)(Path(self.address), create=create)
