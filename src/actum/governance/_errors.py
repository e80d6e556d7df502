"""What can go wrong in approval."""


class ApprovalError(Exception):
    """An operator's request was refused, and nothing changed."""


class StoreError(Exception):
    """The store can't be reached, read or written."""


class StoreDamaged(StoreError):
    """The store holds something that Actum did not write. The message names the place."""


def check_version(found: object, known: int, store: str) -> None:
    if isinstance(found, int) and found > known:
        raise StoreError(
            f"{store} has format version {found}, and this Actum knows only version {known}. "
            "Upgrade Actum. The store was left untouched."
        )
    if found != known:
        raise StoreDamaged(f"{store} is damaged: its format version is {found!r}, not {known}.")
