"""Tasks in OpenAPI: the 202 of an action that is one, and the routes that follow a contract's tasks."""

import copy
from collections.abc import Mapping, Sequence
from typing import get_args

from actum._core.schema.walk import Schema
from actum._core.tasks.following import QUESTION_KEY
from actum._core.tasks.summary import MOST_LISTED, TASKS_PATH
from actum._core.tasks.task import State
from actum.http._openapi.components import Components, json_content
from actum.http._openapi.shapes import TEXT, object_with

_TIME = {"type": "string", "format": "date-time"}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


_QUESTION = object_with(
    ["key", "message", "schema"], key=TEXT, message=TEXT, schema={"type": "object"}, url=TEXT
)
_FAILURE = object_with(
    ["kind", "code", "message", "value"], kind=TEXT, code=TEXT, message=TEXT, value={"type": "object"}
)
_TASK = {"title": "Task"} | object_with(
    ["id", "action", "status", "progress", "message", "created", "updated", "expires"],
    id=TEXT,
    action=TEXT,
    status={**TEXT, "enum": list(get_args(State))},
    progress=_or_null(
        object_with(["done", "total"], done={"type": "number"}, total=_or_null({"type": "number"}))
    ),
    message=_or_null(TEXT),
    created=_TIME,
    updated=_TIME,
    expires=_or_null(_TIME),
    questions={"type": "object", "additionalProperties": _QUESTION},
    result={"description": "The action's result, once it has completed. For a file, what describes that."},
    error=_FAILURE,
)
_ANSWER = object_with(
    ["action"], action={**TEXT, "enum": ["accept", "decline", "cancel"]}, content={"type": "object"}
)


def add_start(operation: Schema, components: Components) -> None:
    prefer = (
        "With `respond-async`, the answer is 202 as soon as the task is stored. Without it, the call waits."
    )
    operation.setdefault("parameters", []).append(
        {"name": "Prefer", "in": "header", "description": prefer, "schema": TEXT}
    )
    operation["responses"]["202"] = {
        "description": "The task is stored.",
        "headers": {"Location": {"description": "Where to follow the task.", "schema": TEXT}},
        "content": json_content(components.place(_TASK)),
    }


def task_paths(
    under: str, operations: Sequence[Schema], refusals: Mapping[str, Schema], components: Components
) -> dict[str, Schema]:
    """`operations` are those of the contract's actions that are tasks, and `refusals` what any request may get."""
    contract, task = operations[0]["tags"][0], json_content(components.place(_TASK))
    by_id = [{"name": "task_id", "in": "path", "required": True, "schema": TEXT}]

    def operation(name: str, summary: str, content: Schema, parameters: list[Schema]) -> Schema:
        described = {
            "tags": [contract],
            "operationId": f"{contract}.tasks.{name}",
            "summary": summary,
            "parameters": parameters,
            "responses": {"200": {"description": "The answer.", "content": content}, **refusals},
        }
        if "security" in operations[0]:  # The scopes are those of the task's own action.
            described["security"] = [{scheme: [] for scheme in operations[0]["security"][0]}]
        return copy.deepcopy(described)

    most = {"type": "integer", "minimum": 1, "maximum": MOST_LISTED, "default": 50}
    listed = json_content({"type": "array", "items": components.place(_TASK)})
    newest = "List your newest tasks, without their results."
    answering = operation("answer", "Answer a task's questions, by their keys.", task, by_id)
    by_key = {"type": "object", "propertyNames": {"pattern": QUESTION_KEY}, "additionalProperties": _ANSWER}
    answers = object_with(["answers"], answers=by_key)
    answering["requestBody"] = {"required": True, "content": json_content(answers)}

    results: dict[str, list[Schema]] = {}
    for each in operations:
        for media_type, content in each["responses"]["200"]["content"].items():
            if content.get("schema", {}) not in results.setdefault(media_type, []):
                results[media_type].append(content.get("schema", {}))
    any_result = {
        key: {"schema": each[0] if len(each) == 1 else {"anyOf": each}} for key, each in results.items()
    }
    result = operation("result", "Get what a call that had waited would have got.", any_result, by_id)
    failure = {
        "description": "The task's error, or 409 `InProgress` until it ends.",
        "content": json_content(_FAILURE),
    }
    statuses = {status for each in operations for status in each["responses"] if status >= "400"}
    for status in sorted((statuses | {"409"}) - {"401"}):
        result["responses"][status] = copy.deepcopy(failure)

    path = f"{under}/{TASKS_PATH}"
    return {
        path: {"get": operation("list", newest, listed, [{"name": "most", "in": "query", "schema": most}])},
        f"{path}/{{task_id}}": {
            "get": operation("read", "Read a task.", task, by_id),
            "post": answering,
            "delete": operation("cancel", "Cancel a task. Its status says when it has stopped.", task, by_id),
        },
        f"{path}/{{task_id}}/result": {"get": result},
    }
