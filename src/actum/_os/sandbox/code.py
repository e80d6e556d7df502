"""Finding the files that a program needs in order to start: its own code, and its interpreter's.

Nothing here runs the program. What isn't found in this way, such as a script's other modules, needs a grant.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from actum._os.sandbox.grants import SandboxError
from actum._os.sandbox.paths import holds_home, links_on, real

_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|bun|deno|ruby|perl|php|java|sh|bash|dash)[\d.]*t?")
_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".jar", ".sh")
#: Beside an interpreter's `bin`: its libraries, and conda's certificates.
_INTERPRETER_FOLDERS = ("lib", "lib64", "ssl")
_LONGEST_FIRST_LINE = 256


@dataclass(frozen=True)
class ProgramFiles:
    #: What to start. It differs from what was asked for if that was a version manager's stand-in.
    program: str
    paths: list[Path]
    #: Folders that must come first on PATH, so that the real interpreter is found before its stand-in.
    first_on_path: list[str]


def files_of(program: str, args: Sequence[str], env: Mapping[str, str], cwd: str) -> ProgramFiles:
    """`program` is an absolute path."""
    found = _behind_shim(Path(program), env, cwd)
    paths = list(executable_files(found))
    first_on_path = [] if found == Path(program) else [str(found.parent)]
    if name := _interpreter_named_in(found):
        folders = [*first_on_path, *(os.path.join(cwd, each) for each in os.get_exec_path(env))]
        if located := shutil.which(name, path=os.pathsep.join(folders)):
            interpreter = _behind_shim(Path(cwd, located), env, cwd)
            paths += executable_files(interpreter)
            if interpreter != Path(cwd, located):
                first_on_path.append(str(interpreter.parent))
    if script := script_of(found.name, args, cwd):
        paths += [script, *_node_packages_around(script)]
    return ProgramFiles(str(found), paths, first_on_path)


def script_of(program: str, args: Sequence[str], cwd: str) -> Path | None:
    """The file that an interpreter is told to run, as in `node server.js`."""
    if not _INTERPRETER.fullmatch(os.path.basename(program)):
        return None
    first = next((each for each in args if not each.startswith("-")), "")
    script = Path(cwd, first)
    return script if first.endswith(_SCRIPT_ENDINGS) and os.path.isfile(script) else None


def executable_files(path: Path) -> Iterator[Path]:
    """An executable, with the virtual environment, Node packages or interpreter's libraries around it."""
    yield path
    yield from _node_packages_around(path)
    target = real(path)
    for each in [*links_on(path), target]:
        environment = each.parent.parent
        if os.path.isfile(environment / "pyvenv.cfg") and not holds_home(environment):
            yield environment
            yield from _base_of(environment)
    if target.parent.name == "bin" and _INTERPRETER.fullmatch(target.name):
        yield from _interpreter_folders(target.parent)


def _base_of(environment: Path) -> Iterator[Path]:
    """The libraries of the Python that a virtual environment was made from, by the name that it knows."""
    for line in (environment / "pyvenv.cfg").read_text(errors="surrogateescape").splitlines():
        key, _, value = line.partition("=")
        programs = Path(value.strip())
        if key.strip() == "home" and programs.is_absolute() and any(programs.glob("py*")):
            yield from _interpreter_folders(programs)


def _interpreter_folders(programs: Path) -> list[Path]:
    """A link that leads elsewhere is left out, since a sandboxed program may have planted it."""
    folders = (programs.parent / each for each in _INTERPRETER_FOLDERS)
    return [each for each in folders if os.path.isdir(each) and real(each).parent == real(programs).parent]


def _node_packages_around(path: Path) -> list[Path]:
    """The outermost node_modules, since npm puts a package's dependencies beside it."""
    return [each for each in real(path).parents if each.name == "node_modules"][-1:]


def _interpreter_named_in(script: Path) -> str | None:
    if not os.access(script, os.R_OK):
        return None
    with script.open("rb") as file:
        line, second = file.readline(_LONGEST_FIRST_LINE), file.readline(4096)
    # Where the interpreter's path is long or has a space, pip and uv start it from a line of shell.
    if quoted := re.match(rb"""'''exec' ['"]?(/.*?)['"]? "\$0" """, second):
        return os.fsdecode(quoted[1])
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [each for each in words[1:] if not each.startswith("-") and "=" not in each]
    return words[0] if words else None


def _behind_shim(path: Path, env: Mapping[str, str], cwd: str) -> Path:
    """A shim picks a version by reading the user's home folder, so it can't run in a sandbox."""
    if path.parent.name != "shims":
        return path
    root = path.parent.parent
    manager = shutil.which("pyenv", path=os.pathsep.join([str(root / "bin"), *os.get_exec_path()]))
    if manager is not None and (root / "versions").is_dir():
        settings = {"PATH": os.environ.get("PATH", os.defpath), "PYENV_ROOT": str(root)}
        settings["PYENV_VERSION"] = env.get("PYENV_VERSION", "")
        asked = subprocess.run(
            [manager, "which", path.name],
            env=settings,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if asked.returncode == 0:
            return Path(os.fsdecode(asked.stdout.strip()))
    raise SandboxError(
        f"{path} is a version manager's stand-in, which can't run in a sandbox. Use the real program: "
        f"the manager's `which {path.name}` prints its path."
    )
