"""Reading and replacing an `approvals.json`, without going through each name's text every time.

A review of many servers reads and writes the file once for each. This process keeps a copy of what it last
read or wrote, and uses that while the file's bytes are the same.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from actum._os.files import replace_file
from actum.governance._model.ledger import NameStanding
from actum.governance._model.statement import Statement
from actum.governance._store import file_format as _file_format


@dataclass(frozen=True)
class _Copy:
    data: bytes | None = None
    standings: dict[str, NameStanding] = field(default_factory=dict)
    statements: dict[str, Statement] = field(default_factory=dict)
    #: The text of each name that this process has written.
    sections: dict[str, bytes] = field(default_factory=dict)


#: It is replaced whole and never changed, so threads need no lock.
_last = _Copy()


def read(path: Path, label: str) -> tuple[dict[str, NameStanding], dict[str, Statement]]:
    """Each name's approvals and revocations, and the approved statements by digest. The caller may change them."""
    global _last
    data, copy = path.read_bytes(), _last
    if data != copy.data:
        copy = _last = _Copy(data, *_file_format.parse(data, label))
    return {name: _unshared(each) for name, each in copy.standings.items()}, dict(copy.statements)


def write(
    path: Path, label: str, standings: Mapping[str, NameStanding], texts: Mapping[str, Statement]
) -> None:
    global _last
    old, new = _last, _Copy()
    for name, standing in sorted(standings.items()):
        if not (standing.approvals or standing.revocations):
            continue
        if name in old.sections and _filed(old.standings[name]) == _filed(standing):
            new.sections[name], new.standings[name] = old.sections[name], old.standings[name]
        else:
            new.sections[name] = _file_format.section(name, standing, texts)
            # Read back, since the file keeps less of a record than the ledger does.
            new.standings.update(_file_format.parse(_file_format.render([new.sections[name]]), label)[0])
        new.statements.update({digest: texts[digest] for digest in standing.approvals})
    data = _file_format.render(list(new.sections.values()))
    replace_file(path, data)
    _last = replace(new, data=data)


def _unshared(standing: NameStanding) -> NameStanding:
    """What the file holds of a standing, in containers of its own."""
    return NameStanding(dict(standing.approvals), list(standing.revocations), dict(standing.voided))


def _filed(standing: NameStanding) -> object:
    return list(standing.approvals.values()), standing.revocations
