"""The text of `approvals.json`. No I/O.

Each version of a tool is written once, and approvals refer to it. So a pull request shows only the tools
that changed, yet no approval can be in force whose every word isn't in the file.

Version 2 is written. It adds a tool's optional fields, and `tags` for all that isn't under `mcp/tools`. So
a file of version 1 is read in the same way, and becomes version 2 at its next change.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from actum._core.action.spec import Fact
from actum._os.terminal import json_escape_if_hidden, visible
from actum.governance._model.errors import StoreDamaged, check_version
from actum.governance._model.ledger import NameStanding
from actum.governance._model.record import Record
from actum.governance._model.statement import TAG, Statement, canonical, statement_of, tagged_statement

VERSION = 2

_Time = Annotated[
    AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Approval(_Closed):
    digest: str
    by: str
    at: _Time
    artifact: str | None
    policy_version: str
    #: None if the statement has no tag `mcp/tools`.
    contract: list[str] | None = None
    views: dict[str, list[str]] = {}
    #: Each member of each other tag, as a key of `texts`, or as a list of keys if it is a list.
    tags: dict[str, dict[str, str | list[str]]] = {}


class _FiledRevocation(_Closed):
    by: str
    at: _Time
    reason: str
    voided: list[Annotated[str, Field(pattern=r"^v1:[0-9a-f]{64}$")]]


class _FiledName(_Closed):
    approvals: list[_Approval] = []
    revocations: list[_FiledRevocation] = []
    tools: dict[str, dict[str, Any]] = {}
    texts: dict[str, Any] = {}


class _ApprovalsFile(_Closed):
    version: int
    names: dict[str, _FiledName]


def parse(data: bytes, label: str) -> tuple[dict[str, NameStanding], dict[str, Statement]]:
    """Each name's approvals and revocations, and the approved statements by digest."""

    def damaged(place: str, fault: str) -> StoreDamaged:
        return StoreDamaged(
            f"{label} is damaged at {visible(place)}: {fault}. Restore it from git, "
            "and change it only with `actum approvals`."
        )

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A merge that keeps both sides repeats keys, and the last would silently win, over a revocation too.
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise damaged(f"the key {key!r}", "one object has it twice")
        return found

    try:
        document = json.loads(data.decode("utf-8-sig"), object_pairs_hook=unique)
        if isinstance(document, dict) and document.get("version", 1) != 1:
            check_version(document["version"], VERSION, label)
        file = _ApprovalsFile.model_validate(document)
    except UnicodeDecodeError as error:
        raise damaged(f"byte {error.start}", "it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise damaged(f"line {error.lineno}, column {error.colno}", error.msg) from None
    except ValidationError as error:
        issue = error.errors()[0]
        fault = "Input should be an object" if issue["type"] == "model_type" else issue["msg"]
        raise damaged(".".join(map(str, issue["loc"])) or "the top", fault) from None
    except (RecursionError, ValueError):
        raise damaged("the top", "it nests too deeply, or holds too long a number") from None

    standings, statements = {}, {}
    for name, section in file.names.items():
        standing = standings[name] = NameStanding()
        for key, tool in section.tools.items():
            if odd := (tool.keys() - Fact.__optional_keys__) ^ Fact.__required_keys__:
                fault = "unknown" if min(odd) in tool else "missing"
                raise damaged(f"names.{name}.tools.{key}", f"{min(odd)!r} is {fault}")
        for each in section.revocations:
            details = {"reason": each.reason, "voided": each.voided}
            standing.revocations.append(Record(0, each.at, "revocation", name, each.by, details))
            standing.voided.update(dict.fromkeys(each.voided))
        for index, approval in enumerate(section.approvals):
            statement = _statement(name, approval, section)
            if statement is None:
                raise damaged(f"names.{name}.approvals.{index}", "the digest does not match the text")
            statements[statement.digest] = statement
            about = {"digest": statement.digest, "artifact": statement.artifact}
            standing.approvals[statement.digest] = Record(
                0, approval.at, "approval", name, approval.by, about
            )
    return standings, statements


def _statement(name: str, approval: _Approval, section: _FiledName) -> Statement | None:
    tools: Mapping[str, Any] = section.tools
    about = name, approval.artifact, approval.policy_version

    def text(keys: str | list[str]) -> Any:
        return section.texts[keys] if isinstance(keys, str) else [section.texts[key] for key in keys]

    try:
        facts = {tag: {key: text(each) for key, each in held.items()} for tag, held in approval.tags.items()}
        if approval.contract is not None:
            contract = [tools[key] for key in approval.contract]
            views = {view: [tools[key] for key in keys] for view, keys in approval.views.items()}
            facts |= statement_of(*about, contract, views).facts
        statement = tagged_statement(*about, facts)
    except (KeyError, RecursionError, TypeError, ValueError):
        return None
    return statement if statement.digest == approval.digest else None


def render(sections: Sequence[bytes]) -> bytes:
    names = b"{\n%b\n  }" % b",\n".join(sections) if sections else b"{}"
    return b'{\n  "version": %d,\n  "names": %b\n}\n' % (VERSION, names)


def section(name: str, standing: NameStanding, statements: Mapping[str, Statement]) -> bytes:
    """One name's part of the file."""
    held = _section(standing, statements)
    lines = json.dumps({name: held}, indent=2, ensure_ascii=False).split("\n")
    text = "\n".join(f"  {line}" for line in lines[1:-1])
    # Any language stays readable; what a reviewer could not see becomes a JSON escape.
    text = re.sub(r"[^\n -~]", json_escape_if_hidden, text)
    return text.encode()


def _section(standing: NameStanding, statements: Mapping[str, Statement]) -> dict[str, Any]:
    tools: dict[str, Any] = {}
    texts: dict[str, Any] = {}

    def kept(value: Any, label: str, among: dict[str, Any]) -> str:
        if isinstance(value, dict):
            label = value["name"] if isinstance(value.get("name"), str) else label
            value = {field: value[field] for field in Fact.__annotations__ if field in value} | value
        among[key := f"{label}#{hashlib.sha256(canonical(value).encode()).hexdigest()[:16]}"] = value
        return key

    def keys(value: Any, label: str = "", among: dict[str, Any] = tools) -> str | list[str]:
        if isinstance(value, list):
            return [kept(each, label, among) for each in value]
        return kept(value, label, among)

    def held(facts: dict[str, Any]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        if own := facts.pop(TAG, None):
            members["contract"] = keys(own["contract"])
            members["views"] = {view: keys(each) for view, each in own["views"].items()}
        for tag, under in facts.items():
            members.setdefault("tags", {})[tag] = {key: keys(each, key, texts) for key, each in under.items()}
        return members

    def signed(record: Record) -> dict[str, str]:
        return {"by": record.by, "at": record.at.isoformat(timespec="seconds")}

    approvals = []
    for digest, record in standing.approvals.items():
        statement = statements[digest]
        approvals.append(
            {
                "digest": digest,
                **signed(record),
                "artifact": statement.artifact,
                "policy_version": statement.policy_version,
                **held(statement.facts),
            }
        )
    revocations = [
        {**signed(each), "reason": each.details["reason"], "voided": each.details["voided"]}
        for each in standing.revocations
    ]
    section = {"approvals": approvals, "revocations": revocations, "tools": dict(sorted(tools.items()))}
    return {**section, "texts": dict(sorted(texts.items()))} if texts else section
