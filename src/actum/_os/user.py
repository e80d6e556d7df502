"""Who runs this process."""

import getpass


def login_name() -> str:
    """Empty for a user id that has no name, as in many containers."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
