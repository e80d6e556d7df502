"""An operator's folder, and a client in front of a gateway."""

import asyncio
import contextlib
import json
import subprocess
import sys
import types

from click.testing import CliRunner

from actum._command import main
from actum.app import App
from actum.gateway import Gateway, Remote
from actum.gateway._server.timings import USUAL_TIMINGS
from actum.governance import Governor
from actum.testing import mcp_request
from tests.support.waiting import until
from tests.support.web import bearer, browsing


def entry(server, **keys):
    """A server as a file has it."""
    if isinstance(server, Remote):
        return {"type": "http", "url": server.url, **keys}
    return {"command": server.command, "args": list(server.args), **keys}


def tool(name, **more):
    return {"name": name, "description": f"The {name}.", "inputSchema": {"type": "object"}, **more}


def starts(record):
    """The pid of each process that the unruly server has noted in its --record."""
    lines = record.read_text().splitlines() if record.exists() else []
    return [each["started"] for each in map(json.loads, lines) if "started" in each]


class Desk:
    def __init__(self, folder):
        self.folder, self.config = folder, folder / "actum-gateway.json"
        self.store = f"file:{folder / 'approvals.json'}"

    def write(self, **entries):
        self.config.write_text(json.dumps({"mcpServers": entries}))

    async def actum(self, *arguments, status=0, input=None):
        """What the command prints. It runs in a thread, which spares a Python start."""
        done = await asyncio.to_thread(
            CliRunner().invoke, main, list(map(str, arguments)), input, None, False
        )
        assert done.exit_code == status, done.output
        return done.output

    async def gateway(self, command, *options, **settings):
        return await self.actum("gateway", command, self.config, *options, **settings)

    async def approve(self, **entries):
        self.write(**entries)
        return await self.gateway("review", "--yes")

    def following(self, timings=USUAL_TIMINGS, **settings):
        return front(Gateway.from_file(self.config, _timings=timings), **settings)

    def command(self, *options):
        return [sys.executable, "-m", "actum", "gateway", "serve", str(self.config), *map(str, options)]

    @contextlib.contextmanager
    def served(self, *options, **settings):
        """`actum gateway serve` on HTTP, in a session of its own."""
        command, log = self.command("--port", 0, "--grace", 1, *options), self.folder / "serve.log"
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True, **settings
            ) as process,
        ):
            try:
                announced = process.stdout.readline()
                assert announced.startswith("MCP"), log.read_text()
                yield types.SimpleNamespace(url=announced.split()[1], process=process, log=log)
            finally:
                process.terminate()


async def approved(folder, servers, timings=USUAL_TIMINGS, **settings):
    """A gateway whose servers are approved as they are now, and its governor."""
    governor = Governor(f"sqlite:///{folder}/actum.db")
    gateway = Gateway(servers, governor=governor, _timings=timings, **settings)
    for statement in await asyncio.gather(*map(gateway.review, servers)):
        await governor.approve(statement.digest, by="ada")
    return gateway, governor


class Front:
    """Sends 2026 requests and reads the JSON itself, so that no client's model of it hides a change."""

    def __init__(self, http, url="http://localhost/mcp", headers=None):
        self.http, self.url, self.headers = http, url, headers

    def as_(self, token):
        return Front(self.http, self.url, bearer(f"ok-{token}"))

    async def send(self, method, **params):
        return await self.http.send(mcp_request(self.url, method, params, self.headers))

    async def result(self, method, **params):
        answer = (await self.send(method, **params)).json()
        assert "result" in answer, answer
        return answer["result"]

    async def tools(self):
        return {each["name"]: each for each in (await self.result("tools/list"))["tools"]}

    async def shows(self, name):
        return name in await self.tools()

    async def hides(self, name):
        return name not in await self.tools()

    async def call(self, name, /, **arguments):
        result = await self.result("tools/call", name=name, arguments=arguments)
        assert not result.get("isError"), result
        return result

    async def value(self, name, /, **arguments):
        """Of one of the unruly server's tools."""
        return (await self.call(name, **arguments))["structuredContent"]["value"]

    async def pid(self, server="odd"):
        return (await self.value(f"{server}__env"))["pid"]

    async def failure(self, name, /, **arguments):
        """The gateway's own failure object."""
        answer = (await self.send("tools/call", name=name, arguments=arguments)).json()
        if "error" in answer:
            return answer["error"].get("data", answer["error"])
        assert answer["result"].get("isError"), answer
        return json.loads(answer["result"]["content"][0]["text"])

    async def code(self, name, /, **arguments):
        return (await self.failure(name, **arguments))["code"]

    async def waiting(self, server="odd", record=None):
        """A task whose call has reached the server, and waits there for `release`."""

        async def count():
            seen = record and map(json.loads, record.read_text().splitlines())
            seen = seen or await self.value(f"{server}__seen")
            return sum(each["message"].get("params", {}).get("name") == "wait" for each in seen)

        async def has_arrived():
            return await count() > before

        before = await count()
        task = asyncio.create_task(self.send("tools/call", name=f"{server}__wait"))
        await until(has_arrived)
        return task


@contextlib.asynccontextmanager
async def front(gateway, **settings):
    async with browsing(App(gateway.http(**settings))) as http:
        yield Front(http)
