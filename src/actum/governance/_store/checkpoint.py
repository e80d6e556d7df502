"""What spares a reader the whole chain: `actum_checkpoint` and `actum_index`.

Both follow from the chain, and lag behind it. The checkpoint is the ledger as it was after some record, so a
process starts there. The index says which records have a name, an event or an author.

A record is indexed in the same transaction as its inline text is copied to `actum_texts`, and the checkpoint
never passes the index. So whoever starts at the checkpoint finds every earlier statement in `actum_texts`.
"""

import hashlib
from collections.abc import Iterator, Sequence

from actum.governance._model.errors import StoreDamaged, check_version
from actum.governance._model.ledger import Ledger
from actum.governance._model.record import Filter, Record
from actum.governance._store import texts as _texts
from actum.governance._store.chain import PAGE, HashChain, StoredRecord, link, marks

#: Of the three tables beside the chain. Raise it if `Ledger.dump` would give other text for the same records.
VERSION = 2

_TABLES = (
    _texts.TABLE,
    "CREATE TABLE actum_index "
    "(seq BIGINT PRIMARY KEY, name BIGINT NOT NULL, event BIGINT NOT NULL, who BIGINT NOT NULL)",
    *(
        f"CREATE INDEX actum_index_{column} ON actum_index ({column}, seq)"
        for column in ("name", "event", "who")
    ),
    "CREATE TABLE actum_checkpoint "
    "(version INTEGER NOT NULL, seq BIGINT NOT NULL, hash TEXT NOT NULL, body TEXT NOT NULL)",
    f"INSERT INTO actum_checkpoint VALUES ({VERSION}, 0, '', '')",
)
_GRANTS = {"actum_texts": "actum_journal", "actum_index": "actum_journal", "actum_checkpoint": "actum_head"}


def _key(text: object) -> int:
    # Any text fits an index this way, however long or odd. Readers check the record itself, so a clash is harmless.
    return int.from_bytes(hashlib.sha256(str(text).encode(errors="surrogatepass")).digest()[:6])


def _keys(record: Record) -> tuple[int, int, int, int]:
    return record.seq, _key(record.name), _key(record.event), _key(record.by)


class JournalSummary:
    def __init__(self, chain: HashChain) -> None:
        self._chain = chain
        self._database = chain.database

    def exists(self) -> bool:
        """Whether the three tables are there. A journal of version 1 lacks them."""
        return "actum_checkpoint" in self._database.tables()

    def create(self) -> None:
        """Inside `writing`, add the three tables if they are missing."""
        if not self.exists():
            for sql in _TABLES:
                self._database.run(sql)
            for table, like in _GRANTS.items():
                self._database.share(table, like=like)

    def clear(self) -> None:
        """Inside `writing`, drop all that can be worked out again."""
        self._database.run("DELETE FROM actum_index")
        self._database.run("DELETE FROM actum_checkpoint")
        self._database.run(_TABLES[-1])

    def check_version(self) -> None:
        versions = self._database.run("SELECT version FROM actum_checkpoint")
        if len(versions) != 1:
            raise self.damaged(f"the table actum_checkpoint has {len(versions)} rows, not one")
        check_version(versions[0][0], VERSION, self._chain.label)

    def damaged(self, fault: str) -> StoreDamaged:
        cure = "Restore it from a backup. If the records are as they should be, run `actum audit migrate --rebuild`."
        return self._chain.damaged(fault, cure)

    def saved(self) -> int:
        """The number of the last record that the checkpoint covers."""
        return int(self._database.run("SELECT COALESCE(MAX(seq), 0) FROM actum_checkpoint")[0][0])

    def checkpoint(self) -> tuple[StoredRecord, str] | None:
        """The last record that the checkpoint covers, and the ledger's `dump` after it."""
        self.check_version()
        [(seq, hash, body)] = self._database.run("SELECT seq, hash, body FROM actum_checkpoint")
        if not seq:
            return None
        if not isinstance(seq, int) or seq > self._chain.head()[0]:
            raise self.damaged(f"its checkpoint is at record {seq}, which lies past the end")
        [row] = self._chain.read([seq])
        if hash != link(row.hash, body):
            raise self.damaged(f"its checkpoint doesn't match record {seq}")
        return row, body

    def save(self, ledger: Ledger, seq: int, hash: str) -> None:
        """Inside `writing`, move the checkpoint up to a record that has been indexed."""
        body = ledger.dump()
        self._database.run(
            "UPDATE actum_checkpoint SET seq = ?, hash = ?, body = ? WHERE seq < ?",
            (seq, link(hash, body), body, seq),
        )

    def indexed(self) -> int:
        """The number of the last record in the index."""
        return int(self._database.run("SELECT COALESCE(MAX(seq), 0) FROM actum_index")[0][0])

    def index(self, records: Sequence[Record]) -> None:
        """Inside `writing`, add the records that follow the last indexed one."""
        keys = [_keys(each) for each in records]
        values = [value for each in keys for value in each]
        self._database.run(f"INSERT INTO actum_index VALUES {', '.join(map(marks, keys))}", values)

    def check_index(self, records: Sequence[Record]) -> None:
        """Check consecutive records that have been indexed."""
        span = (records[0].seq, records[-1].seq)
        found = set(
            self._database.run(
                "SELECT seq, name, event, who FROM actum_index WHERE seq BETWEEN ? AND ?", span
            )
        )
        for each in records:
            if _keys(each) not in found:
                raise self.damaged(f"its index doesn't match record {each.seq}")

    def pages(self, where: Filter, after: int, last: int, *, oldest_first: bool) -> Iterator[list[int]]:
        """The numbers of the indexed records that match, above `after` and up to `last`."""
        wanted: dict[str, list[str | None]] = {
            "name": [where.name],
            "event": list(where.events),
            "who": [where.by],
        }
        keys = {
            column: list(map(_key, texts)) for column, texts in wanted.items() if texts not in ([], [None])
        }
        sql = (
            "SELECT seq FROM actum_index WHERE seq > ? AND seq <= ? "
            + "".join(f"AND {column} IN {marks(each)} " for column, each in keys.items())
            + f"ORDER BY seq {'ASC' if oldest_first else 'DESC'} LIMIT {PAGE}"
        )
        values = [key for each in keys.values() for key in each]
        while page := [seq for (seq,) in self._database.run(sql, (after, last, *values))]:
            yield page
            after, last = (page[-1], last) if oldest_first else (after, page[-1] - 1)
