"""A server's reach in its review: saying what it is, and proposing a sandbox for a server that has none."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from actum._os.sandbox.bubblewrap import working_bubblewrap
from actum._os.sandbox.cautions import cautions_about, holds_project
from actum._os.sandbox.code import script_of
from actum._os.sandbox.grants import Sandbox, SandboxError
from actum._os.sandbox.proposal import proposed
from actum._os.terminal import say, visible
from actum.gateway._config.launch import ExpandedCommand, Expansion, Launch
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Command, Server
from actum.gateway._lock.review import why_a_sandbox_would_break

#: These only ask a daemon to run the server, so a sandbox around them would confine nothing.
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl")


def reach_lines(server: Server) -> list[str]:
    """Safe to print."""
    if not isinstance(server, Command):
        return []
    if server.sandbox is not None:
        return [f"reach: {each}" for each in _grant_lines(server.sandbox, server)]
    return ["reach: no sandbox. Its command runs with your permissions, over all your files and the network."]


def _grant_lines(sandbox: Sandbox, server: Server) -> list[str]:
    lines = ["a sandbox, with the system's files, its own code and a home of its own"]
    lines += [f"reads {_listed(sandbox.read)}"] if sandbox.read else []
    lines += [f"reads and writes {_listed(sandbox.write)}"] if sandbox.write else []
    if isinstance(sandbox.network, str):
        lines.append(
            "no network" if sandbox.network == "none" else "any network, this machine's own ports included"
        )
    else:
        lines.append(f"connects to {', '.join(sandbox.network)}")
    return [visible(each) for each in [*lines, *_notes_on_files(sandbox, server)]]


def _notes_on_files(sandbox: Sandbox, server: Server) -> list[str]:
    expansion = Expansion(server)
    try:
        read, write = (
            {os.fspath(each): Path(expansion.path(os.fspath(each))) for each in paths}
            for paths in (sandbox.read, sandbox.write)
        )
    except ConfigError:  # Such a server isn't started, and the message says why.
        return []
    workspace = Path(expansion.workspace)
    writes_to_project = any(holds_project(each, workspace) for each in write.values())
    notes = cautions_about(sandbox, may_write_to_project=writes_to_project)
    for written, folder in write.items():
        if os.path.exists(folder / ".git") and folder / ".git" not in write.values():
            notes.append(
                f"Its .git stays read-only. To let it commit, grant {_listed([f'{written}/.git'])} too."
            )
    if any(holds_project(each, workspace) for each in [*read.values(), *write.values()]):
        notes.append("It can read any secret in the project, as in a .env file or a client's own mcp.json.")
    return notes


def _listed(paths: Sequence[str | os.PathLike[str]]) -> str:
    return ", ".join(json.dumps(os.fspath(each), ensure_ascii=False) for each in paths)


def proposal_for(launch: Launch) -> Sandbox | None:
    """None if it has a sandbox, or if none would work here."""
    server = launch.server
    if not isinstance(server, Command) or server.sandbox or Path(server.command).name in _CONTAINER_TOOLS:
        return None
    try:
        working_bubblewrap()
        program = launch.expand()
    except (SandboxError, ConfigError):
        return None
    assert isinstance(program, ExpandedCommand)
    values = [
        *program.args,
        *(program.env[name] for name in [*server.env, *launch.from_file] if name != "PATH"),
    ]
    script = script_of(program.command, program.args, program.cwd)
    return proposed(values, script, Path(program.cwd), Path(server.workspace or "."))


def ask_for_sandbox(launch: Launch) -> Sandbox | None:
    """The sandbox that the person at the terminal wants in its entry, if any. Raises `click.Abort`."""
    if not sys.stdin.isatty() or (sandbox := proposal_for(launch)) is None:
        return None
    say("  Its entry suggests this sandbox. Add the hosts that it calls, if any. It gets a home of its own,")
    say("  /actum/home, so it won't find what it has kept under your ~. Its code will be read-only.")
    assert isinstance(launch.server, Command)
    if any(each.startswith("~") for each in [*launch.server.args, *launch.server.env.values()]):
        say("    (In a sandbox, ~ is the server's own home. In its entry, write ${userHome} for yours.)")
    if any(
        holds_project(Path(launch.path_of(os.fspath(each))), Path(launch.path_of(".")))
        for each in sandbox.read
    ):
        say(
            "  It may only read a project's own folder. If it must write, choose c and grant a folder inside."
        )
    if objections := why_a_sandbox_would_break(launch):
        say(click.style("\n".join(objections), fg="yellow"))
    while True:
        say("\n".join(f"    {each}" for each in _grant_lines(sandbox, launch.server)))
        choices = click.Choice(["y", "c", "n"], case_sensitive=False)
        answer = click.prompt(
            "  Use that sandbox (y), change it (c), or go without (n)?",
            "n" if objections else "y",
            type=choices,
            show_choices=False,
        )
        if answer != "c":
            return sandbox if answer == "y" else None
        try:
            sandbox = _changed(sandbox)
        except ValueError as error:
            say(f"  {visible(str(error))}")


def _changed(sandbox: Sandbox) -> Sandbox:
    def ask(question: str, now: Sequence[str | os.PathLike[str]]) -> list[str]:
        written = shlex.join(os.fspath(each) for each in now) or "none"
        words = shlex.split(click.prompt(f"    {question} [{visible(written)}]", written, show_default=False))
        return [] if words == ["none"] else words

    say("  Give each list as a shell would take it, or write none. Enter keeps what is shown.")
    read, write = ask("Paths to read", sandbox.read), ask("Paths to write", sandbox.write)
    hosts = ask("Hosts, or any", [sandbox.network] if isinstance(sandbox.network, str) else sandbox.network)
    return Sandbox(read=read, write=write, network="any" if hosts == ["any"] else hosts)
