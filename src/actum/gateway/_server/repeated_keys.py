"""Making sure that a server reads the same arguments as the interceptors did.

Arguments reach a server as they were written. Of {"path": "/etc", "path": "/tmp"} an interceptor sees the last
value, and some servers' parsers take the first.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from actum._core.call.invocation import Invocation
from actum._core.call.request import Call
from actum._core.errors import InvalidInput


class RefuseRepeatedKeys:
    """An interceptor, which goes before the user's own."""

    reads_result = False

    async def __call__(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        assert isinstance(call, Invocation)
        json.loads(call.payload, object_pairs_hook=_check_object, parse_int=str, parse_float=str)
        return await proceed()


def _check_object(pairs: list[tuple[str, object]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise InvalidInput([{"path": [], "message": f"The key {key[:80]!r} is written twice. Keep one."}])
        seen.add(key)
