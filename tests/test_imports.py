"""No files import each other in a circle, the examples need only public names, and a server imports little."""

import ast
import graphlib
import json
import subprocess
import sys
from pathlib import Path

import actum

SOURCE = Path(actum.__file__).parent
EXAMPLES = Path(__file__).parents[1] / "examples"
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imported(path):
    """Each module of Actum's that the file imports, inside functions and for type checkers too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_there_are_no_circles():
    order = graphlib.TopologicalSorter({name: set(imported(path)) for name, path in MODULES.items()})
    assert set(order.static_order()) == MODULES.keys()


def test_the_added_surface_and_backend_are_short_and_use_public_names_alone():
    for name in "lines.py", "pool.py":
        path = EXAMPLES / "extending" / name
        text = path.read_text(encoding="utf-8")
        assert len(text.splitlines()) < 150
        assert set(imported(path)) == {"actum", "actum.core"}
        assert not [
            node.attr for node in ast.walk(ast.parse(text)) if getattr(node, "attr", "").startswith("_")
        ]


PLAIN_SERVER = """
import atexit, json, sys
from pathlib import Path

from actum import Actions

server = Actions("plain")
atexit.register(lambda: Path("modules.json").write_text(json.dumps(list(sys.modules))))

@server.action(read_only=True, timeout=5)
async def greet(name: str, times: int = 1) -> list[str]:
    "Greet someone by name."
    return [f"Hello, {name}!"] * times
"""
#: The libraries that it may import. Each one more is paid for at every start.
NEEDED = {"actum", "click", "msgspec", "pydantic", "pydantic_core"}
NEEDED |= {"typing_extensions", "typing_inspection"}
UNUSED = {
    *(
        f"actum.{each}"
        for each in ("app", "cli", "client", "deploy", "gateway", "governance", "http", "toolkit")
    ),
    "actum._call_log",
    "actum._core.action.content",
    "actum._core.idempotency.tables",
    "actum._core.tasks.stored",
    "actum.mcp._client",
    "actum.mcp._translation",
    "actum.mcp._views",
    "importlib.metadata",  # pydantic's search for plugins
    "pydantic.fields",
    "sqlite3",
}


def test_a_gateway_serves_without_the_operators_commands(tmp_path):
    (tmp_path / "gateway.json").write_text('{"mcpServers": {}}')
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "actum",
        "gateway",
        "serve",
        "gateway.json",
        "--stdio",
    ]
    done = subprocess.run(
        command, input="", text=True, cwd=tmp_path, capture_output=True, timeout=60, check=True
    )
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "actum.mcp._server.stdio" in modules
    assert not modules & {"actum.gateway.cli", "actum.governance.cli", "actum.catalog", "actum.http"}


def test_a_plain_stdio_server_imports_only_what_it_uses(tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN_SERVER)
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    call = {"name": "greet", "arguments": {"name": "Ann"}}
    requests = "".join(
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": {"_meta": meta, **params}})
        + "\n"
        for method, params in [("tools/list", {}), ("tools/call", call)]
    )

    def python(*arguments, given=""):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, input=given, text=True, cwd=tmp_path, timeout=60)

    answers = python("-m", "actum", "serve", "plain.py", "--stdio", given=requests)
    results = {each["id"]: each["result"] for each in map(json.loads, answers.splitlines())}
    assert [each["name"] for each in results["tools/list"]["tools"]] == ["greet"]
    assert results["tools/call"]["structuredContent"] == {"value": ["Hello, Ann!"]}
    always = python("-c", "import sys; print(*sys.modules)").split()  # Those of the environment's .pth files.
    modules = set(json.loads((tmp_path / "modules.json").read_text())).difference(always)
    assert not modules & UNUSED
    libraries = {each.partition(".")[0] for each in modules if not each.startswith("_")}
    assert libraries - sys.stdlib_module_names == {*NEEDED, "plain"}
