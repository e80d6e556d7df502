"""How a program that may write to a project's folder could get its code run outside its sandbox."""

import os
from pathlib import Path, PurePath

from actum._os.sandbox.grants import Sandbox
from actum._os.sandbox.paths import real

#: Editors and MCP clients start the commands that they find in these.
_CLIENTS_SETTINGS = (".mcp.json", ".cursor", ".vscode", ".codex", ".claude", ".gemini")
_GATEWAYS_FILES = ("actum-gateway.json", "actum-gateway.lock", "approvals.json", ".actum")


def settings_in(folder: Path) -> list[Path]:
    """The clients' and the gateway's settings that this real folder has. They stay read-only."""
    paths = (folder / name for name in (*_CLIENTS_SETTINGS, *_GATEWAYS_FILES))
    # A link here may be the program's own work, and mounting it would show what it points to.
    return [each for each in paths if os.path.exists(each) and not os.path.islink(each)]


def holds_project(folder: Path, workspace: Path) -> bool:
    """Whether a client is likely to look for its settings in the folder, or below it."""
    folder = real(folder)
    return (
        real(workspace).is_relative_to(folder)
        or folder.name in _CLIENTS_SETTINGS
        or bool(settings_in(folder))
    )


def cautions_about(sandbox: Sandbox, *, may_write_to_project: bool) -> list[str]:
    """What to tell whoever approves the sandbox."""
    lines = []
    if any(PurePath(each).name == ".git" for each in sandbox.write):
        lines.append("By writing to .git, it could make your own git run its code.")
    if may_write_to_project:
        lines.append(
            "Where it can write to a project's own folder, it could add a file such as .mcp.json, "
            "and so make your editor run its code outside the sandbox."
        )
    return lines
