"""Checking `route=` and the options that go with it.

Each function raises `ValueError`, which says what is wrong and how to mend it.
"""

import re
from collections.abc import Mapping
from typing import Any

from actum._core.action.route import PathTemplate, RouteSpec
from actum._core.action.spec import ActionSpec
from actum._core.schema.text import fields_of, text_fields

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_DIRECTIVE = (
    r"public|private|no-cache|no-store|no-transform|must-revalidate|proxy-revalidate|immutable"
    r"|(?:max-age|s-maxage|stale-while-revalidate|stale-if-error)=[0-9]+"
)


def read_route(options: Mapping[str, Any]) -> RouteSpec | None:
    """The route that the options declare, if they declare one."""
    if (text := options.get("route")) is None:
        for option in "cache", "status", "body":
            if options.get(option) is not None:
                raise ValueError(f"{option}= is for a route. Give route= too, such as 'GET /orders/{{id}}'")
        return None
    if not options.get("http", True):
        raise ValueError("it has both route= and http=False. Keep one of them")
    method, _, path = text.partition(" ")
    if method not in _METHODS:
        raise ValueError(
            f"route is {text!r}. Give one of {', '.join(_METHODS)} and a path, as in 'GET /orders/{{id}}'"
        )
    try:
        template = PathTemplate(path.strip())
    except ValueError as error:
        raise ValueError(f"the route {text!r} {error}") from None
    cache = options.get("cache")
    return RouteSpec(
        method=method,
        path=template,
        status=options.get("status") or 200,
        cache=None if cache is None else _cache_control(cache),
        body=options.get("body"),
    )


def _cache_control(given: str) -> str:
    """It is `private` unless it says `public`, so that no proxy gives one caller's answer to another."""
    directives = [each.strip().lower() for each in given.split(",")]
    if unknown := [each for each in directives if not re.fullmatch(_DIRECTIVE, each)]:
        raise ValueError(
            f"cache has {unknown[0]!r}. Give a Cache-Control value, such as 'private, max-age=30'"
        )
    is_public = "public" in directives
    if is_public and "private" in directives:
        raise ValueError("cache has both public and private. Keep one of them")
    if not is_public and any(each.startswith("s-maxage") for each in directives):
        raise ValueError(
            "cache has s-maxage, which is for caches that callers share. Add public, or use max-age"
        )
    rest = [each for each in directives if each not in ("public", "private")]
    return ", ".join(["public" if is_public else "private", *rest])


def check_route(spec: ActionSpec) -> None:
    """Refuse a route that doesn't suit the action's parameters, result or abilities."""
    if (route := spec.route) is None:
        return
    if route.method == "GET" and not spec.read_only:
        raise ValueError("browsers and crawlers send a GET unasked. Give read_only=True, or use POST")
    if route.cache is not None:
        if route.method != "GET" or spec.item is not None:
            raise ValueError("only a GET that is no stream can be cached. Remove cache=")
        if spec.confirm or spec.asks:
            raise ValueError("a cached answer would skip its question. Remove cache=")
    if route.status != 200 and (route.method == "GET" or spec.item is not None):
        raise ValueError("a GET or a stream answers with 200. Remove status=")
    if route.status == 204 and spec.output.schema.get("type") != "null":
        raise ValueError("status=204 has no body, so the result would be lost. Return None, or use 200")
    _check_parameters(spec, route)


def _check_parameters(spec: ActionSpec, route: RouteSpec) -> None:
    fields = text_fields(spec.input.schema)
    if not route.has_body and spec.whole and "properties" not in fields_of(spec.input.schema):
        raise ValueError(f"{route.method} has no body, and its input has no named fields. Use POST")
    for name in route.path.names:
        if name not in fields:
            raise ValueError(f"its route has {{{name}}}, which is no parameter. Add it, or mend the route")
        if fields[name].is_list or not fields[name].is_plain:
            raise ValueError(f"the parameter {name} can't be written in a path. Make it text or a number")
    if spec.files and (route.body is not None or not route.has_body):
        raise ValueError("files are sent in a form. Use POST, PUT or PATCH, with no body=")
    if route.body is not None:
        if not route.has_body:
            raise ValueError(f"{route.method} has no body. Remove body=, or use POST")
        if route.body not in fields or route.body in route.path.names:
            raise ValueError(f"body is {route.body!r}. Give the name of a parameter that is not in the path")
    for name, field in fields.items():
        if route.in_query(name) and not field.is_plain:
            raise ValueError(
                f"the parameter {name} can't be written in the query of {route}. "
                "Make it text, a number or a list of those, or send it in a body"
            )
