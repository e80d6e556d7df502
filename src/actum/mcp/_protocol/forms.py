"""A question's form, as a client's revision can show it.

The forms of 2025-06-18 have no lists, no titled choices, only strings as choices, and defaults only for
booleans. Such a field is asked for in another way, and its answer is turned back into what was asked for.
"""

import json
from collections.abc import Mapping
from typing import Any

from actum._core.schema.walk import Schema

_HAS_LISTS = "2025-11-25"
_LABELS = ("type", "title", "description")
#: What a field of each type may say in 2025-06-18, beside its labels.
_KEYWORDS = {
    "string": ("format", "minLength", "maxLength"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": ("default",),
}


class Form:
    """`schema` is what to send. The call path still checks an answer against the question's own schema."""

    def __init__(self, asked: Mapping[str, Any], revision: str) -> None:
        self.schema = asked
        #: By each list's name: the choice that each of its checkboxes stands for.
        self._lists: dict[str, dict[str, Any]] = {}
        #: By each single choice's name: the value that each option's text stands for.
        self._options: dict[str, dict[str, Any]] = {}
        if revision >= _HAS_LISTS:
            return
        self._asked: Mapping[str, Schema] = asked.get("properties", {})
        self._required = asked.get("required", ())
        self._fields: dict[str, Schema] = {}
        for name, field in self._asked.items():
            if field.get("type") == "array":
                self._add_checkboxes(name, field)
            else:
                self._add_field(name, field)
        required = [name for name in self._required if name not in self._lists]
        self.schema = {
            "type": "object",
            "properties": self._fields,
            **({"required": required} if required else {}),
        }

    def answer(self, content: dict[str, Any]) -> dict[str, Any]:
        """What the client filled in, as an answer to the question's own form."""
        answer = dict(content)
        for name, options in self._options.items():
            if isinstance(text := answer.get(name), str):
                answer[name] = options.get(text, text)
        for name, boxes in self._lists.items():
            if name not in self._required and not boxes.keys() & answer.keys():
                continue
            ticks = {box: answer.pop(box, self._fields[box]["default"]) for box in boxes}
            # Anything but a boolean stays as it came, to be refused. Guessing could turn a "no" into a choice.
            is_clear = all(isinstance(tick, bool) for tick in ticks.values())
            answer[name] = [boxes[box] for box, tick in ticks.items() if tick] if is_clear else ticks
        return answer

    def _add_checkboxes(self, name: str, field: Schema) -> None:
        boxes = self._lists[name] = {}
        for choice, title in _choices(field.get("items", {})):
            box = f"{name}.{choice}"
            while box in self._asked or box in self._fields:
                box += "_"
            boxes[box] = choice
            self._fields[box] = {
                **{key: field[key] for key in _LABELS if key in field},
                "type": "boolean",
                "title": f"{field.get('title', name)}: {title}",
                "default": choice in (field.get("default") or ()),
            }

    def _add_field(self, name: str, field: Schema) -> None:
        kind, choices = field.get("type", "string"), _choices(field)
        keywords = _LABELS if choices else (*_LABELS, *_KEYWORDS.get(kind, ()))
        older = self._fields[name] = {key: field[key] for key in keywords if field.get(key) is not None}
        if choices:
            self._options[name] = {_text(choice): choice for choice, _ in choices}
            older |= {"type": "string", "enum": [_text(choice) for choice, _ in choices]}
            if (titles := [title for _, title in choices]) != older["enum"]:
                older["enumNames"] = titles
        if "default" not in older and field.get("default") not in (None, ""):
            # It applies if the field is left empty, so the person must still see it.
            default = f"Default: {_text(field['default'])}"
            older["description"] = (
                f"{older['description']} ({default})" if "description" in older else default
            )


def _choices(field: Schema) -> list[tuple[Any, str]]:
    """Each value that a field allows, with its title. Empty unless it lists its values."""
    if "enum" in field:
        return [(each, _text(each)) for each in field["enum"] if each is not None]
    options = [each for each in field.get("oneOf") or field.get("anyOf", ()) if "const" in each]
    return [(each["const"], each.get("title", _text(each["const"]))) for each in options]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
