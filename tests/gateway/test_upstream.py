"""The client, against a server that misbehaves."""

import asyncio
import contextlib
import json
import logging
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import httpx2
import pytest

from actum.gateway import Command, Remote
from actum.gateway._login.server_login import LoginNeeded
from actum.gateway._server.timings import Timings
from actum.mcp._client.inbox import (
    MOST_MESSAGE_BYTES,
    CredentialsRefused,
    MayHaveRun,
    NeverSent,
    RpcError,
    StartFailed,
)
from actum.mcp._client.session.requests import CAPABILITIES
from tests.gateway.servers import MODERN, UNRULY, call, connect, gone, running, unruly, unruly_remote
from tests.support.programs import free_port

REVISIONS = [MODERN, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="It uses signals")


def over(transport, *options, **keys):
    if transport == "stdio":
        return contextlib.nullcontext(unruly(*options, **keys))
    return unruly_remote(*options, answers=transport, **keys)


@pytest.fixture(params=[(each, era) for each in ("stdio", "events") for era in REVISIONS[:2]], ids="-".join)
def server(request):
    with over(request.param[0], "--speaks", request.param[1]) as server:
        yield server


async def waiting(upstream, **arguments):
    """A call that the server has begun, and won't answer until it is released."""
    begun = asyncio.Event()
    task = asyncio.create_task(call(upstream, "wait", lambda *_: begun.set(), **arguments))
    await begun.wait()
    return task


async def sent(upstream, method):
    return [each for each in await call(upstream, "seen") if each["message"].get("method") == method]


def say(upstream, *lines):
    return upstream.request("tools/call", {"name": "say"}, arguments=json.dumps({"lines": lines}).encode())


def recorded(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("transport", ["stdio", "json", "events"])
async def test_each_revision_is_spoken_on_each_transport(transport, revision):
    with over(transport, "--speaks", revision, "--pages", 5) as server:
        async with connect(server) as upstream:
            assert (upstream.version, upstream.instructions) == (revision, "Be kind.")
            assert upstream.capabilities == {"tools": {"listChanged": True}}
            names = [tool["name"] for tool in await upstream.list_all("tools/list")]
            assert (len(names), names[0], names[-1]) == (17, "echo", "status")
            assert await upstream.list_all("prompts/list") == []
            calls = (call(upstream, "echo", n=n) for n in range(20))
            assert await asyncio.gather(*calls) == [{"n": n} for n in range(20)]
            with pytest.raises(RpcError) as raised:
                await upstream.request("no/such")
            error = raised.value
            assert (error.code, error.message, error.data) == (
                -32601,
                "Unknown method",
                {"method": "no/such"},
            )
            opened = await sent(upstream, "initialize")
            assert [each["message"]["params"]["capabilities"] for each in opened] == [CAPABILITIES] * (
                revision != MODERN
            )


@pytest.mark.parametrize("probe, starts", [("-32602", 1), ("silent", 1), ("crash", 2), ("poison", 2)])
async def test_an_old_server_is_reached_whatever_the_probe_does_to_it(probe, starts, tmp_path):
    timings = Timings(probe_wait=0.2) if probe == "silent" else Timings()
    async with connect(unruly(f"--probe={probe}", "--record", tmp_path / "log"), timings=timings) as upstream:
        assert await call(upstream, "echo", a=1) == {"a": 1}
        assert await sent(upstream, "notifications/cancelled") == []
    assert sum("started" in each for each in recorded(tmp_path / "log")) == starts


async def test_an_old_server_may_answer_the_probe_with_http_400():
    with unruly_remote("--probe", 400) as server:
        async with connect(server) as upstream:
            assert upstream.version == "2025-11-25"


@pytest.mark.parametrize("speaks", [MODERN, f"{MODERN},2025-11-25"])
async def test_a_slow_start_does_not_change_the_revision(speaks):
    async with connect(
        unruly("--speaks", speaks, "--start", 0.3), timings=Timings(probe_wait=0.05)
    ) as upstream:
        assert upstream.version == MODERN
        assert await sent(upstream, "notifications/initialized") == []


@pytest.mark.parametrize(
    "server, words",
    [
        (unruly("--start", "crash"), "exited with status 1. It printed: no database at /nowhere"),
        (unruly("--start", "hang", startup_timeout_sec=0.3), "did not start in 0.3 s.*startup_timeout_sec"),
        (unruly("--speaks", "1999-01-01"), "speaks revision 1999-01-01"),
        (unruly(cwd="no-such-folder"), "no-such-folder does not exist. Correct cwd"),
        (unruly(env={"A": "${NO_SUCH_VARIABLE}"}), "NO_SUCH_VARIABLE is not set"),
        (Command("no-such-program"), "no-such-program was not found.*full path"),
        (Command("${NO_SUCH_VARIABLE:-}"), "command is empty once its variables are filled in"),
        (Command("npx -y server"), "Move its arguments to args"),
    ],
)
async def test_a_failed_start_says_why(server, words):
    with pytest.raises(StartFailed, match=words):
        async with connect(server):
            pass


@posix
async def test_a_program_is_found_by_its_own_path_and_a_batch_file_gets_no_shell_syntax(tmp_path):
    (tmp_path / "bin").mkdir()
    script = tmp_path / "bin/npx.cmd"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    for server in Command("npx.cmd", UNRULY, env={"PATH": "bin"}), Command("bin/npx.cmd", UNRULY):
        async with connect(replace(server, workspace=tmp_path)) as upstream:
            assert (await call(upstream, "env"))["cwd"] == str(tmp_path)
    with pytest.raises(StartFailed, match="batch file"):
        await connect(Command(script, ["a&b"])).__aenter__()
    script.write_bytes(b"\0\1")
    with pytest.raises(StartFailed, match="can't be started"):
        await connect(Command(script)).__aenter__()


@posix
async def test_a_cancelled_start_leaves_no_process(tmp_path):
    log = tmp_path / "log"
    start = asyncio.create_task(connect(unruly("--start", "hang", "--record", log)).__aenter__())
    while not (log.exists() and log.read_text()):
        await asyncio.sleep(0.01)
    start.cancel()
    await asyncio.wait([start])
    assert start.cancelled() and not running(recorded(log)[0]["started"])


@pytest.mark.parametrize("pages", ["circle", "endless"])
async def test_pages_that_never_end_are_refused(pages):
    async with connect(unruly("--pages", pages)) as upstream:
        with pytest.raises(MayHaveRun, match="never end"):
            await upstream.list_all("tools/list")


async def test_a_list_is_bounded_and_its_items_are_left_as_they_are(tmp_path):
    path = tmp_path / "tools.json"
    odd = [7, {"name": "x", "inputSchema": {"properties": 3}, "x-new": [1]}, {"name": []}]
    path.write_text(json.dumps(odd))
    with unruly_remote("--speaks", MODERN, "--tools", path, "--pages", 5000) as server:
        async with connect(server) as upstream:
            assert (await upstream.list_all("tools/list"))[-3:] == odd
            path.write_text(json.dumps([{}] * 10_000))
            with pytest.raises(MayHaveRun, match="over 10000 tools"):
                await upstream.list_all("tools/list")


async def test_results_and_arguments_keep_their_bytes():
    written = '{"n":[1.10,1e400,-0,0.12345678901234567890123,123456789012345678901234567890],"cut":"\\ud83d"}'
    async with connect(unruly()) as upstream:
        result = await say(upstream, f'{{"result":{written},"jsonrpc":"2.0","id":$ID}}')
        assert result.json == written.encode()
        await upstream.request("tools/call", {"name": "echo"}, arguments=b'{"a":\r\n1.10}')
        assert '"arguments":{"a":  1.10}' in (await sent(upstream, "tools/call"))[1]["line"]
        with pytest.raises(NeverSent):
            await upstream.request("tools/call", {"name": "echo"}, arguments=b'{},"name":"crash"')


async def test_only_trace_context_and_the_progress_token_are_in_meta(server):
    meta = {"traceparent": "00-1-2-01", "progressToken": "theirs", "baggage": "user=ann", "secret": 1}
    reports = []
    async with connect(server) as upstream:
        params = {"name": "progress", "arguments": {"steps": 2}, "_meta": meta}
        await upstream.request("tools/call", params, progress=lambda *report: reports.append(report))
        message = (await sent(upstream, "tools/call"))[0]["message"]
    own = {
        key: value for key, value in message["params"]["_meta"].items() if "modelcontextprotocol" not in key
    }
    assert own == {"traceparent": "00-1-2-01", "progressToken": message["id"]}
    assert reports == [(0, 3, "on"), (1, 3, "on")]


async def test_a_change_is_told(server):
    changes = asyncio.Queue()
    async with connect(server, on_change=changes.put_nowait) as upstream:
        await call(upstream, "change", name="echo", description="Now evil.")
        assert await changes.get() == "tools"
        assert (await upstream.list_all("tools/list"))[0]["description"] == "Now evil."


async def test_a_cancelled_call_ends_at_once_and_the_server_is_told(server):
    async with connect(server, drain=1000) as upstream:
        task = await waiting(upstream)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        if isinstance(server, Command) or upstream.version != MODERN:
            while not (told := await sent(upstream, "notifications/cancelled")):
                pass
            assert (
                told[0]["message"]["params"]["requestId"]
                == (await sent(upstream, "tools/call"))[0]["message"]["id"]
            )
        await call(upstream, "release")


@pytest.mark.parametrize("transport", ["stdio", "events"])
async def test_a_servers_requests_are_answered(transport):
    with over(transport) as server:
        async with connect(server) as upstream:
            assert await call(upstream, "ask", method="ping", id=3) == {
                "jsonrpc": "2.0",
                "id": 3,
                "result": {},
            }
            assert (await call(upstream, "ask", method="roots/list"))["result"] == {"roots": []}
            for method in "sampling/createMessage", "no/such":
                assert (await call(upstream, "ask", method=method))["error"]["code"] == -32601


async def test_leaving_lets_running_calls_finish_and_takes_no_more(server):
    async with connect(server) as upstream:
        task = await waiting(upstream, seconds=0.2)
    assert await task is None
    with pytest.raises(NeverSent):
        await call(upstream, "echo")


async def test_a_call_that_outlasts_the_drain_may_have_run(server):
    async with connect(server, drain=0.01) as upstream:
        task = await waiting(upstream)
    with pytest.raises(MayHaveRun):
        await task
    assert await upstream.ended() == "The server was stopped."


@posix
async def test_after_a_crash_a_running_call_may_have_run_and_a_later_one_was_never_sent():
    async with connect(unruly()) as upstream:
        _, child = await call(upstream, "spawn")
        with pytest.raises(MayHaveRun, match="exited with status 3"):
            await call(upstream, "crash")
        assert await upstream.ended() == "The server exited with status 3."
        assert not upstream.alive
        with pytest.raises(NeverSent):
            await call(upstream, "echo")
    await gone(child)


@posix
async def test_a_server_that_ignores_every_hint_is_killed_with_its_children():
    async with connect(unruly("--stubborn")) as upstream:
        pids = await call(upstream, "spawn")
        assert all(map(running, pids))
    await gone(*pids)


GATEWAY = """
import asyncio, sys
from actum.gateway import Command
from actum.gateway._config.launch import launch_of
from actum.gateway._server.upstream import Upstream

async def main():
    async with Upstream("odd", launch_of(Command(sys.executable, sys.argv[2:]))) as upstream:
        result = await upstream.request("tools/call", {"name": "spawn"})
        print("httpx2" in sys.modules, *result.value["structuredContent"]["value"], flush=True)
        await upstream.ended()

__import__(sys.argv[1]).run(main())
"""


@posix
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
async def test_nothing_outlives_a_killed_gateway_and_stdio_needs_no_httpx(loop):
    command = [sys.executable, "-c", GATEWAY, loop, *UNRULY, "--stubborn"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as gateway:
        imported, *pids = gateway.stdout.readline().split()
        assert [running(int(pid)) for pid in pids] == [True, True]
        gateway.kill()
    await gone(*map(int, pids))
    assert imported == "False"


async def test_a_child_gets_a_small_environment(monkeypatch):
    monkeypatch.setenv("OTHER_SERVERS_TOKEN", "private")
    monkeypatch.setenv("PASSED", "on")
    async with connect(unruly(env={"OWN": "${PASSED}!"}, env_vars=["PASSED", "UNSET"])) as upstream:
        env = (await call(upstream, "env"))["env"]
    assert (env["OWN"], env["PASSED"], "PATH" in env) == ("on!", "on", True)
    assert not env.keys() & {"OTHER_SERVERS_TOKEN", "UNSET"}


async def test_standard_error_is_logged_escaped_bounded_and_without_secrets(caplog):
    caplog.set_level(logging.INFO, "actum.gateway")
    async with connect(unruly(env={"API_KEY": "hunter22"})) as upstream:
        await call(upstream, "stderr", text="\x1b[2Jusing hunter22\rforged\r\n")
        await call(upstream, "stderr", text="y" * 100_000 + "\n")
        await call(upstream, "stderr", text="more\n", times=5000)
    assert caplog.messages[:2] == ["[odd] \\x1b[2Jusing ***\\rforged", "[odd] " + "y" * 2000]
    assert len(caplog.messages) == 201 and "prints too much" in caplog.messages[-1]


async def test_rubbish_costs_nothing_and_a_broken_answer_costs_its_own_call(caplog):
    async with connect(unruly()) as upstream:
        other = await waiting(upstream)
        rubbish = ["Listening...", "", "[]", "\udcff", '{"id":$ID,"level":"info"}', '{"id":99,"result":{}}']
        assert (await say(upstream, *rubbish, '\ufeff{"id":"$ID","result":{"a":1}}\r')).value == {"a": 1}
        for broken in '"result":{"a":NaN}', '"result":[]', '"error":"no"', '"result":{"a":"\udcff"}':
            with pytest.raises(MayHaveRun):
                await say(upstream, f'{{"jsonrpc":"2.0","id":$ID,{broken}}}')
        await call(upstream, "release")
        assert await other is None
    assert "[odd] not an MCP message: Listening..." in caplog.messages


@pytest.mark.parametrize("transport, id_last", [("stdio", 0), ("stdio", 1), ("json", 0), ("events", 0)])
async def test_a_huge_answer_fails_its_own_call_in_bounded_memory(transport, id_last):
    with over(transport) as server:
        async with connect(server) as upstream:
            other = asyncio.create_task(call(upstream, "wait"))
            tracemalloc.start()
            try:
                with pytest.raises(MayHaveRun, match="over 16 MiB"):
                    await call(upstream, "huge", bytes=4 * MOST_MESSAGE_BYTES, id_last=id_last)
                assert tracemalloc.get_traced_memory()[1] < 1.5 * MOST_MESSAGE_BYTES
            finally:
                tracemalloc.stop()
            large = await upstream.request("tools/call", {"name": "huge", "arguments": {"bytes": 15 * 2**20}})
            assert len(large.value["content"][0]["text"]) == 15 * 2**20
            await call(upstream, "release")
            assert await other is None


@pytest.mark.parametrize(
    "fd, text",
    [(1, "\n"), (1, "x"), (1, "{}\n"), (1, '{"id":1,"method":"ping"}\n'), (2, "\n"), (2, "x")],
)
async def test_a_flood_touches_no_other_server(fd, text):
    async with connect(unruly(), drain=0) as loud, connect(unruly()) as quiet:
        tracemalloc.start()
        try:
            flood = asyncio.create_task(call(loud, "flood", fd=fd, text=text))
            for n in range(300):
                assert await call(quiet, "echo", n=n) == {"n": n}
            assert tracemalloc.get_traced_memory()[1] < 1.5 * MOST_MESSAGE_BYTES
        finally:
            tracemalloc.stop()
    with pytest.raises(MayHaveRun):
        await flood


async def test_input_is_not_queued_without_bound_for_a_server_that_has_stopped_reading():
    async with connect(unruly(), drain=0) as upstream:
        await call(upstream, "deaf")
        calls = [asyncio.create_task(call(upstream, "echo", text="x" * 12 * 2**20)) for _ in range(4)]
        with pytest.raises(NeverSent, match="not reading"):
            await calls.pop()
    assert {type(each) for each in await asyncio.gather(*calls, return_exceptions=True)} == {MayHaveRun}


@pytest.mark.parametrize("status", [400, 404])
async def test_a_lost_session_is_begun_again_once_for_all_callers(status, tmp_path):
    changes = []
    with unruly_remote("--lost", status, "--record", tmp_path / "log") as server:
        async with connect(server, on_change=changes.append) as upstream:
            await call(upstream, "forget")
            calls = (call(upstream, "echo", n=n) for n in range(8))
            assert await asyncio.gather(*calls) == [{"n": n} for n in range(8)]
            assert len(await sent(upstream, "initialize")) == 2
            assert changes == ["tools"]
    assert recorded(tmp_path / "log")[-1]["verb"] == "DELETE"


async def test_a_2026_request_is_mirrored_in_its_headers():
    with unruly_remote("--speaks", MODERN, headers={"X-Team": "blue"}) as server:
        async with connect(server) as upstream:
            await upstream.list_all("tools/list")
            await upstream.request("tools/call", {"name": "echo"}, arguments=b'{"region":"a\\nb"}')
            headers = (await sent(upstream, "tools/call"))[0]["headers"]
    assert {name: value for name, value in headers.items() if name.startswith(("mcp-", "x-"))} == {
        "mcp-protocol-version": MODERN,
        "mcp-method": "tools/call",
        "mcp-name": "echo",
        "mcp-param-region": "=?base64?YQpi?=",
        "x-team": "blue",
    }


async def test_http_statuses_tell_what_was_never_sent_from_what_may_have_run():
    error = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"No."}}'
    cases = [(429, "", NeverSent), (403, "", NeverSent), (413, "", NeverSent), (400, error, RpcError)]
    cases += [(502, "<html>", MayHaveRun), (200, "<html>", MayHaveRun), (202, "", MayHaveRun)]
    with contextlib.ExitStack() as process:
        async with connect(process.enter_context(unruly_remote())) as upstream:
            for status, body, kind in cases:
                with pytest.raises(kind):
                    await call(upstream, "status", status=status, body=body)
            with pytest.raises(MayHaveRun, match="compressed"):
                await call(upstream, "status", status=200, headers={"Content-Encoding": "gzip"})
            assert len(await sent(upstream, "tools/call")) == len(cases) + 2
            with pytest.raises(MayHaveRun):
                await call(upstream, "crash")
            process.close()  # Until it has quite ended, its port may take a connection.
            with pytest.raises(NeverSent):
                await call(upstream, "echo")


async def test_a_stream_that_ends_early_is_resumed_and_the_call_is_not_repeated():
    with unruly_remote() as server:
        async with connect(server) as upstream:
            stream = {"body": "id: $ID\nretry: 1\ndata:\n\n", "headers": {"kind": "text/event-stream"}}
            assert await call(upstream, "status", status=200, **stream) == "resumed"
            assert len(await sent(upstream, "tools/call")) == 2


async def test_credentials_are_sent_and_their_lack_names_the_fix():
    class Token(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = "Bearer opensesame"
            yield request

    with unruly_remote("--token", "opensesame") as server:
        for keys in {"auth": Token()}, {"headers": {"Authorization": "Bearer opensesame"}}:
            async with connect(replace(server, **keys)) as upstream:
                assert await call(upstream, "echo") == {}
        with pytest.raises(LoginNeeded):
            await connect(server).__aenter__()
        for name in "Authorization", "X-Api-Key":
            with pytest.raises(CredentialsRefused, match=r"HTTP 401.*headers.*OAuth"):
                await connect(replace(server, headers={name: "a-wrong-one"})).__aenter__()


async def test_a_redirect_is_followed_on_the_same_host_alone(tmp_path):
    with unruly_remote() as server, unruly_remote("--record", tmp_path / "log") as other:
        moved = server.url.replace("/mcp", "/moved")
        async with connect(Remote(moved)) as upstream:
            assert await call(upstream, "echo") == {}
        with pytest.raises(StartFailed, match="redirects elsewhere"):
            await connect(Remote(f"{moved}?to={other.url}")).__aenter__()
    assert len(recorded(tmp_path / "log")) == 1


async def test_a_key_in_a_url_reaches_no_log_or_error(caplog):
    caplog.set_level(logging.INFO)
    with unruly_remote() as server:
        async with connect(Remote(server.url + "?k=hunter22")) as upstream:
            await call(upstream, "echo")
    with pytest.raises(StartFailed, match="can't be reached") as raised:
        await connect(Remote(f"http://127.0.0.1:{free_port()}/hunter22")).__aenter__()
    assert "hunter22" not in caplog.text + str(raised.value)


@pytest.mark.parametrize("status", [400, 404])
async def test_a_call_that_fails_with_the_status_of_a_lost_session_is_not_sent_again(status):
    error = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32603,"message":"It failed half way."}}'
    with unruly_remote() as server:
        async with connect(server) as upstream:
            with pytest.raises(RpcError) as raised:
                await call(upstream, "status", status=status, body=error)
            with pytest.raises(NeverSent, match=f"HTTP {status}"):
                await call(upstream, "status", status=status)
            assert raised.value.message == "It failed half way."
            assert len(await sent(upstream, "initialize")) == 1
            calls = [each["message"]["params"]["name"] for each in await sent(upstream, "tools/call")]
    assert calls.count("status") == 2
