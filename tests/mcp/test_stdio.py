import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support.mcp import (
    LEGACY,
    MODERN,
    VERSIONS,
    checked,
    failure,
    over_stdio,
    value,
)
from tests.support.mcp import Client as Messages

NOISY = Path(__file__).with_name("noisy_server.py")
QUICKSTART = "examples/quickstart.py"


def cancel(request):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_gets_the_greeting(mode):
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "actum", "serve", QUICKSTART, "--stdio"]
    )
    async with Client(server, mode=mode) as client:
        assert client.protocol_version == (MODERN if mode == "auto" else LEGACY[0])
        assert (await client.call_tool("greet", {"name": "Ada"})).structured_content == {
            "value": "Hello, Ada!"
        }


async def test_only_messages_reach_standard_output_and_a_child_cannot_read_the_input():
    async with over_stdio(NOISY) as client:
        client.send(client.message("tools/call", {"name": "noise"}))
        assert value(await client.receive()) == "child read 0"
        out, err = await client.process.communicate(b"")
        assert out == b"" and err.count(b"noise ") == 6 and client.process.returncode == 0


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_cancelled_call_cleans_up_and_is_never_answered(version):
    async with over_stdio(NOISY, version=version) as client:
        client.send(
            request := client.message("tools/call", {"name": "hold", "_meta": {"progressToken": "p"}})
        )
        assert (await client.receive())["params"] == {"progressToken": "p", "progress": 1}
        await client.hear("holding")
        client.send(cancel(request))
        client.send(cancel(request))
        await client.hear("cleaned, cancelled=True")
        client.send(cancel(request))
        at_once = client.message("tools/call", {"name": "hold"})
        client.send(b"\n".join(json.dumps(each).encode() for each in (at_once, cancel(at_once))))
        assert value(await client.call("size", text="ab")) == 2
        assert (await client.process.communicate(b""))[0] == b""


async def test_an_id_that_is_still_open_is_refused():
    async with over_stdio(NOISY) as client:
        client.send(request := client.message("tools/call", {"name": "hold"}))
        client.send(request)
        assert (await client.receive())["error"]["code"] == -32600


async def test_a_bad_line_gets_an_error_and_the_server_goes_on():
    async with over_stdio(NOISY) as client:
        for line, code in [(b"{", -32700), (b'"\xff"', -32700), (b"[" * 10_000, -32700), (b"[]", -32600)]:
            client.send(line)
            assert (await client.receive())["error"]["code"] == code
        client.process.stdin.write(b"x" * (4 * 1024 * 1024 + 1))  # Refused before its end has come.
        assert (await client.receive())["error"]["data"]["code"] == "TooLarge"
        client.send(b"x" * 1_000_000)
        assert value(await client.call("size", text="x" * 4_000_000)) == 4_000_000


def test_a_file_saved_on_windows_is_answered_in_full_after_its_end(tmp_path):
    messages = Messages(MODERN)
    calls = [{"name": "hold", "arguments": {"seconds": 0.2}}, {"name": "size"}]
    lines = [json.dumps(messages.message("tools/call", each)) for each in calls]
    (tmp_path / "input").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    with (tmp_path / "input").open("rb") as given:
        done = subprocess.run(
            [sys.executable, "-m", "actum", "serve", NOISY, "--stdio"],
            stdin=given,
            capture_output=True,
            check=True,
        )
    assert [value(checked(line, MODERN, "tools/call")) for line in done.stdout.splitlines()] == [0, "held"]


@pytest.mark.parametrize("how", ["end of input", "SIGTERM"])
async def test_stopping_ends_the_listeners_with_a_result_and_exits(how):
    async with over_stdio(NOISY) as client:
        for name in ("kept", "dropped"):
            client.send(
                client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, id=name)
            )
            await client.receive()
        client.send(cancel({"id": "dropped"}))
        await client.tools()
        client.process.terminate() if how == "SIGTERM" else client.process.stdin.close()
        async with asyncio.timeout(2):
            assert (await client.receive())["result"]["_meta"][
                "io.modelcontextprotocol/subscriptionId"
            ] == "kept"
            assert (await client.process.stdout.read(), await client.process.wait()) == (b"", 0)


async def test_a_call_that_outlasts_the_grace_time_is_cancelled():
    async with over_stdio(NOISY, "--grace", "0") as client:
        client.send(client.message("tools/call", {"name": "hold"}))
        await client.hear("holding")
        client.process.stdin.close()
        error = (await client.receive())["error"]
        assert (error["code"], error["data"]["kind"]) == (-32603, "cancelled")
        await client.hear("cleaned, cancelled=True")


async def test_the_grace_time_also_ends_an_uncancellable_call_that_its_client_gave_up():
    async with over_stdio(NOISY, "--grace", "0") as client:
        client.send(request := client.message("tools/call", {"name": "persist"}))
        await client.hear("holding")
        client.send(cancel(request))
        client.process.stdin.close()
        out, err = await client.process.communicate()
        assert (out, client.process.returncode) == (b"", 0) and b"cleaned, cancelled=True" in err


async def test_the_host_names_the_identity():
    async with over_stdio(NOISY) as nobody, over_stdio(NOISY, "--identity", "ada", "--scope", "admin") as ada:
        assert failure(await nobody.call("whoami"))["code"] == "Forbidden"
        assert value(await ada.call("whoami")) == "ada"


def test_a_stdio_server_imports_nothing_of_the_other_surfaces():
    command = [sys.executable, "-X", "importtime", "-m", "actum", "serve", QUICKSTART, "--stdio"]
    report = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "pydantic" in imported
    assert imported.isdisjoint(
        {"starlette", "uvicorn", "httpx2", "anyio", "mcp", "opentelemetry", "docstring_parser"}
    )
