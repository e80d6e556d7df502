"""A gateway that several people use: each is kept apart, and can find where to log in."""

import asyncio
import json
import re
import subprocess
import sys

import httpx2
import pytest

from actum import Identity
from actum.deploy import Accepted
from actum.gateway import ConfigError, Gateway
from actum.gateway._server.timings import Timings
from actum.http import Bearer
from tests.gateway.desk import Front, approved, entry, front, starts
from tests.gateway.servers import gone, unruly, unruly_remote

PEOPLE = {
    "ada": Identity("1", claims={"iss": "https://a.example", "tid": "blue", "exp": 1}),
    "ada-later": Identity("1", claims={"iss": "https://a.example", "tid": "blue", "exp": 2}),
    "subject": Identity("2", claims={"iss": "https://a.example", "tid": "blue"}),
    "tenant": Identity("1", claims={"iss": "https://a.example", "tid": "red"}),
    "issuer": Identity("1", claims={"iss": "https://b.example", "tid": "blue"}),
    "claim": Identity("1", claims={"iss": "https://a.example", "tid": "blue", "shop": "north"}),
    "nameless": object(),
}


async def look_up(token):
    return PEOPLE[token.removeprefix("ok-")]


AUTH = Bearer(look_up)


async def test_by_default_each_caller_has_a_process_of_its_own(tmp_path):
    gateway, governor = await approved(tmp_path, {"odd": unruly()}, call_log=tmp_path / "calls")
    assert "keys" not in (await governor.statement("odd")).facts["mcp/upstream"]
    async with front(gateway, auth=AUTH) as client:
        ada = await client.as_("ada").pid()
        others = await asyncio.gather(
            *(client.as_(each).pid() for each in ("subject", "tenant", "issuer", "claim"))
        )
        assert len({ada, *others}) == 5 and await client.as_("ada-later").pid() == ada
        assert "has no subject" in (await client.as_("nameless").send("tools/call", name="odd__env")).text
    line = json.loads((tmp_path / "calls").read_text().splitlines()[0])
    assert (line["issuer"], line["tenant"], line["subject"]) == ("https://a.example", "blue", "1")


async def test_by_default_each_caller_has_a_session_of_its_own(tmp_path):
    with unruly_remote() as remote:
        gateway, _ = await approved(tmp_path, {"odd": remote})
        async with front(gateway, auth=AUTH) as client:

            async def session(name):
                seen = await client.as_(name).value("odd__seen")
                calls = [each for each in seen if each["message"].get("method") == "tools/call"]
                return calls[-1]["headers"]["mcp-session-id"]

            assert await session("ada") == await session("ada-later") != await session("tenant")


async def test_a_caller_whose_claims_keep_changing_does_not_shut_others_out(tmp_path, caplog):
    async def verify(token):
        subject, _, shop = token.removeprefix("ok-").partition(".")
        return Identity(subject, claims={"shop": shop})

    gateway, _ = await approved(tmp_path, {"odd": unruly(max_callers=2)})
    async with front(gateway, auth=Bearer(verify)) as client:
        pids = [await client.as_(f"ada.{shop}").pid() for shop in "abc"]
        held = await client.as_("ada.c").waiting()
        assert "tenant_claim" in str(await client.as_("ada.d").failure("odd__env"))
        assert len({*pids, await client.as_("bob.a").pid()}) == 4
        await client.as_("ada.c").call("odd__release")
        assert "isError" not in (await held).json()["result"]
        await gone(*pids[:2])
        assert "is lost" in (await client.as_("ada.a").failure("odd__env"))["message"]
    assert caplog.text.count("A caller's claims have changed") == 1


async def test_an_unused_process_stays_until_its_room_is_needed_and_its_caller_is_then_told(tmp_path):
    gateway, _ = await approved(tmp_path, {"odd": unruly(max_callers=2)}, Timings(kept_for=0))
    async with front(gateway, auth=AUTH) as client:
        ada, second, third = map(client.as_, ["ada", "subject", "tenant"])
        first, kept = await ada.pid(), await second.pid()
        await third.pid()
        await gone(first)
        assert await second.pid() == kept
        assert "is lost" in (await ada.failure("odd__env"))["message"]
        assert await ada.pid() != first


async def test_a_caller_is_told_of_a_loss_once_though_it_comes_back_late(tmp_path):
    entries = {"odd": unruly(max_callers=1)}
    gateway, _ = await approved(tmp_path, entries, Timings(kept_for=0))
    async with front(gateway, auth=AUTH) as client:
        ada, second, third = map(client.as_, ["ada", "subject", "tenant"])
        await ada.pid()
        await second.pid()
        assert "is lost" in (await ada.failure("odd__env"))["message"]
        await third.pid()  # Her new process, which has served nothing, gives way.
        await ada.pid()


async def test_sharing_a_process_needs_approval(tmp_path):
    gateway, governor = await approved(tmp_path, {"odd": unruly()})
    shared = unruly(per_caller=False)
    async with front(gateway, auth=AUTH) as client:
        ada, other = client.as_("ada"), client.as_("subject")
        assert (await gateway.transition("odd", shared)).reason == "unapproved"
        assert await ada.pid() != await other.pid()
        await governor.approve((await gateway.review("odd", shared)).digest, by="ada")
        assert await gateway.transition("odd", shared) == Accepted()
        assert await ada.pid() == await other.pid() == await client.as_("nameless").pid()


async def test_per_caller_refuses_callers_that_it_cannot_tell_apart(tmp_path):
    apart = unruly(per_caller=True)
    gateway, governor = await approved(tmp_path, {"odd": unruly()})
    with pytest.raises(ConfigError, match="Give auth="):
        Gateway({"odd": apart}, governor=governor).http()
    async with front(gateway) as client:
        await governor.approve((await gateway.review("odd", apart)).digest, by="ada")
        assert await gateway.transition("odd", apart) == Accepted()
        assert await client.code("odd__echo") == "Forbidden"


@pytest.mark.once
async def test_the_one_caller_on_stdio_needs_no_second_process(desk, record):
    await desk.approve(odd=entry(unruly("--record", record)))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "odd__env"}}
    command = desk.command("--stdio", "--identity", "ada")
    done = subprocess.run(command, input=json.dumps(call) + "\n", capture_output=True, text=True, timeout=60)
    assert "structuredContent" in done.stdout and len(starts(record)) == 2  # The review's, and this one.


@pytest.mark.once
async def test_serve_has_the_metadata_that_its_refusal_names(desk):
    await desk.approve(odd=entry(unruly()))
    (desk.folder / "team.py").write_text(
        "from actum.http import Bearer, ProtectedResource\n"
        "async def verify(token): ...\n"
        "auth = Bearer(verify, resource=ProtectedResource(\n"
        "    resource='https://mcp.example.com/mcp', authorization_servers=['https://id.example.com']))\n"
    )
    with desk.served("--auth", f"{desk.folder}/team.py:auth") as gateway:
        refused = httpx2.post(gateway.url, json={})
        path = re.search(
            r'resource_metadata="https://mcp.example.com(.*?)"', refused.headers["www-authenticate"]
        )[1]
        metadata = httpx2.get(gateway.url.removesuffix("/mcp") + path).json()
    assert metadata["authorization_servers"] == ["https://id.example.com"]


@pytest.mark.once
async def test_a_yes_counts_once_among_replicas_that_share_keys(desk, monkeypatch):
    monkeypatch.setenv("ACTUM_SECRET", "shared by all of the replicas, and long enough")
    await desk.approve(odd=entry(unruly(), confirm_tools=["echo"]))
    keys = f"sqlite:///{desk.folder}/shared.db"
    meta = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}

    async def send(client, **more):
        return await client.send("tools/call", name="odd__echo", _meta=meta, **more)

    with desk.served("--keys", keys) as served:
        async with (
            httpx2.AsyncClient(timeout=60) as http,
            front(Gateway.from_file(desk.config, keys=keys)) as sharing,
            front(Gateway.from_file(desk.config, keys=f"sqlite:///{desk.folder}/own.db")) as apart,
        ):
            first = Front(http, served.url)
            state = (await send(first)).json()["result"]["requestState"]
            yes = {"inputResponses": {"confirm": {"action": "accept"}}, "requestState": state}
            assert "--keys" in (await send(apart, **yes)).text
            assert "structuredContent" in (await send(sharing, **yes)).json()["result"]
            assert (await send(first, **yes)).json()["result"]["resultType"] == "input_required"


async def test_serve_refuses_keys_that_it_cannot_use(desk):
    await desk.approve(odd=entry(unruly()))
    assert "sqlite:///" in await desk.gateway("serve", "--port", 0, "--keys", "redis://nowhere", status=2)


SCRIPT = """
import asyncio, sys, httpx2
from actum.app import App
from actum.gateway import Gateway
from actum.testing import mcp_request

async def main(turns):
    app = App(Gateway.from_file(sys.argv[1]).http())
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        assert "c__echo" in (await http.send(mcp_request("http://localhost/mcp", "tools/list", {}))).text
    for _ in range(turns):
        await asyncio.sleep(0)

for turns in range(8):
    asyncio.run(main(turns))
"""


@pytest.mark.once
async def test_a_script_that_ends_while_servers_start_does_end(desk):
    await desk.approve(**dict.fromkeys("abc", entry(unruly())))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, desk.config], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
