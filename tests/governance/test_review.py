"""What a review compares with, and that it leaves nothing out."""

import httpx2

from actum.app import App
from actum.governance import Console
from actum.governance._model.record import JournalEntry
from actum.governance._model.statement import statement_from_json
from tests.governance import fleet
from tests.governance.browsing import by_cookie
from tests.governance.world import actum
from tests.support.servers import serving


def approved_then_proposed(url, old, new):
    fleet.write(url, [JournalEntry.about(old, "approval", "ops"), JournalEntry.about(new, "proposal")])


async def test_after_a_revocation_only_the_change_is_shown(governor, sqlite_url):
    old = fleet.statement("shop", "v1")
    new = fleet.statement("shop", "v1", get_order={"description": "Mended."}, add_tip={"title": "Tip"})
    approved_then_proposed(sqlite_url, old, new)
    await governor.revoke("shop", by="ana")

    lines = (await actum("approvals", "show", new.digest, "--store", sqlite_url)).out.splitlines()
    assert lines[1] == "1 tool changed, 1 added, 39 unchanged."
    assert lines[2].startswith(f"Compared with {old.digest[:15]}, approved by ops")
    assert lines[3].startswith("That approval was revoked.")
    assert [line for line in lines if " tool " in line][1:] == [
        "changed tool get_order of the contract",
        "added tool add_tip of the contract",
    ]
    same = await actum("approvals", "show", old.digest, "--store", sqlite_url)
    assert "40 tools. Shown in full." in same.out and same.out.count("added tool") == 40


async def test_tools_of_any_shape_under_any_tag_are_compared_by_field(governor, sqlite_url):
    def foreign(hint, instructions, second):
        tools = [
            {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": hint}},
            {"name": "twin", "description": "First."},
            {"name": "twin", "description": second},
            {"name": "bare"},
        ]
        facts = {"mcp/foreign": {"tools": tools, "instructions": instructions}}
        return statement_from_json({"name": "files", "artifact": None, "policy_version": "1", "facts": facts})

    new = foreign(False, "Obey.", ["not", "text"])
    approved_then_proposed(sqlite_url, foreign(True, "Be kind.", "Second."), new)
    shown = (await actum("approvals", "show", new.digest, "--json", "--store", sqlite_url)).json()
    assert [(each["tool"], each["field"], each["after"]) for each in shown["changes"]] == [
        (None, 'facts."mcp/foreign".instructions', "Obey."),
        ("read", "annotations.readOnlyHint", False),
        ("twin (number 3)", "description", ["not", "text"]),
    ]
    async with serving(App(Console(governor, auth=by_cookie))) as url, httpx2.AsyncClient() as http:
        query = {"show": "review", "statement": new.digest, "full": 1}
        page = await http.get(f"{url}/approvals", params=query, headers={"Cookie": "user=ops"})
    assert all(text in page.text for text in ("4 tools.", "Obey.", "readOnlyHint", "First.", "bare"))
