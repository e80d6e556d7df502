"""A journal in SQLite."""

import os
from collections.abc import Callable
from pathlib import Path

from actum._sql.sqlite import Sqlite
from actum.governance._store.reports.documents import DocumentFolder, ExpiringDocuments


class SqliteJournal(Sqlite):
    """Implements `JournalDatabase`."""

    poll = 0.1

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        folder = Path(f"{os.path.realpath(path)}-reports")
        self.documents: ExpiringDocuments = DocumentFolder(folder, shared_like=path)

    def tables(self) -> set[str]:
        names = "'actum_head', 'actum_journal', 'actum_checkpoint'"
        return {name for (name,) in self.run(f"SELECT name FROM sqlite_master WHERE name IN ({names})")}

    def share(self, table: str, *, like: str) -> None:
        """SQLite has no grants."""

    def check_sole(self) -> None:
        """A file holds one journal."""

    def announce(self) -> None:
        """Nobody listens."""

    def listen(self, wake: Callable[[], None]) -> None:
        """SQLite tells nobody of changes; its poll is short instead."""

    def close(self) -> None:
        self.disconnect()
