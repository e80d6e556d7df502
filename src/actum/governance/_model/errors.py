"""What can go wrong in approval."""

from collections.abc import Sequence

from actum.governance._model.record import Record


class ApprovalError(Exception):
    """The governor refused an operator's request, such as to approve an unknown digest. Nothing changed."""


class StateChanged(ApprovalError):
    """Your decision was refused, because someone else decided on the service after you read its token.

    Only a request with `expected=` raises it. Nothing changed.

    Attributes:
        name: The service's name.
        records: The decisions made since then, oldest first.
        token: The service's token now. Pass it as `expected=` to go ahead in spite of them.
    """

    def __init__(self, message: str, name: str = "", records: Sequence[Record] = (), token: str = "") -> None:
        super().__init__(message)
        self.name, self.records, self.token = name, list(records), token


class StoreError(Exception):
    """The approval store can't be reached, read or written. The message says why."""


class StoreDamaged(StoreError):
    """The approval store holds something that Actum did not write. The message names the place."""


def check_version(found: object, known: int, store: str) -> None:
    if isinstance(found, int) and found > known:
        raise StoreError(
            f"{store} has format version {found}, and this Actum knows only version {known}. "
            "Upgrade Actum. The store was left untouched."
        )
    if found != known:
        raise StoreDamaged(f"{store} is damaged: its format version is {found!r}, not {known}.")
