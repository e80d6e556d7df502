"""A computed field has no value until it is written, so the serializer is what converts and checks it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pydantic_core import SchemaSerializer, SchemaValidator, ValidationError

from actum._core.codec.core_schema import Node, definitions_of, rewrite
from actum._core.codec.issues import issues
from actum._core.codec.output import validators
from actum._core.codec.rebuilding import serializer_of
from actum._core.errors import describe

Convert = Callable[[Node, Any], Any]


def checking_serializer(schema: Any, convert: Convert | None = None) -> SchemaSerializer:
    """It refuses a computed value that breaks its type, after `convert` if there is one."""
    definitions = list(definitions_of(schema).values())

    def checked(field: Node) -> Node:
        write = {
            "type": "function-plain",
            "function": _Check(field, definitions, convert).check,
            "return_schema": rewrite(field["return_schema"], change),
        }
        return {**field, "return_schema": {"type": "any", "serialization": write}}

    def change(node: Node) -> Node:
        if node.get("computed_fields"):
            node["computed_fields"] = list(map(checked, node["computed_fields"]))
        return node

    return serializer_of(rewrite(schema, change))


class _Check:
    def __init__(self, field: Node, definitions: list[Node], convert: Convert | None) -> None:
        self._name, self._declared = field["property_name"], field["return_schema"]
        self._definitions, self._convert = definitions, convert

    def check(self, value: Any) -> Any:
        if self._convert:
            value = self._convert(self._declared, value)
        if not isinstance(value, Iterator):  # The checker would use it up.
            try:
                self._checker.validate_python(value, strict=False)
            except ValidationError as error:  # Its own text quotes the value.
                raise ValueError(f"{self._name}: {describe(issues(error))}") from None
        return value

    @cached_property
    def _checker(self) -> SchemaValidator:
        whole = {"type": "definitions", "schema": self._declared, "definitions": self._definitions}
        return validators.checker(whole)
