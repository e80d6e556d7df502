"""Input that is small as JSON, but would take too much memory or time to decode, even if it is valid.

`{},` is three bytes, and a model with fifty defaults is two thousand. And in a recursive type, pydantic may
copy a value once for each level above it. Both are judged before decoding, by counting brackets and commas.
"""

from array import array
from itertools import accumulate
from typing import Any

from actum._core.codec.core_schema import (
    ARRAYS,
    MAPS,
    OBJECTS,
    Node,
    all_nodes,
    definitions_of,
    is_recursive,
    named_fields,
    references,
)
from actum._core.errors import InvalidInput

#: The limits are those of input of this size. For larger input they grow in step with it.
_USUAL_SIZE = 4 * 1024 * 1024
#: The most bytes that the decoded values may take, by estimate: those of one call, and those of all calls together.
MOST_MEMORY = 320 * 1024 * 1024
#: An input that takes less than this is left out of the budget that calls share.
UNCOUNTED = 128 * 1024
_ROUGHLY_COUNTED = 1024 * 1024
#: The most that the depths of all commas and brackets may add up to.
_MOST_NESTING = 32 * 1024 * 1024
_MOST_NESTING_TO_CHOOSE = 8 * 1024 * 1024
_FEW_BRACKETS, _BYTES_PER_BRACKET = 20_000, 8
#: The most levels that pydantic's parser reads.
_DEEPEST = 200

# About how many bytes each of these takes in CPython.
_INSTANCE, _FIELD, _EMPTY_COLLECTION, _PARSED_VALUE = 450, 30, 70, 250
_PLAIN_OBJECT = 160
_ARRAY = {"deque": 800, "set": 250, "frozenset": 250}

_PIECE = 8 * 1024
#: By how much each mark changes the depth, as a signed byte.
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_NO_MARK = bytes(set(range(256)) - set(b"[{]},"))
_NO_MARK_OR_QUOTE = _NO_MARK.replace(b'"', b"")


class BulkLimit:
    def __init__(self, schema: Node) -> None:
        self._is_recursive = is_recursive(schema)
        repeated = all_nodes(schema) if self._is_recursive else _in_collections(schema)
        self._per_object = max(
            (_record_size(each) for each in repeated if each["type"] in OBJECTS), default=0
        )
        self._per_array = max(map(_array_size, repeated), default=0)
        self._per_value = max(map(_value_size, repeated), default=0)
        per_byte = max(self._per_object, self._per_array) + self._per_value + _PLAIN_OBJECT
        #: Input of up to this many bytes can't pass a limit or cost much, so it needs no `weigh`.
        self.harmless = UNCOUNTED // per_byte
        self._per_bracket = max(self._per_object + _PLAIN_OBJECT, self._per_array + _EMPTY_COLLECTION)

    def is_cheap(self, payload: bytes) -> bool:
        """True only if it takes too little memory to be counted. This is many times quicker than `weigh`."""
        size = len(payload)
        if size <= self.harmless:
            return True
        # Commas aren't counted: JSON can't have more than one value in every two bytes.
        spare = UNCOUNTED - size // 2 * (self._per_value + _FIELD)
        if spare < 0:
            return False
        # `replace` skips to each bracket, where `count` would look at every byte.
        brackets = size - len(payload.replace(b"{", b"").replace(b"[", b""))
        return brackets * self._per_bracket <= spare

    def weigh(self, payload: bytes) -> int:
        """About how many bytes the decoded values take, besides their text. Raises `InvalidInput`."""
        may_be_deep = self._is_recursive and len(payload) * _DEEPEST > _MOST_NESTING
        # Marks inside strings only raise the estimate, so a low one needs no closer look.
        rough = sum(self._memory(payload.translate(None, _NO_MARK)))
        if not may_be_deep and rough <= _ROUGHLY_COUNTED:
            return rough
        scale, marks = _scale(payload), _marks(payload)
        typed, plain = self._memory(marks)
        if typed > MOST_MEMORY * scale:
            raise _refused("The input has too many items to hold in memory. Send them in several calls")
        if may_be_deep and _nesting(marks) > _MOST_NESTING * scale:
            raise _refused(
                "The input has too many values that are deeply nested. Send fewer, or nest them less"
            )
        return max(typed, plain)

    def _memory(self, marks: bytes) -> tuple[int, int]:
        """The bytes that it takes as the costliest parts of this type, and as plain dicts and lists."""
        objects, arrays = marks.count(b"{"), marks.count(b"[")
        values = marks.count(b",") + objects + arrays
        typed = objects * self._per_object + arrays * self._per_array + values * self._per_value
        return typed, objects * _PLAIN_OBJECT + arrays * _EMPTY_COLLECTION + values * _FIELD


def is_slow_to_choose(payload: bytes) -> bool:
    """Whether it is too deep for its size, if a union copies each object to choose a member."""
    most = _MOST_NESTING_TO_CHOOSE * _scale(payload)
    return len(payload) * _DEEPEST > most and _nesting(_marks(payload)) > most


def is_mostly_brackets(payload: bytes) -> bool:
    """Whether it is large, and each copy of it takes many times what ordinary JSON of its size would."""
    return payload.count(b"[") + payload.count(b"{") > max(_FEW_BRACKETS, len(payload) // _BYTES_PER_BRACKET)


def _scale(payload: bytes) -> float:
    return max(1, len(payload) / _USUAL_SIZE)


def _marks(payload: bytes) -> bytes:
    """The brackets and commas outside strings. It goes piece by piece, as a list of all strings would be large."""
    text = payload.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NO_MARK_OR_QUOTE)
    pieces, quotes = [], 0
    for start in range(0, len(text), _PIECE):
        parts = text[start : start + _PIECE].split(b'"')
        pieces.append(b"".join(parts[quotes % 2 :: 2]))
        quotes += len(parts) - 1
    return b"".join(pieces)


def _nesting(marks: bytes) -> int:
    return sum(accumulate(array("b", marks.translate(_STEPS))))


def _refused(message: str) -> InvalidInput:
    return InvalidInput([{"path": [], "message": message}])


def _in_collections(schema: Node) -> list[Node]:
    """The parts of a type of which one input may hold any number."""
    definitions = definitions_of(schema)
    holders = [each for each in all_nodes(schema) if each["type"] in ARRAYS | MAPS or "extras_schema" in each]
    parts = [each.get(key) for each in holders for key in ("items_schema", "values_schema", "extras_schema")]
    return all_nodes([parts, [definitions[name] for name in references(parts, definitions)]])


def _record_size(record: Node) -> int:
    """Only fields with a default count, since the input pays for each other field with its own bytes."""
    fields = [each["schema"] for each in named_fields(record).values()]
    return _INSTANCE + sum(_FIELD + _default_size(each) for each in fields if each["type"] == "default")


def _default_size(node: Node) -> int:
    """Each instance gets its own copy of a default that can change."""
    if "default_factory" in node:
        return _EMPTY_COLLECTION if node["default_factory"] in (list, dict) else _INSTANCE
    return _copy_size(node.get("default"))


def _copy_size(value: Any) -> int:
    if isinstance(value, dict | list | set):
        items = value.values() if isinstance(value, dict) else value
        return _EMPTY_COLLECTION + sum(_FIELD + _copy_size(each) for each in items)
    is_copied = type(value).__hash__ is None
    return _INSTANCE + _copy_size(getattr(value, "__dict__", None)) if is_copied else 0


def _array_size(node: Node) -> int:
    return _record_size(node) if node["type"] == "named-tuple" else _ARRAY.get(node["type"], 0)


def _value_size(node: Node) -> int:
    """For the types that make an instance of a single number or string."""
    if node.get("root_model"):
        return _INSTANCE
    return _PARSED_VALUE if node["type"] == "function-plain" else 0
