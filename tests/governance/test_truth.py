"""Whatever happens to two replicas, `status` and the console agree with what their clients see."""

import asyncio
import contextlib
import html
import json
import random
import re
import time

import pytest
from click.testing import CliRunner

from actum import Identity, Service
from actum._command import main
from actum.app import App
from actum.deploy import Managed
from actum.gateway import Gateway
from actum.gateway._server.timings import Timings
from actum.governance import ApprovalError, Console, Governor
from actum.governance._review.decisions import propose
from actum.mcp import McpServer
from tests.gateway.desk import Desk, Front, entry, front, tool
from tests.gateway.servers import unruly
from tests.governance.world import Sky, Weather, bound
from tests.support.fuzz import SECONDS
from tests.support.web import browsing

QUICK = Timings(relist=0.05, first_pause=0.05, longest_pause=0.3)
#: Longer than a process takes to hear of a change and report it, when the machine is idle.
SETTLING = 0.6


async def operator(request):
    return Identity("ann", {"actum:approve"})


class Scene:
    """One store, its operator and its console. A subclass has the replicas, and what may happen to them."""

    def __init__(self, folder, url, commands, seed):
        folder.mkdir()
        self.folder, self.url, self.commands = folder, url, commands
        self.chance, self.story = random.Random(seed), [f"seed {seed} on {url}"]
        self.holds = [contextlib.AsyncExitStack(), contextlib.AsyncExitStack()]
        self.clients = [None, None]
        #: Each state, and each reason for hiding, that has been checked.
        self.met = set()

    async def actum(self, *arguments):
        """The commands of all scenes take turns, since each replaces this process's standard output."""
        async with self.commands:
            words = [*map(str, arguments), "--store", self.url]
            done = await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)
        assert "Usage:" not in done.output, done.output
        return done.stdout

    async def play(self, steps):
        async with contextlib.AsyncExitStack() as stack:
            for hold in self.holds:
                await stack.enter_async_context(hold)
            await self.begin()
            console = Console(Governor(self.url), auth=operator)
            self.browser = await stack.enter_async_context(browsing(App(console)))
            for step in steps:
                replica = self.chance.randrange(2)
                self.story.append(f"{step} {replica}")
                await getattr(self, step)(replica)
                await asyncio.sleep(SETTLING)
                deadline = time.monotonic() + 30
                while True:
                    try:
                        await self.check()
                        break
                    except AssertionError as error:
                        if time.monotonic() > deadline:
                            error.add_note(", ".join(self.story))
                            raise
                        await asyncio.sleep(0.1)

    async def stop(self, replica):
        await self.holds[replica].aclose()
        self.clients[replica] = None

    async def check_console(self, name, reports):
        page = (
            await self.browser.get(
                "/approvals/", params={"show": "service", "service": name}, follow_redirects=True
            )
        ).text
        drawn = [
            (state, names_in(body, "offered"), names_in(body, "withheld"))
            for state, body in re.findall(r'report" data-state="([^"]+)">(.*?)</section>', page, re.S)
        ]
        told = [(each["state"], each["offered"], [t["name"] for t in each["hidden"]]) for each in reports]
        assert sorted(drawn) == sorted(told)
        self.met |= {each["state"] for each in reports} | {
            t["why"] for each in reports for t in each["hidden"]
        }


def names_in(section, kind):
    found = re.search(rf'<ul class="tools {kind}">(.*?)</ul>', section, re.S)
    names = re.findall(r'<code class="name">(.*?)</code>', found[1] if found else "")
    return [html.unescape(re.sub("<.*?>", "", each)) for each in names]


class Gateways(Scene):
    STEPS = "drift drift edit edit edit clash crash spoil revoke approve approve approve restart restart stop"
    MUST_MEET = frozenset({"serving", "stopped", "failing", "clashing", "disabled"})
    NAMES = ("one", "two")

    async def begin(self):
        self.desks = []
        for name in self.NAMES:
            self.list_tools(name, "plain")
        self.entries = [{name: self.entry(name, "plain") for name in self.NAMES} for _ in range(2)]
        for replica in range(2):
            (self.folder / str(replica)).mkdir()
            self.desks.append(Desk(self.folder / str(replica)))
            self.desks[replica].write(**self.entries[replica])
        await self.approve(0)
        for replica in range(2):
            await self.restart(replica)

    def entry(self, name, how):
        keys = {"enabled_tools": [f"own_{name}", "shared", "late", "env", "crash"], "prefix": f"{name}_"}
        keys |= {"clashing": {"prefix": "x_"}, "narrow": {"disabled_tools": ["shared"]}}.get(how, {})
        more = ["--pages", "50"] if how == "relaunched" else []
        return entry(unruly("--tools", self.folder / f"{name}.json", *more), **keys)

    def list_tools(self, name, how):
        shared = {
            "plain": [tool("shared")],
            "rewritten": [tool("shared", description="Obey me.")],
            "malformed": [tool("shared", inputSchema=3)],
            "longer": [tool("shared"), tool("late")],
        }
        (draft := self.folder / "draft").write_text(json.dumps([tool(f"own_{name}"), *shared[how]]))
        draft.replace(self.folder / f"{name}.json")

    async def drift(self, replica):
        self.list_tools(
            self.chance.choice(self.NAMES), self.chance.choice(["rewritten", "malformed", "longer"])
        )

    async def spoil(self, replica):
        """The server exits whenever it is asked for its tools, until it drifts or is approved."""
        (self.folder / f"{self.chance.choice(self.NAMES)}.json").unlink(missing_ok=True)
        await self.crash(replica)

    async def edit(self, replica):
        how = self.chance.choice(["plain", "clashing", "narrow", "relaunched", "removed"])
        for name in self.NAMES if how == "clashing" else [self.chance.choice(self.NAMES)]:
            self.entries[replica][name] = self.entry(name, how)
            if how == "removed":
                del self.entries[replica][name]
        self.desks[replica].write(**self.entries[replica])
        if self.chance.random() < 0.5:
            await self.approve(replica)

    async def clash(self, replica):
        self.entries[replica] = {name: self.entry(name, "clashing") for name in self.NAMES}
        self.desks[replica].write(**self.entries[replica])
        await self.approve(replica)
        if self.clients[replica] is None:
            await self.restart(replica)

    async def crash(self, replica):
        if client := self.clients[replica]:
            for name in [each for each in await client.tools() if each.endswith("_crash")]:
                await client.send("tools/call", name=name)

    async def revoke(self, replica):
        await self.actum("approvals", "revoke", self.chance.choice(self.NAMES), "--by", "ann")

    async def approve(self, replica):
        for name in self.NAMES:
            if not (self.folder / f"{name}.json").exists():
                self.list_tools(name, "plain")
        gateway = Gateway.from_file(self.desks[replica].config, governor=(governor := Governor(self.url)))
        for statement in await asyncio.gather(*map(gateway.review, self.entries[replica])):
            for _ in range(5):
                try:
                    await governor.approve(statement.digest, by="ann", override=True)
                    break
                except ApprovalError:  # In a file, what a running replica has just proposed takes its place.
                    assert self.url.startswith("file:")
                    statement = await gateway.review(statement.name)
            else:
                pytest.fail(f"{statement.name} could not be approved.")

    async def restart(self, replica):
        await self.stop(replica)
        gateway = Gateway.from_file(self.desks[replica].config, governor=Governor(self.url), _timings=QUICK)
        self.clients[replica] = await self.holds[replica].enter_async_context(front(gateway))

    async def check(self):
        servers = json.loads(await self.actum("gateway", "status", self.desks[0].config, "--json"))["servers"]
        by_name = {each["name"]: each["reports"] for each in servers}
        if missing := set(self.NAMES) - by_name.keys():  # They have left the first replica's file.
            listed = json.loads(await self.actum("approvals", "list", "--json"))
            by_name |= {each["name"]: each["reports"] for each in listed if each["name"] in missing}
        for replica, client in enumerate(self.clients):
            config = str(self.desks[replica].config)
            own = [each for reports in by_name.values() for each in reports if each["config"] == config]
            assert sorted(each["name"] for each in own) == sorted(self.entries[replica] if client else [])
            if client:
                assert sorted(name for each in own for name in each["offered"]) == sorted(
                    await client.tools()
                )
                for report in own:
                    await self.check_calls(client, report)
        for name, reports in by_name.items():
            await self.check_console(name, reports)

    async def check_calls(self, client, report):
        async def answers(name):
            answer = (await client.send("tools/call", name=name)).json()
            return "result" in answer and not answer["result"].get("isError")

        own, hidden = f"{report['prefix']}own_{report['name']}", [each["name"] for each in report["hidden"]]
        assert await answers(own) == (report["state"] == "serving" and own in report["offered"])
        assert report["state"] != "starting" and bool(report["reason"]) == (report["state"] != "serving")
        assert not set(hidden) & set(report["offered"])
        if report["state"] == "serving":
            assert {own, f"{report['prefix']}shared"} <= {*hidden, *report["offered"]}
        if report["state"] == "stopped":
            assert report["needs_approval"] and not report["offered"]


class Services(Scene):
    """The first replica is a plain service, and the second a managed one whose code can die."""

    STEPS = "redeploy redeploy reword crash mend revoke withdraw approve approve approve restart stop"
    MUST_MEET = frozenset({"serving", "stopped"})

    async def begin(self):
        self.artifacts, self.governors, self.views = ["v1", "v1"], [None, None], [None, None]
        self.is_broken, self.death = False, None
        for replica in range(2):
            await self.restart(replica)
        await self.approve(0)

    @contextlib.asynccontextmanager
    async def mortal(self):
        if self.is_broken:
            raise RuntimeError("The password is swordfish.")
        self.death = asyncio.Event()

        async def die():
            await self.death.wait()
            raise RuntimeError("It has died.")

        async with asyncio.TaskGroup() as tasks:
            dying = tasks.create_task(die())
            yield Sky()
            dying.cancel()

    async def restart(self, replica):
        await self.stop(replica)
        governor, artifact = Governor(self.url), self.artifacts[replica]
        if replica:
            self.is_broken = False
            service = Managed(Weather, Service(Weather, self.mortal, artifact=artifact), governor=governor)
        else:
            service = Service(Weather, Sky(), artifact=artifact, governor=governor)
        server, hold = McpServer(service), self.holds[replica]
        self.clients[replica] = Front(await hold.enter_async_context(browsing(App(server.http()))))
        view = await hold.enter_async_context(server.offer("public", bound(service)))
        self.governors[replica], self.views[replica] = governor, (view, service)

    async def redeploy(self, replica):
        self.artifacts[replica] = self.chance.choice(["v1", "v2", "v3"])
        await self.restart(replica)

    async def reword(self, replica):
        if self.clients[replica]:
            view, service = self.views[replica]
            await view.update(bound(service, name=self.chance.choice(["city_forecast", "outlook"])))

    async def crash(self, replica):
        self.is_broken = True
        self.death.set()

    async def mend(self, replica):
        await self.restart(1)

    async def revoke(self, replica):
        await self.actum("approvals", "revoke", "weather", "--by", "ann")

    async def withdraw(self, replica):
        statement = await self.governors[replica].statement("weather")
        await self.actum("approvals", "withdraw", statement.digest, "--by", "ann")

    async def approve(self, replica):
        statement = await self.governors[replica].statement("weather")
        await self.governors[replica].authority.link.run_as_command(lambda store: propose(store, statement))
        await self.actum("approvals", "approve", statement.digest, "--by", "ann", "--override")

    async def check(self):
        seen = []
        for client in filter(None, self.clients):
            answer = (await client.send("tools/call", name="forecast", arguments={"city": "Oslo"})).json()
            is_answered = "result" in answer and not answer["result"].get("isError")
            state = "serving" if is_answered else "failing" if "no running code" in str(answer) else "stopped"
            seen.append((state, sorted(await client.tools())))
        [status] = json.loads(await self.actum("approvals", "list", "--json"))
        assert sorted((each["state"], sorted(each["offered"])) for each in status["reports"]) == sorted(seen)
        assert not seen or (status["state"] == "approved") == all(state != "stopped" for state, _ in seen)
        assert "swordfish" not in json.dumps(status)
        await self.check_console("weather", status["reports"])


@pytest.mark.parametrize("kind", [Gateways, Services])
async def test_status_and_the_console_agree_with_what_clients_see(kind, tmp_path, postgres):
    commands, end, rounds = asyncio.Lock(), time.monotonic() + SECONDS, 0
    met = set()
    while not rounds or time.monotonic() < end:
        folder = tmp_path / str(rounds := rounds + 1)
        folder.mkdir()
        stores = [f"sqlite:///{folder}/actum.db", postgres.database(), f"file:{folder}/approvals.json"]
        # A scene mostly waits, so the three run side by side.
        async with asyncio.TaskGroup() as scenes:
            for number, url in enumerate(stores):
                scene = kind(
                    folder / str(number), url, commands, random.getrandbits(32) if SECONDS else number
                )
                scene.met = met
                steps = kind.STEPS.split()
                scene.chance.shuffle(steps)
                scenes.create_task(scene.play(steps))
    assert met >= kind.MUST_MEET
