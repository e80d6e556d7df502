"""Running npm, uv, node and docker on a server's behalf."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from actum._os.process import ProcessGroup
from actum._os.tasks import detached, outlast
from actum._os.terminal import visible
from actum.gateway._config.secrets.signs import HIDDEN, looks_random, may_be_secret
from actum.gateway._lock.cache import code_folder
from actum.gateway._lock.request import OR_UNLOCKED, LockError

_MOST_SECONDS = 900
#: The gateway's own variables that tell npm and uv where their settings, registries and caches are.
_SETTINGS = re.compile(r"npm_|uv_|pip_|pipx_|xdg_|node_auth_token\Z|netrc\Z|ssl_", re.I)
_HOW_TO_GET = {
    "npm": "It comes with Node.js: see https://nodejs.org/en/download.",
    "node": "Install Node.js: see https://nodejs.org/en/download.",
    "uv": "Install it with `pipx install uv`, or see https://docs.astral.sh/uv/.",
}


class ToolFailed(LockError):
    def __init__(self, message: str, printed: str) -> None:
        super().__init__(message)
        #: All of its standard error. Not safe to print.
        self.printed = printed


@dataclass(frozen=True)
class Tools:
    """The programs that an entry's own command would use. `tools_of` decides what they get of the entry."""

    #: The entry's command, and its folder.
    command: str
    cwd: str
    env: Mapping[str, str] = field(repr=False)
    #: Takes the server's secrets out of a line that a program has printed.
    clean: Callable[[str], str] = field(repr=False)
    #: The PATH of the server itself, which may have folders that these programs aren't taken from.
    server_path: str
    #: The values of the entry's own variables that choose an interpreter.
    interpreter_choice: tuple[str, ...] = ()
    is_for_sandbox: bool = False

    def with_settings(self, **fixed: str) -> Self:
        """With the user's settings for registries too. `fixed` wins over any spelling of its names."""
        env = {name: value for name, value in os.environ.items() if _SETTINGS.match(name)} | dict(self.env)
        folded = {name.lower() for name in fixed}
        return replace(self, env={name: env[name] for name in env if name.lower() not in folded} | fixed)

    def find(self, name: str) -> str:
        if (found := shutil.which(name, path=self.env["PATH"])) is None:
            how = _HOW_TO_GET.get(name, "Install it.")
            if self.is_for_sandbox and shutil.which(name, path=self.server_path):
                how = (
                    "It runs outside the sandbox, so one in the project or in a writable folder is not used."
                )
            raise LockError(f"{visible(name)} was not found on PATH, and this entry needs it. {how}")
        return found

    async def run(
        self, name: str, *args: str | os.PathLike[str], cwd: str | os.PathLike[str] | None = None
    ) -> str:
        """Its standard output. The program and all that it starts end with this call, or with the gateway.

        Unless `cwd` is given, it runs in a folder of Actum's, where it finds no project's settings.
        """
        program, group = self.find(name), ProcessGroup()
        try:
            await group.open()
            process = await asyncio.create_subprocess_exec(
                *(program, *args),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd or code_folder("scratch"),
                env={**self.env, "NO_COLOR": "1"},
                **group.options,
            )
            group.adopt(process.pid)
            try:
                async with asyncio.timeout(_MOST_SECONDS):
                    output, errors = await process.communicate()
            except BaseException:
                await outlast(detached(group.close()))
                await outlast(detached(process.communicate()))
                raise
        except TimeoutError:
            raise LockError(f"{name} did not finish in {_MOST_SECONDS} s. Check the network.") from None
        except OSError as error:
            raise LockError(visible(f"{program} can't be started: {error.strerror}. {OR_UNLOCKED}")) from None
        finally:
            await outlast(detached(group.close()))
        if process.returncode:
            printed = errors.decode(errors="replace")
            raise ToolFailed(f"{name} failed. It printed: {self._excerpt(printed)}", printed)
        return output.decode(errors="replace")

    def _excerpt(self, printed: str) -> str:
        for name, value in self.env.items():  # The gateway's own settings may hold a registry's token.
            if may_be_secret(name) and looks_random(value):
                printed = printed.replace(value, HIDDEN)
        lines = [each.removeprefix("npm error").strip() for each in printed.splitlines()[-200:]]
        text = " ".join(self.clean(each) for each in lines if each and not each.startswith("npm warn"))
        return visible(text if len(text) <= 1200 else f"{text[:600]} ... {text[-600:]}")
