"""What an operator approves, and its digest.

Every stored approval depends on the canonical form made here. Any change to it needs a new version.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from actum._core.action.spec import Fact

TAG = "mcp/tools"
#: The tag of each other kind of action. A statement has one only if it has such an action.
KIND_TAGS = {"resource": "mcp/resources", "prompt": "mcp/prompts", "action": "actions"}
_INSTRUCTIONS_TAG = "mcp/instructions"
PREFIX = "v1:"

_ONE_SCHEMA = frozenset(
    {"items", "additionalProperties", "propertyNames", "contains", "contentSchema", "not", "if", "then"}
    | {"else", "unevaluatedItems", "unevaluatedProperties"}
)
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs"})
_SCHEMA_SETS = frozenset({"anyOf", "oneOf", "allOf"})
_VALUE_SETS = frozenset({"required", "enum", "type"})


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _unordered(schema: Any) -> Any:
    """Sort the arrays that JSON Schema treats as sets. Arrays that are data, as in a default, keep order."""
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _ONE_SCHEMA:
            result[keyword] = _unordered(value)
        elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            result[keyword] = {name: _unordered(each) for name, each in value.items()}
        elif keyword == "prefixItems" and isinstance(value, list):
            result[keyword] = [_unordered(each) for each in value]
        elif keyword in _SCHEMA_SETS and isinstance(value, list):
            result[keyword] = sorted(map(_unordered, value), key=canonical)
        elif keyword in _VALUE_SETS and isinstance(value, list):
            result[keyword] = sorted(value, key=canonical)
    return result


def _number(text: str) -> float:
    # JSON has one kind of number, and libraries differ on whether a bound is written 1 or 1.0.
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def normalized(facts: Iterable[Fact]) -> list[Fact]:
    """A copy of `facts` that compares, by `canonical`, without regard to order."""
    copies: list[Fact] = json.loads(canonical(list(facts)), parse_float=_number)
    for fact in copies:
        fact["input_schema"] = _unordered(fact["input_schema"])
        fact["output_schema"] = _unordered(fact["output_schema"])
    return sorted(copies, key=lambda fact: (fact["name"], fact["action"]))


def short(digest: str) -> str:
    """Enough of a digest to name it in a message. Commands that approve are shown with all of it."""
    return digest[: len(PREFIX) + 12]


@dataclass(frozen=True, repr=False)
class Statement:
    """What an operator approves for one service: its code's label, and all the text that a model sees.

    You get one from a `Governor`, and approve it by its `digest`.

    ```python
    from quickstart import greeter

    governor = Governor("sqlite:///actum.db")

    async with Service(greeter, governor=governor):
        statement = await governor.statement("greeter")

    [tool] = statement.facts["mcp/tools"]["contract"]
    assert tool["description"] == "Greet someone by name."
    ```

    Attributes:
        name: The service's name.
        artifact: The label of its code, or None if approval covers the text alone.
        policy_version: The governor's `policy_version`.
    """

    name: str
    artifact: str | None
    policy_version: str
    _facts: str

    @property
    def facts(self) -> dict[str, Any]:
        """The text that a model sees, as a fresh copy. A fact is a dict that describes one tool, resource or prompt.

        It is `{"mcp/tools": {"contract": [fact, ...], "views": {view: [fact, ...]}}}`.
        Resources and prompts add the keys `mcp/resources` and `mcp/prompts`, each `{"contract": [fact, ...]}`.
        So does `actions`, for those that a backend found and MCP doesn't list.
        A backend's instructions add `{"mcp/instructions": {"text": ...}}`.
        """
        facts: dict[str, Any] = json.loads(self._facts)
        return facts

    @cached_property
    def digest(self) -> str:
        """What names this statement in an approval: `v1:` and the SHA-256 of its canonical JSON."""
        return PREFIX + hashlib.sha256(canonical(self.to_json()).encode()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        """The statement as JSON data. This is exactly what `digest` covers."""
        return {
            "version": 1,
            "name": self.name,
            "artifact": self.artifact,
            "policy_version": self.policy_version,
            "facts": self.facts,
        }

    def __repr__(self) -> str:
        return f"Statement(name={self.name!r}, artifact={self.artifact!r}, digest={self.digest!r})"


def statement_of(
    name: str,
    artifact: str | None,
    policy_version: str,
    contract: Iterable[Fact],
    views: Mapping[str, Iterable[Fact]],
    instructions: str | None = None,
) -> Statement:
    """The statement of a service's own actions, and of the views that offer them."""
    bound = {view: tools for view, facts in views.items() if (tools := normalized(facts))}
    facts: dict[str, Any] = {TAG: {"contract": [], "views": bound}}
    for fact in normalized(contract):
        tag = KIND_TAGS[fact["kind"]] if "kind" in fact else TAG
        facts.setdefault(tag, {"contract": []})["contract"].append(fact)
    if instructions:
        facts[_INSTRUCTIONS_TAG] = {"text": instructions}
    return tagged_statement(name, artifact, policy_version, facts)


def tagged_statement(
    name: str, artifact: str | None, policy_version: str, facts: Mapping[str, Mapping[str, Any]]
) -> Statement:
    """Each tag holds an object of any JSON, kept as it is given.

    Stores write each item of its lists once, and reviews compare those that have a `name` one by one.
    """
    return Statement(name, artifact, policy_version, canonical(facts))


def statement_from_json(body: Mapping[str, Any]) -> Statement:
    return tagged_statement(body["name"], body["artifact"], body["policy_version"], body["facts"])


def views_of(statement: Statement) -> dict[str, list[Fact]]:
    views: dict[str, list[Fact]] = statement.facts.get(TAG, {}).get("views", {})
    return views
