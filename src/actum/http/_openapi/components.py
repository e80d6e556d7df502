"""An OpenAPI document's shared schemas."""

import copy
import itertools
import json
import re
from collections.abc import Container
from typing import Any

from actum._core.schema.walk import KEY_PATTERNS, Schema, definition_name, map_children, transform, walk

_PREFIX = "#/components/schemas/"
_DATA = ("default", "examples", "example")


class Components:
    """Equal definitions share a name, and unequal ones never do, whatever their classes are called."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self._schemas = schemas
        self._names: dict[str, str] = {}
        #: What the document held before, such as a FastAPI host's models, by title.
        self._hosts: dict[Any, list[str]] = {}
        for name, each in schemas.items():
            self._hosts.setdefault(each.get("title") if isinstance(each, dict) else None, []).append(name)

    def place(self, schema: Schema, *, is_input: bool = False) -> Schema:
        """The schema as the document holds it, with its definitions, and itself if it is a model, moved here.

        An input's `Item` is called `ItemInput` if another has its name, as the same model in a result does.
        """
        root = transform(copy.deepcopy(schema), _without_null_default)
        definitions: dict[str, Schema] = root.pop("$defs", {})
        title = root.get("title")
        if isinstance(title, str) and title.isidentifier() and "properties" in root:
            name = unused(title, definitions)
            definitions[name], root = root, {"$ref": f"#/$defs/{name}"}

        names: dict[str | None, str] = {}
        fresh, retitled = [], set()
        for name in definitions:
            key = json.dumps([name, _with_all_it_uses(name, definitions)], sort_keys=True)
            if key not in self._names and (shared := self._as_hosts(name, definitions)):
                self._names[key] = shared
            if key not in self._names:
                wanted = re.sub(r"[^A-Za-z0-9._-]", "_", name)
                if is_input and (wanted in self._schemas or name in self._hosts):
                    wanted += "Input"
                    retitled.add(name)
                self._names[key] = unused(wanted, self._schemas)
                self._schemas[self._names[key]] = {}
                fresh.append(name)
            names[name] = self._names[key]

        def moved(ref: Any) -> Any:
            name = names.get(definition_name({"$ref": ref}))
            return ref if name is None else _PREFIX + name

        def repoint(node: Schema) -> Schema:
            if "$ref" in node:
                node["$ref"] = moved(node["$ref"])
            if isinstance(tags := node.get("discriminator"), dict) and "mapping" in tags:
                mapping = {str(tag): moved(ref) for tag, ref in tags["mapping"].items()}
                node["discriminator"] = {**tags, "mapping": mapping}
                if not all(isinstance(ref, str) for ref in mapping.values()):  # OpenAPI can't nest unions.
                    del node["discriminator"]
            return node

        for name in fresh:
            self._schemas[names[name]] = transform(definitions[name], repoint)
            if name in retitled:  # Some generators name a class by its title.
                self._schemas[names[name]]["title"] = names[name]
        return transform(root, repoint)

    def _as_hosts(self, name: str, definitions: dict[str, Schema]) -> str | None:
        """The host's name for this definition, if it has one that says the same."""

        def is_same(ours: str, theirs: str, assumed: set[tuple[str, str]]) -> bool:
            if (ours, theirs) in assumed:
                return True
            assumed.add((ours, theirs))
            if ours not in definitions or not isinstance(self._schemas.get(theirs), dict):
                return False
            (one, our_refs), (other, their_refs) = (
                _essence(definitions[ours]),
                _essence(self._schemas[theirs]),
            )
            return one == other and all(
                is_same(a.removeprefix("#/$defs/"), b.removeprefix(_PREFIX), assumed)
                for a, b in zip(our_refs, their_refs, strict=True)
            )

        candidates = self._hosts.get(definitions[name].get("title", name), ())
        return next((each for each in candidates if is_same(name, each, set())), None)


def _without_null_default(node: Schema) -> Schema:
    """openapi-typescript makes a field with any default a required one. FastAPI leaves this one out too."""
    if node.get("default", ...) is None:
        del node["default"]
    return node


def _essence(schema: Schema) -> tuple[Schema, list[str]]:
    """A schema without what FastAPI and Actum write differently for one model; and its references, in order."""
    references: list[str] = []

    def reduce(node: Schema) -> Schema:
        node = {key: _without_nulls(node[key]) if key in _DATA else node[key] for key in sorted(node)}
        node = {key: each for key, each in node.items() if each is not None and key != "title"}
        if isinstance(node.get("properties"), dict):
            node["properties"] = dict(sorted(node["properties"].items()))
        node = map_children(node, reduce)
        if "$ref" in node:
            references.append(str(node["$ref"]))
            node["$ref"] = ""
        if "description" in node:
            node["description"] = str(node["description"]).partition("\f")[0]
        if isinstance(node.get("discriminator"), dict):
            node["discriminator"] = node["discriminator"].get("propertyName")
        if node.get("format") in ("date-time", "time", "binary", "base64url"):
            del node["format"]
        if node.get("contentMediaType") == "application/octet-stream":
            del node["contentMediaType"]
            node.pop("contentEncoding", None)
        if node.get("propertyNames") in [{"pattern": each} for each in KEY_PATTERNS.values()]:
            del node["propertyNames"]
        return node

    return reduce(schema), references


def _without_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_nulls(each) for key, each in data.items() if each is not None}
    return list(map(_without_nulls, data)) if isinstance(data, list) else data


def json_content(schema: Schema) -> Schema:
    """The `content` of a request or a response that is JSON."""
    return {"application/json": {"schema": schema}}


def unused(name: str, taken: Container[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(each for each in candidates if each not in taken)


def _with_all_it_uses(name: str, definitions: dict[str, Schema]) -> dict[str, Schema]:
    found: dict[str, Schema] = {}
    pending: list[str | None] = [name]
    while pending:
        if (each := pending.pop()) and each in definitions and each not in found:
            found[each] = definitions[each]
            pending += map(definition_name, walk(found[each]))
    return found
