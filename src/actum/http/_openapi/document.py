"""OpenAPI 3.1, made from contracts alone."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from actum import (
    CallError,
    ContractError,
    Declined,
    Failed,
    InProgress,
    InputRequired,
    InvalidInput,
    KeyReused,
    ResultTooLarge,
)
from actum._core.action.declared_errors import error_spec
from actum._core.action.spec import ActionSpec
from actum._core.call.request import SURFACES
from actum._core.codec.input.closed import closed_schema
from actum._core.declare.contract import Contract
from actum._core.errors import BUILT_IN
from actum._core.schema.walk import Schema
from actum._core.service.learned import all_described
from actum.http._openapi.components import Components, json_content, unused
from actum.http._openapi.files import add_files
from actum.http._openapi.routes import route_operation
from actum.http._openapi.shapes import TEXT, object_with
from actum.http._openapi.tasks import add_start, task_paths
from actum.http._part import clean_path

DEFAULT_PATH = "/api/actions"
_HEADERS = {
    401: {"WWW-Authenticate": {"description": "How to authenticate.", "schema": TEXT}},
    403: {"WWW-Authenticate": {"description": "The scopes that the action needs.", "schema": TEXT}},
    429: {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}},
}


class ApiSection(Struct, frozen=True):
    """One contract's share of an OpenAPI document, for `document` and `add_sections`.

    Args:
        contract: Gives the operations' tag, and its description. None for a gateway, whose servers are the tags.
        routes: Gives the actions to describe now, by the path that each is served at.
        security: The security scheme's name and its OpenAPI object, if the routes have `auth`.
    """

    contract: Contract | None
    routes: Callable[[], Mapping[str, ActionSpec]]
    #: The security scheme's name and form, if the routes have `auth`.
    security: tuple[str, dict[str, Any]] | None = None
    #: Whether `auth` is the host's own code, which refuses with a body of its own.
    host_refuses: bool = False
    #: Whether its service learns its actions, so that they may differ each time.
    may_change: bool = False

    @property
    def actions(self) -> Mapping[str, ActionSpec]:
        """The actions to describe now, by path."""
        return self.routes()


def openapi(
    *contracts: object, path: str = DEFAULT_PATH, title: str = "actum", version: str = "0"
) -> dict[str, Any]:
    """Make the OpenAPI 3.1 document of some contracts. It needs no implementation and no server.

    For a document with security schemes too, use `App.openapi`.

    ```python
    from quickstart import greeter

    assert list(openapi(greeter, path="/v1")["paths"]) == ["/v1/greeter/greet"]
    ```

    Args:
        contracts: Classes with `@contract`, `Actions` or services. Actions with `http=False` are left out.
        path: The routes' prefix, as given to `HttpApi`.
        title: The document's title.
        version: The document's version.
    """
    prefix = clean_path(path)
    compiled = dict.fromkeys(all_described(contracts, SURFACES["http"]))
    sections = [
        ApiSection(each, partial(by_path, prefix, each.name, each.actions.values())) for each in compiled
    ]
    return document([each for each in sections if each.actions], title, version)


def by_path(prefix: str, contract: str, actions: Iterable[ActionSpec]) -> dict[str, ActionSpec]:
    return {f"{prefix}/{contract}/{each.name}": each for each in actions if each.http}


def check_names(sections: Iterable[ApiSection]) -> None:
    """Check that no two sections have contracts of one name, whose operation ids would clash.

    Args:
        sections: All the sections of one document.

    Raises:
        ContractError: A name appears twice.
    """
    seen: set[str] = set()
    for section in sections:
        if section.contract is None:
            continue
        if (name := section.contract.name) in seen:
            raise ContractError(
                f"The contract name {name} is served over HTTP twice. Serve it once, or rename one contract."
            )
        seen.add(name)


def document(sections: list[ApiSection], title: str, version: str) -> dict[str, Any]:
    """Make a new OpenAPI 3.1 document.

    Args:
        sections: The contracts and routes that it describes.
        title: The document's title.
        version: The document's version.
    """
    return add_sections({"openapi": "3.1.0", "info": {"title": title, "version": str(version)}}, sections)


def add_sections(target: dict[str, Any], sections: list[ApiSection]) -> dict[str, Any]:
    """Add actions to an OpenAPI document in place, and return it.

    Args:
        target: The document, such as a FastAPI app's. The schemas that it already holds keep their names.
        sections: The contracts and routes to add.
    """
    check_names(sections)
    paths = target.setdefault("paths", {})
    shared = target.setdefault("components", {})
    components = Components(shared.setdefault("schemas", {}))
    built_in = _placed(BUILT_IN, components)
    # Answers come first, so that a model which is an input too keeps its own name in them.
    for action in (each for section in sections for each in section.actions.values()):
        _declared_errors(action, components)
        components.place(action.output.schema)
    for section in sections:
        if (contract := section.contract) is not None:
            _add_tag(target, contract.name, contract.description)
        scheme = section.security and _scheme_name(
            shared.setdefault("securitySchemes", {}), *section.security
        )
        of_tasks: dict[str, list[Schema]] = {}
        for path, action in section.actions.items():
            if contract is None:
                _add_tag(target, action.contract, "")
            operation = _operation(action, components, built_in + _placed(_own_failures(action), components))
            add_files(operation, action, components)
            _add_abilities(operation, action, components)
            if scheme:
                operation["security"] = [{scheme: list(action.scopes)}]
            if section.host_refuses:
                _allow_refusals(operation["responses"])
            if action.task and not section.may_change:
                add_start(operation, components)
                of_tasks.setdefault(path.rpartition("/")[0], []).append(operation)
            paths[path] = {"post": operation}
            if (route := action.route) is not None:
                methods = paths.setdefault(route.path.published, {})
                methods[route.method.lower()] = route_operation(operation, action, route, components)
        for under, operations in of_tasks.items():
            refusals = _failure_responses(built_in)
            if section.host_refuses:
                _allow_refusals(refusals)
            paths.update(task_paths(under, operations, refusals, components))
    return target


def _add_tag(target: dict[str, Any], name: str, description: str) -> None:
    if all(tag.get("name") != name for tag in target.setdefault("tags", [])):
        target["tags"].append({"name": name, "description": description} if description else {"name": name})


def _scheme_name(schemes: dict[str, Any], name: str, scheme: dict[str, Any]) -> str:
    name = next((key for key, each in schemes.items() if each == scheme), None) or unused(name, schemes)
    schemes[name] = dict(scheme)
    return name


def _declared_errors(action: ActionSpec, components: Components) -> list[tuple[int, str, str, Schema]]:
    errors = action.errors | action.policy_errors
    errors.setdefault("Failed", error_spec(Failed))  # Any handler may raise it.
    return [
        (
            spec.status,
            code,
            spec.message,
            components.place(_failure("business", code, spec.message, spec.schema)),
        )
        for code, spec in errors.items()
    ]


def _operation(
    action: ActionSpec, components: Components, built_in: list[tuple[int, str, str, Schema]]
) -> Schema:
    responses = {
        "200": {
            "description": "The result.",
            "content": json_content(components.place(action.output.schema)),
        },
        **_failure_responses(_declared_errors(action, components) + built_in),
    }
    scopes = (
        f"\n\nNeeds the scope {', '.join(f'`{each}`' for each in action.scopes)}." if action.scopes else ""
    )
    return {
        "tags": [action.contract],
        "operationId": f"{action.contract}.{action.name}",
        "summary": (action.mcp.tool and action.mcp.tool.title) or action.description.partition("\n")[0],
        "description": action.description + scopes,
        "x-actum-action": action.id,
        "requestBody": {
            "required": action.whole or bool(action.input.schema.get("required")),
            "content": json_content(components.place(closed_schema(action), is_input=True)),
        },
        "responses": responses,
    }


def _failure_responses(placed: list[tuple[int, str, str, Schema]]) -> dict[str, Schema]:
    responses = {}
    for status in sorted({each[0] for each in placed}):
        failures = [each[1:] for each in placed if each[0] == status]
        schemas = [dict(schema) for _, _, schema in failures]
        responses[str(status)] = {
            "description": "\n\n".join(
                f"`{code}`" if text == code else f"`{code}`: {text}" for code, text, _ in failures
            ),
            "content": json_content(schemas[0] if len(schemas) == 1 else {"oneOf": schemas}),
            **({"headers": _HEADERS[status]} if status in _HEADERS else {}),
        }
    return responses


def _placed(classes: Iterable[type[CallError]], components: Components) -> list[tuple[int, str, str, Schema]]:
    return [(cls.status, cls.code, _summary(cls), components.place(_built_in(cls))) for cls in classes]


def _own_failures(action: ActionSpec) -> Iterator[type[CallError]]:
    if action.confirm or action.may_ask:
        yield from (InputRequired, Declined)
    if action.idempotency_key:
        yield from (KeyReused, InProgress)
    if action.item is not None:
        yield ResultTooLarge


def _add_abilities(operation: Schema, action: ActionSpec, components: Components) -> None:
    def header(name: str, description: str, **limits: int) -> None:
        parameter = {"name": name, "in": "header", "description": description, "schema": TEXT | limits}
        operation.setdefault("parameters", []).append(parameter)

    responses = operation["responses"]
    if action.confirm or action.may_ask:
        header("Actum-State", "The `state` of the `InputRequired` that this request answers.")
        header("Actum-Answers", 'The answers by key, as JSON: `{"confirm": {"action": "accept"}}`.')
    if action.idempotency_key is True:
        header(
            "Idempotency-Key", "A repeat with this key gets the first outcome.", minLength=1, maxLength=255
        )
    if action.idempotency_key:
        replayed = {"description": "`true` if this is an earlier call's outcome.", "schema": TEXT}
        responses["200"]["headers"] = {"Idempotent-Replayed": replayed}
        responses["409"]["headers"] = _HEADERS[429]
    if action.item is not None:
        responses["200"]["description"] = (
            "An `item` event for each item, and then `end`, or `error` with a failure object. "
            f"With `Accept: application/json`, a list of up to {action.max_items} items."
        )
        event = object_with(event={"enum": ["item", "end", "error"]}, data=TEXT)
        events = {"schema": event, "x-itemSchema": components.place(action.item.schema)}
        responses["200"]["content"] = {"text/event-stream": events, **responses["200"]["content"]}


def _allow_refusals(responses: Schema) -> None:
    about = "The application's own refusal. FastAPI's has `detail`, unless an exception handler changes it."
    for status in "401", "403":
        ours = responses[status]["content"]["application/json"]["schema"]
        theirs = {"type": "object", "description": about, "properties": {"detail": {}}}
        responses[status]["content"] = json_content({"anyOf": [ours, theirs]})
        responses[status]["description"] += f"\n\n{about}"


def _summary(cls: type[CallError]) -> str:
    """A docstring's first paragraph, unless that names things which only Python has."""
    return cls.message if "`" in (text := (inspect.getdoc(cls) or "").partition("\n\n")[0]) else text


def _built_in(cls: type[CallError]) -> Schema:
    if cls is InvalidInput:
        path = {"type": "array", "items": {"type": ["string", "integer"]}}
        value = object_with(issues={"type": "array", "items": object_with(path=path, message=TEXT)})
    elif cls is InputRequired:
        question = object_with(message=TEXT, schema={"type": "object"})
        value = object_with(questions={"type": "object", "additionalProperties": question}, state=TEXT)
    else:
        value = (
            object_with(ref=TEXT)
            if cls.kind == "system" and cls is not ResultTooLarge
            else object_with(reason=TEXT)
        )
    return _failure(cls.kind, cls.code, cls.message, value)


def _failure(kind: str, code: str, message: str, value: Schema) -> Schema:
    """The schema of a failure object."""
    fields = {key: each for key, each in value.items() if key not in ("$defs", "title")}
    schema = object_with(
        kind={**TEXT, "const": kind},
        code={**TEXT, "const": code},
        message={**TEXT, "examples": [message]},
        value=fields,
    )
    return {"title": code, **schema, "$defs": value.get("$defs", {})}
