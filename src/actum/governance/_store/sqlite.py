"""A journal in SQLite."""

from collections.abc import Callable

from actum._sql.sqlite import Sqlite


class SqliteJournal(Sqlite):
    """Implements `JournalDatabase`."""

    poll = 0.1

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
