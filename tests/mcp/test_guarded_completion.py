"""An interceptor that guards an action guards its suggestions too."""

import pytest

from actum import Actions, Forbidden, Service, select
from actum.deploy import Managed
from actum.mcp import McpServer
from tests.support.mcp import over_http


@pytest.mark.parametrize(
    "front", [lambda service: service, select, Managed, lambda each: select(Managed(each))]
)
async def test_suggestions_pass_the_interceptors(front):
    library, asked = Actions("library"), []

    def titles(typed):
        asked.append(typed)
        return ["Ulysses"]

    @library.prompt(complete={"title": titles})
    async def review(shelf: str, title: str) -> str:
        """Review a book."""
        return title

    async def guard(call, proceed):
        if call.action == "library.review@1" and call.arguments["shelf"] == "locked":
            raise Forbidden("That shelf is locked.")
        return await proceed()

    async with over_http(McpServer(front(Service(library, interceptors=[guard])))) as client:

        async def complete(shelf):
            params = {
                "ref": {"type": "ref/prompt", "name": "review"},
                "argument": {"name": "title", "value": "U"},
                "context": {"arguments": {"shelf": shelf}},
            }
            return await client.request("completion/complete", params)

        assert "Ulysses" not in str(await complete("locked")) and not asked
        assert (await complete("open"))["result"]["completion"]["values"] == ["Ulysses"]
