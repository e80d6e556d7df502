"""A company on loopback: its provider, a remote server with a provider of its own, and replicas of a gateway."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import subprocess
from collections import defaultdict
from urllib.parse import parse_qsl, urlsplit

import httpx2
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from starlette.requests import Request
from starlette.responses import Response

from actum import Actions, current_call
from actum.app import App
from actum.http import Bearer, Jwt, ProtectedResource
from actum.mcp import McpServer
from tests.gateway.desk import Desk, Front
from tests.support.judges import JUDGES, node
from tests.support.servers import serving
from tests.support.web import bearer

SECRET, CLIENT_SECRET = "5f" * 32, "the-gateway's-secret"
#: Loading certificates for each of many clients would take most of the tests' time.
TLS = httpx2.create_ssl_context()


class Browser(httpx2.AsyncClient):
    """Keeps cookies, and gives a provider that asks who is there its `name`."""

    def __init__(self, name, **settings):
        super().__init__(verify=TLS, timeout=60, headers={"accept": "text/html"}, **settings)
        self.name = name

    async def visit(self, url, *, stop_before=None):
        """The last page, or else the first address that has `stop_before` in it, which is not opened."""
        response = await self.get(url)
        while True:
            if "/interaction/" in response.url.path and response.status_code == 200:
                response = await self.post(response.url, data={"name": self.name})
            elif response.next_request is None:
                return response
            elif stop_before and stop_before in response.next_request.url.path:
                return str(response.next_request.url)
            else:
                response = await self.get(response.next_request.url)

    async def press(self, url, **form):
        return await self.post(url, data=form, headers={"sec-fetch-site": "same-origin"})


class Balancer:
    """Sends each request to another replica than the last one of the same person went to."""

    def __init__(self, http):
        self.http, self.replicas = http, []
        self._turns = defaultdict(itertools.count)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        turn = next(self._turns[request.headers.get("authorization")])
        answer = await self.http.send(
            httpx2.Request(
                request.method,
                f"{self.replicas[turn % len(self.replicas)]}{request.url.path}?{request.url.query}".rstrip(
                    "?"
                ),
                headers=request.headers.raw,
                content=await request.body(),
            )
        )
        response = Response(answer.content, answer.status_code)
        response.raw_headers = [
            each for each in answer.headers.raw if each[0].lower() != b"transfer-encoding"
        ]
        await response(scope, receive, send)


class Notes:
    """A remote MCP server that takes only its own provider's tokens."""

    def __init__(self):
        #: Every token that it was sent, and those that it no longer takes.
        self.seen, self.refused = set(), set()

    def trust(self, url, issuer):
        notes, tokens = Actions("notes"), Jwt(issuer=issuer, audience=url, jwks_url=f"{issuer}/jwks")

        @notes.action
        async def whoami() -> str:
            "Say who calls."
            return current_call().identity.subject

        @notes.action(scopes=["write"])
        async def write() -> str:
            "Write a note."
            return "written"

        @notes.action
        async def blab() -> str:
            "Quote the caller's token."
            return current_call().identity.claims["token"]

        async def verify(token):
            self.seen.add(token)
            if token not in self.refused and (identity := await tokens(token)):
                identity.claims["token"] = token
                return identity

        resource = ProtectedResource(resource=url, authorization_servers=[issuer], scopes_supported=["read"])
        self.url = url
        self.app = App(McpServer(notes, name="notes").http(auth=Bearer(verify, resource=resource)), resource)

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


def link_in(text):
    return re.search(r"https?://\S+/logins/start\?link=[\w-]+", text)[0]


class Company:
    """`origin` is the balancer's. The first replica has the operator's login to the notes, and the second has none."""

    def __init__(self, folder, database, approvals):
        self.desk, self.database, self.approvals = Desk(folder), database, approvals
        self.stack, self.logs = contextlib.AsyncExitStack(), []

    async def start(self):
        enter = self.stack.enter_async_context
        limits = httpx2.Limits(max_keepalive_connections=0)
        self.http = await enter(httpx2.AsyncClient(verify=TLS, timeout=120, limits=limits))
        self.balancer, self.notes = Balancer(self.http), Notes()
        self.origin = await enter(serving(self.balancer, lifespan="off"))
        self.audience = f"{self.origin}/mcp"
        providers = self.stack.enter_context(
            subprocess.Popen(
                [node(), JUDGES / "team_providers.mjs", self.origin],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        urls = json.loads(await asyncio.to_thread(providers.stdout.readline))
        self.issuer, self.remote_issuer = urls["team"], urls["remote"]
        self.notes.trust(f"{await enter(serving(self.notes, lifespan='off'))}/mcp", self.remote_issuer)
        await enter(self.notes.app.lifespan())

        # They name one account, so that the operator logs in once for all.
        remote = {"type": "http", "url": self.notes.url, "oauth": {"account": "notes"}}
        self.entries = {"notes": {**remote, "max_callers": 100}, "common": {**remote, "per_caller": False}}
        self.entries["scoped"] = {**remote, "require_scopes": ["notes:use"]}
        self.desk.write(**self.entries)
        await self._log_operator_in()
        await self.review()
        started = [self._replica("first"), self._replica("second")]
        self.balancer.replicas = await asyncio.gather(*started)

    def environment(self, home="first"):
        state = str(self.desk.folder / home)
        secrets = {"ACTUM_SECRET": SECRET, "ACTUM_CLIENT_SECRET": CLIENT_SECRET}
        return {**os.environ, "XDG_STATE_HOME": state, **secrets}

    def options(self):
        team = ["--issuer", self.issuer, "--audience", self.audience, "--client-id", "gateway"]
        return [*team, "--store", self.approvals, "--keys", self.database]

    async def _operator(self, command, *options):
        return await asyncio.create_subprocess_exec(
            *self.desk.command()[:4],
            *(command, self.desk.config, *options, "--store", self.approvals),
            env=self.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    async def _log_operator_in(self):
        process, printed = await self._operator("login", "notes", "--no-browser"), ""
        process.stdin.write(b"y\n")  # The entry has no approval yet.
        while not (url := re.search(rf"{self.remote_issuer}/auth\S+", printed)):
            line = await process.stdout.readline()
            assert line, printed
            printed += line.decode()
        await self.browser("operator").visit(url[0])
        rest = await process.stdout.read()
        assert await process.wait() == 0, rest
        process.stdin.close()

    async def review(self):
        process = await self._operator("review", "--yes")
        printed, _ = await process.communicate(b"")
        assert process.returncode == 0, printed

    async def _replica(self, name):
        log, calls = self.desk.folder / f"{name}.log", self.desk.folder / f"{name}.calls"
        self.logs += [log, calls]
        process = await asyncio.create_subprocess_exec(
            *self.desk.command("--port", 0, "--grace", 1, "--call-log", calls, *self.options()),
            env=self.environment(name),
            stdout=subprocess.PIPE,
            stderr=self.stack.enter_context(log.open("w")),
        )
        self.stack.push_async_callback(process.communicate)
        self.stack.callback(lambda: process.returncode is None and process.terminate())
        announced = (await process.stdout.readline()).decode()
        assert announced.startswith("MCP"), log.read_text()
        return announced.split()[1].removesuffix("/mcp")

    def browser(self, name):
        browser = Browser(name)
        self.stack.push_async_callback(browser.aclose)
        return browser

    async def token(self, name, scope="openid", audience=None):
        """As an MCP client gets one."""
        verifier, audience = "v" * 43, audience or self.audience
        client = {"client_id": "editor", "redirect_uri": f"{self.origin}/editor", "resource": audience}
        proof = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        url = httpx2.URL(
            f"{self.issuer}/auth", params={**client, **proof, "scope": scope, "response_type": "code"}
        )
        back = await self.browser(name).visit(url, stop_before="/editor")
        grant = {"grant_type": "authorization_code", "code": dict(parse_qsl(urlsplit(back).query))["code"]}
        answer = await self.http.post(
            f"{self.issuer}/token", data={**client, **grant, "code_verifier": verifier}
        )
        return answer.json()["access_token"]

    async def caller(self, name, scope="openid"):
        return Front(self.http, self.audience, bearer(await self.token(name, scope)))

    async def link(self, caller, tool="notes__whoami"):
        return link_in((await caller.failure(tool))["value"]["reason"])

    async def logged_in(self, name):
        """A caller who has logged in to the notes, and their browser."""
        caller, browser = await self.caller(name), self.browser(name)
        page = await browser.visit(await self.link(caller))
        assert "You are logged in to notes" in page.text, page.text
        return caller, browser

    async def issued(self, issuer):
        return set((await self.http.get(f"{issuer}/issued")).json())
