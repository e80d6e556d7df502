"""Telling a caller that a server no longer has what it kept for that caller.

A server doesn't say whether it keeps anything for a session. So whoever has had a session closed to make room
for another is told so once, by a failure of its next call, and never goes on as if nothing had happened.
"""

from collections.abc import Hashable

from actum._core.action.declared_errors import Failed
from actum._core.action.outcome import Failure

#: The size of the filter, and how many of its bits stand for one owner.
_BITS, _BITS_OF_ONE = 2**27, 8
#: How many owners are known to have been told. An earlier one may be told again.
_MOST_TOLD = 10_000


class FormerOwners:
    """All whose session was closed and who have yet to be told, in 16 MiB however many they are.

    It is a Bloom filter, so it forgets nobody. Its only mistake is to take a newcomer for one of them, which
    happens to about one in 600 once it holds ten million.
    """

    def __init__(self) -> None:
        self._bits = bytearray()
        #: Nothing can be taken out of the filter, so these are the exceptions to it, the oldest first.
        self._told: dict[Hashable, None] = {}

    def add(self, owner: Hashable) -> None:
        self._told.pop(owner, None)
        self._bits = self._bits or bytearray(_BITS // 8)
        for byte, bit in _places_of(owner):
            self._bits[byte] |= 1 << bit

    def note_told(self, owner: Hashable) -> None:
        self._told[owner] = None
        if len(self._told) > _MOST_TOLD:
            del self._told[next(iter(self._told))]

    def __contains__(self, owner: Hashable) -> bool:
        if not self._bits or owner in self._told:
            return False
        return all(self._bits[byte] & 1 << bit for byte, bit in _places_of(owner))


def _places_of(owner: Hashable) -> list[tuple[int, int]]:
    return [divmod(hash(f"{number} {hash(owner)}") % _BITS, 8) for number in range(_BITS_OF_ONE)]


def state_is_lost(server: str) -> Failure:
    """It is no `Unavailable`, since a client may repeat a call after that without a word to anyone."""
    error = Failed(
        f"Your earlier session with {server} was closed, and whatever the server remembered in it is lost. "
        "This call did not run. Repeat any earlier steps that it depends on, and then call again."
    )
    return Failure(error, may_have_run=False)
