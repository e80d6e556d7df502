"""How many files and connections the process may have open."""

import sys


def descriptor_limit() -> int:
    """What `ulimit -n` says, or `sys.maxsize` where there is no limit."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
