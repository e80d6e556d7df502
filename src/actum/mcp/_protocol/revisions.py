"""Another server's definitions and results, changed only where the client's revision has no such thing."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from actum._core.action.outcome import Success
from actum._core.codec.raw_json import JsonObject
from actum.mcp._protocol.envelope import items, members, object_of
from actum.mcp._protocol.messages import MODERN, SERVER_INFO_KEY

#: The kinds of content that the first revisions lack, and the revision that brought each.
SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_OF_2026 = ("resultType", "ttlMs", "cacheScope")


def for_older_clients(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Before 2026, a tool's schemas and their properties were all objects. One that isn't spoils the list."""
    older = dict(tool)
    for key in {"inputSchema", "outputSchema"} & older.keys():
        if (schema := older[key]).get("type") != "object":
            del older[key]
        elif "properties" in schema:
            properties: dict[str, Any] = {
                name: {} if each is True else {"not": {}} if each is False else each
                for name, each in schema["properties"].items()
            }
            older[key] = {**schema, "properties": properties}
    return older


def result_for(outcome: Success, revision: str, tail: bytes) -> bytes:
    """`tail` has the members that this server adds to a 2026 result. What needs no change keeps its bytes."""
    data = outcome.data
    value = json.loads(data) if outcome.value is ... else outcome.value
    if revision == MODERN:
        if value and "_meta" not in value and "resultType" not in value and "ttlMs" not in value:
            return b"%b%b}" % (data.rstrip()[:-1], tail)
        # Who may cache a result is this server's to say, since it may have guarded it.
        own = members(b"{%b}" % tail[1:])
        changes = {
            key: each for key, each in own.items() if key != "_meta" and value.get(key) != json.loads(each)
        }
        return object_of(members(data) | changes) if changes else data
    if "resultType" not in value and revision >= SINCE["resource_link"]:
        return data
    written = members(data)
    if "resultType" in value:
        _drop_2026(written)
    if revision < SINCE["resource_link"]:
        _change_blocks(written, revision)
    return object_of(written)


def error_for(request: object, error: dict[str, Any]) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}' % (to_json(request), _written(error))


def with_code(error: dict[str, Any], code: int) -> JsonObject:
    """A server's error under another code."""
    return JsonObject(object_of(members(_written(error)) | {"code": b"%d" % code}), error | {"code": code})


def _written(error: dict[str, Any]) -> bytes:
    return error.json if isinstance(error, JsonObject) else json.dumps(error).encode()


def _drop_2026(result: dict[str, bytes]) -> None:
    for key in _OF_2026:
        result.pop(key, None)
    if not result.get("structuredContent", b"{}").startswith(b"{"):
        del result["structuredContent"]
    if result.get("_meta", b"").startswith(b"{") and SERVER_INFO_KEY in (meta := members(result["_meta"])):
        del meta[SERVER_INFO_KEY], result["_meta"]
        if meta:
            result["_meta"] = object_of(meta)


def _change_blocks(result: dict[str, bytes], revision: str) -> None:
    """Replace the content that `revision` lacks, in a tool's result or in a prompt's messages."""
    if result.get("content", b"").startswith(b"["):
        blocks = [_older_block(each, revision) for each in items(result["content"])]
        result["content"] = b"[%b]" % b",".join(blocks)
    if result.get("messages", b"").startswith(b"["):
        messages = [members(each) for each in items(result["messages"]) if each.startswith(b"{")]
        for each in messages:
            each["content"] = _older_block(each.get("content", b"null"), revision)
        result["messages"] = b"[%b]" % b",".join(map(object_of, messages))


def _older_block(block: bytes, revision: str) -> bytes:
    match json.loads(block):
        case {"type": "resource_link", "name": name, "uri": uri}:
            return json.dumps({"type": "text", "text": f"{name}: {uri}"}).encode()
        case {"type": "audio", "data": data, "mimeType": kind} if revision < SINCE["audio"]:
            resource = {"uri": "audio:result", "mimeType": kind, "blob": data}
            return json.dumps({"type": "resource", "resource": resource}).encode()
    return block
