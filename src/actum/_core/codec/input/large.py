"""Validating JSON from outside, so that refusing it takes about as much memory as accepting it.

pydantic lists every error, each with its own copy of the JSON that it is about. That is harmless only for
small JSON. Anything larger goes to a judge, which gives the same verdict and keeps almost no errors. If the
judge refuses it, an explainer finds the reasons. That one reads Python objects, which errors share instead
of copying. Both stop at a collection's first bad item.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from pydantic_core import PydanticCustomError, SchemaValidator, ValidationError
from pydantic_core.core_schema import no_info_before_validator_function as before
from pydantic_core.core_schema import no_info_wrap_validator_function as around

from actum._core.codec.core_schema import (
    ARRAYS,
    MAPS,
    OBJECTS,
    Node,
    all_nodes,
    definitions_of,
    input_keys,
    is_recursive,
    map_fields,
    members,
    named_fields,
    replaced,
    rewrite,
    without,
)
from actum._core.codec.input.cost import is_mostly_brackets, is_slow_to_choose
from actum._core.codec.input.unions import copies_to_choose, discriminated
from actum._core.codec.issues import LONGEST_KEY, MOST_LISTED, first_errors
from actum._core.codec.rebuilding import validator_of

#: Up to this many bytes, every issue is found, unless the type is wide or recursive.
_SMALL = 16 * 1024
#: Small JSON's errors may copy about this many bytes of it. As Python objects those take 30 times as much.
_MOST_COPIED = 256 * 1024
_SCALARS = {"str", "int", "float", "bool"}
_RECORDS = OBJECTS | {"named-tuple"}
#: These would accept a missing field's stand-in, or show it to an author's code.
_TRUSTING = {"any", "function-before", "function-wrap", "function-plain"}
_ONE_ERROR = {"auto_collapse": False, "custom_error_type": "no", "custom_error_message": "no"}
_MOST_UNDER_A_KEY = 10
_NO_REASON = PydanticCustomError("invalid", "Input is not valid. Send less of it to see why")
_TOO_DEEP = PydanticCustomError(
    "too_deep",
    "Input is not valid, or is too large and deep to be read without tags. Send each object's tag, or send less",
)


class Decoder:
    def __init__(
        self, schema: Any, config: Any = None, quick: Callable[[], Node | None] | None = None
    ) -> None:
        """`quick` is for a caller's input. It gives the schema as `by_sent_tags` makes it."""
        self._schema, self._config, self._quick = discriminated(schema), config, quick
        #: `validate_json`, for JSON that is known to have no more than `most_small` bytes.
        self.validate_small = validator_of(self._schema, config).validate_json

    def validate_json(self, data: bytes) -> Any:
        """Raises `ValidationError`."""
        if len(data) <= self.most_small:
            return self.validate_small(data)
        if self._copies_at_each_level:
            if self._quick_judge and (value := self._quick_judge.validate_json(data)) is not _NO_REASON:
                return value
            if is_slow_to_choose(data):
                raise _refusal(_TOO_DEEP, data)
        if (value := self._judge.validate_json(data)) is not _NO_REASON:
            return value
        if not is_mostly_brackets(data):
            self._explainer.validate_json(data)
        raise _refusal(_NO_REASON, data)

    @cached_property
    def most_small(self) -> int:
        """The size up to which all of the errors take little memory."""
        copies = _most_errors(self._schema)
        has_long_paths = any(_is_map_of_containers(node) for node in all_nodes(self._schema))
        if has_long_paths or is_recursive(self._schema):
            # Each error also copies the keys above it, or each level copies all below it: size times size.
            return math.isqrt(32 * _MOST_COPIED // copies)
        return min(_SMALL, _MOST_COPIED // copies)

    @cached_property
    def _judge(self) -> SchemaValidator:
        return self._judge_of(self._schema)

    @cached_property
    def _copies_at_each_level(self) -> bool:
        return self._quick is not None and is_recursive(self._schema) and copies_to_choose(self._schema)

    @cached_property
    def _quick_judge(self) -> SchemaValidator | None:
        """It also refuses some valid JSON, which the other judge then takes."""
        quick = None if self._quick is None else self._quick()
        return None if quick is None else self._judge_of(quick)

    def _judge_of(self, schema: Node) -> SchemaValidator:
        judge = rewrite(rewrite(schema, _cheaply_missing), _one_error)
        judge = {"type": "default", "schema": judge, "on_error": "default", "default": _NO_REASON}
        return validator_of(judge, self._config)

    @cached_property
    def _explainer(self) -> SchemaValidator:
        explainer = before(lambda value: value, rewrite(self._schema, _explaining))
        return validator_of(explainer, self._config)


def _refusal(error: PydanticCustomError, data: bytes) -> ValidationError:
    return ValidationError.from_exception_data("JSON", [{"type": error, "input": data}])


def _most_errors(schema: Node) -> int:
    """About how many errors may be about one part of a value, going round a recursive type once."""
    definitions = definitions_of(schema)
    counted: dict[str, int] = {}

    def count(node: Any) -> int:
        if isinstance(node, list):
            return max(map(count, node), default=0)
        kind = node.get("type")
        if kind == "definition-ref":
            if (name := node["schema_ref"]) not in counted:
                counted[name] = 1
                counted[name] = count(definitions[name])
            return counted[name]
        if kind in _RECORDS:
            fields = [each["schema"] for each in named_fields(node).values()]
            return sum(each["type"] != "default" for each in fields) + max(1, count(fields))
        if kind == "union":
            return sum(map(count, members(node)))
        if kind == "tagged-union":
            return count(members(node))
        inner = [value for key, value in node.items() if key.endswith("schema") or key == "steps"]
        return (len(node["items_schema"]) if kind == "tuple" else 0) + max(1, count(inner))

    return count(schema)


def _is_map_of_containers(node: Node) -> bool:
    values = node.get("values_schema" if node["type"] in MAPS else "extras_schema")
    return values is not None and values["type"] not in (*_SCALARS, "any")


def _cheaply_missing(node: Node) -> Node:
    """A missing field's error copies the whole object. So it gets the default `...`, whose error copies nothing."""

    def field(_: str, declared: Node) -> Node:
        is_optional = False in (declared.get("required"), declared.get("init"))
        if is_optional or _has_default(declared["schema"]):
            return declared
        optional = {"required": False} if node["type"] == "typed-dict" else {}
        return {**declared, "schema": _with_bad_default(declared["schema"]), **optional}

    if node["type"] in _RECORDS:
        node = map_fields(node, field)
    elif node["type"] == "tuple" and node.get("variadic_item_index") is None:
        items = [each if _has_default(each) else _with_bad_default(each) for each in node["items_schema"]]
        node = {**node, "items_schema": items}
    # A field that refers to a definition relies on that to refuse the default.
    return _refusing_default(node) if "ref" in node else node


def _has_default(node: Node) -> bool:
    return node["type"] == "default" and ("default" in node or "default_factory" in node)


def _with_bad_default(node: Node) -> Node:
    return {"type": "default", "schema": _refusing_default(node), "default": ..., "validate_default": True}


def _refusing_default(node: Node) -> Node:
    """The same type, which refuses `...` before any code of an author's sees it. JSON stays JSON."""
    kind = node["type"]
    if kind in _TRUSTING:
        return replaced(node, dict(before(_present, without(node, "ref"))))
    if kind == "union":
        return {**node, "choices": [_refusing_default(each) for each in members(node)]}
    if kind == "chain":
        return {**node, "steps": [_refusing_default(node["steps"][0]), *node["steps"][1:]]}
    for hook in ("discriminator", "missing"):  # A tagged union's function, and an enum's `_missing_`.
        if callable(function := node.get(hook)):
            return {**node, hook: _skipping_default(function)}
    if kind == "json":
        return node
    inner = ("schema", "json_schema", "python_schema", "lax_schema", "strict_schema")
    return {**node, **{key: _refusing_default(node[key]) for key in inner if key in node}}


def _present(value: Any) -> Any:
    if value is ...:
        raise ValueError("Field required")
    return value


def _skipping_default(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is ... else function(value)


def with_few_errors(node: Node) -> Node:
    """For a validator that reads Python objects: a collection that reports only a little of its first bad item."""

    def briefly(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            if error.error_count() <= _MOST_UNDER_A_KEY:
                raise
            raise first_errors(error, _MOST_UNDER_A_KEY) from None

    return _around_values(_stopping_early(node), lambda values: dict(around(briefly, values)))


def _around_values(node: Node, wrap: Callable[[Node], Node]) -> Node:
    """Wraps a map's values, where one may have many errors. Each of those would hold a copy of the key."""
    if not _is_map_of_containers(node):
        return node
    key = "values_schema" if node["type"] in MAPS else "extras_schema"
    return {**node, key: wrap(node[key])}


def _stopping_early(node: Node) -> Node:
    return {**node, "fail_fast": True} if node["type"] in ARRAYS | MAPS else node


def _one_error(node: Node) -> Node:
    node = _around_values(_stopping_early(node), _as_one)
    if node["type"] in _RECORDS:
        return replaced(node, _as_one(without(node, "ref")))
    return {**node, **_ONE_ERROR} if node["type"] == "union" else node


def _as_one(node: Node) -> Node:
    """Unlike "custom-error", a union lets a validator's crash through."""
    return {"type": "union", "choices": [node], "mode": "left_to_right", **_ONE_ERROR}


def _explaining(node: Node) -> Node:
    """Not strict where Python's rule isn't JSON's: a string may be a date, or an integer that is a key."""
    if "keys_schema" in node:
        node["keys_schema"] = rewrite(node["keys_schema"], lambda key: {**key, "strict": False})
    if node["type"] not in _SCALARS | OBJECTS:
        node = {**node, "strict": False}
    node = with_few_errors(node)
    if node["type"] in MAPS:
        return replaced(node, dict(before(_with_short_keys, without(node, "ref"))))
    if node["type"] not in _RECORDS:
        return node
    known = {key for name, each in named_fields(node).items() for key in input_keys(name, each)}
    most = len(known) + 10

    def briefly(value: Any, validate: Callable[[Any], Any]) -> Any:
        if isinstance(value, dict) and len(value) > most:  # Each unknown key may be an error.
            value = {key: value[key] for index, key in enumerate(value) if key in known or index < most}
        try:
            return validate(_with_short_keys(value))
        except ValidationError as error:
            if error.error_count() <= MOST_LISTED:
                raise
            raise first_errors(error, MOST_LISTED) from None

    return replaced(node, dict(around(briefly, without(node, "ref"))))


def _with_short_keys(value: Any) -> Any:
    """Each error under a key holds a copy of that key."""
    if isinstance(value, dict) and any(isinstance(key, str) and len(key) > LONGEST_KEY for key in value):
        return {key[:LONGEST_KEY] if isinstance(key, str) else key: each for key, each in value.items()}
    return value
