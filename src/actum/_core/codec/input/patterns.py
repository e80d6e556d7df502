"""Regular expressions that a caller sends. No other call runs while Python compiles one, so the work is limited.

The limit is for all of the patterns of one input. Work is counted in plain characters, each of which takes a
few microseconds. A class takes longer, and Python goes through a range such as `[a-\\uffff]` one by one.
"""

import re
from contextvars import ContextVar
from typing import Any

from actum._core.codec.core_schema import Node

_MOST_WORK = 30_000
_PATTERN, _CLASS, _WIDE_RANGE = 10, 40, 2000
#: The end of a range that may lie past Latin-1.
_WIDE_END = re.compile(r"-(?:\\?[^\x00-\xff]|\\[uUN])")


class Compiled:
    """The patterns of one input so far. One that is validated twice counts once, since Python caches it."""

    def __init__(self) -> None:
        self.patterns: set[str] = set()
        self.work = 0


#: That of the input that is being decoded.
COMPILED: ContextVar[Compiled] = ContextVar("compiled")


def is_pattern(node: Node) -> bool:
    function = node["function"]["function"] if node["type"] == "function-plain" else None
    is_pydantics = str(getattr(function, "__module__", "")).startswith("pydantic.")
    return is_pydantics and getattr(function, "__name__", "").startswith("pattern_")


def affordable(pattern: Any) -> Any:
    """Raises `ValueError` if compiling this pattern too would pass the limit."""
    compiled = COMPILED.get(None) or Compiled()
    if isinstance(pattern, str) and pattern not in compiled.patterns:
        wide_ranges = sum(1 for _ in _WIDE_END.finditer(pattern))
        work = _PATTERN + len(pattern) + _CLASS * pattern.count("[") + _WIDE_RANGE * wide_ranges
        if compiled.work + work > _MOST_WORK:
            raise ValueError(
                "The regular expressions would take too long to compile. Send fewer or simpler ones"
            )
        compiled.patterns.add(pattern)
        compiled.work += work
    return pattern
