"""Keeping an entry from sharing the login of another one with the same URL."""

from dataclasses import replace

from actum.gateway._config.launch import ExpandedRemote


def with_own_account(name: str, server: ExpandedRemote) -> ExpandedRemote:
    """An entry that names no `account` has the one of its own name. Stored logins depend on this.

    In a client, each entry has a login of its own. That is how people use two accounts on one server.
    """
    return replace(server, oauth={"account": name, **server.oauth})
