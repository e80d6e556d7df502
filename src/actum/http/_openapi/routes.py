"""The operation of an action's own route. It is the action's usual operation, with its input laid out anew."""

import copy

from actum._core.action.route import RouteSpec
from actum._core.action.spec import ActionSpec
from actum._core.schema.text import fields_of
from actum._core.schema.walk import Schema, without_null
from actum.http._openapi.components import Components
from actum.http._openapi.files import input_schema
from actum.http._openapi.shapes import TEXT


def route_operation(usual: Schema, action: ActionSpec, route: RouteSpec, components: Components) -> Schema:
    operation = copy.deepcopy(usual)
    operation["operationId"] += f".{route.method.lower()}"
    _lay_out_input(operation, action, route, components)
    responses = operation["responses"]
    if route.method == "GET" and action.item is None:
        etag = {"ETag": {"description": "Changes when the result does.", "schema": TEXT}}
        responses["200"].setdefault("headers", {}).update(etag)
        responses["304"] = {"description": "The result is the one that you hold.", "headers": etag}
        held = {"name": "If-None-Match", "in": "header", "description": "The `ETag` of an earlier result."}
        operation["parameters"].append({**held, "schema": TEXT})
        if action.returns == "file":
            parts = {"description": "The bytes that a `Range` header asks for."}
            responses["206"] = copy.deepcopy(responses["200"]) | parts
            responses["416"] = {"description": "The `Range` is past the file's end."}
    if route.status == 204:
        del responses["200"]["content"]
    success = responses.pop("200")
    operation["responses"] = {str(route.status): success, **responses}
    return operation


def _lay_out_input(operation: Schema, action: ActionSpec, route: RouteSpec, components: Components) -> None:
    taken = input_schema(action)
    whole = fields_of(taken)
    fields, required = whole.get("properties", {}), whole.get("required", [])

    def placed(schema: Schema) -> Schema:
        return components.place({**schema, "$defs": taken.get("$defs", {})}, is_input=True)

    in_url = [key for key in fields if key in route.path.names or route.in_query(key)]
    parameters = [
        {
            "name": key,
            "in": "query" if route.in_query(key) else "path",
            "required": key in required or not route.in_query(key),
            **({"description": fields[key]["description"]} if "description" in fields[key] else {}),
            "schema": placed(without_null(fields[key])),
        }
        for key in in_url
    ]
    operation["parameters"] = [*parameters, *operation.get("parameters", ())]
    rest = {key: each for key, each in fields.items() if key not in in_url}
    if not route.has_body or not (rest or action.whole):
        del operation["requestBody"]
    elif in_url or route.body is not None:
        needed = [key for key in required if key in rest]
        untitled = {key: each for key, each in whole.items() if key != "title"}
        schema = rest[route.body] if route.body else untitled | {"properties": rest, "required": needed}
        operation["requestBody"]["required"] = bool(needed)
        for content in operation["requestBody"]["content"].values():
            content["schema"] = placed(schema)
