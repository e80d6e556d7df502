"""Two settings that are in no approval, though an edit of them could loosen what a review agreed to.

One is `rate`. The other is the env file's path, since another file may have the same names with other secrets.
With the default store, this machine remembers both from each review, and holds an entry to them until the next.
"""

import os
from dataclasses import replace

from actum._os.terminal import visible
from actum.gateway._config.client_file import Config, review_command
from actum.gateway._config.server import Command, Server
from actum.governance import Governor
from actum.governance._locally_accepted import LocallyAcceptedGovernor
from actum.governance._store.accepted import Reviewed


def settings_of(server: Server) -> Reviewed:
    env_file = server.env_file if isinstance(server, Command) else None
    return Reviewed(rate=server.rate, env_file=os.fspath(env_file) if env_file else None)


def last_reviewed(config: Config, governor: LocallyAcceptedGovernor) -> dict[str, Reviewed]:
    """By server. One that this machine has never approved has its settings as they are."""
    now = {name: settings_of(server) for name, server in config.servers.items()}
    return governor.reviewed(config.path.name, now=now)


def changes_since(before: Reviewed, server: Server) -> dict[str, str]:
    """By key, a sentence on each change that needs a review. A setting that is new needs none."""
    now, changes = settings_of(server), {}
    if before.rate is not None and now.rate != before.rate:
        changes["rate"] = f"Its rate has changed from {before.rate} to {now.rate or 'none'}."
    if before.env_file is not None and now.env_file not in (None, before.env_file):
        changes["env_file"] = f"Its env file has changed from {before.env_file} to {now.env_file}."
    return {key: visible(text) for key, text in changes.items()}


def as_reviewed(config: Config, governor: Governor) -> tuple[Config, dict[str, str]]:
    """What may serve of the file, and what to tell the operator of each server that keeps an earlier rate."""
    if not isinstance(governor, LocallyAcceptedGovernor):
        return config, {}
    servers, refused, notices = dict(config.servers), dict(config.refused), {}
    fix = f"Run: {review_command(config.path, None)}"
    for name, before in last_reviewed(config, governor).items():
        changes = changes_since(before, servers[name]) if name in servers else {}
        if "env_file" in changes:
            refused[name] = f"{changes['env_file']} {fix}"
            del servers[name]
        elif "rate" in changes:
            notices[name] = f"{changes['rate']} The old one holds until a review. {fix}"
            servers[name] = replace(servers[name], rate=before.rate)
    return replace(config, servers=servers, refused=refused), notices
