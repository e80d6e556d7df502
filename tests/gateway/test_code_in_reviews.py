"""A review's headline tells a change of code from a change of the launch."""

from tests.gateway.desk import entry
from tests.gateway.servers import unruly


async def test_the_headline_says_whether_the_code_or_the_launch_has_changed(desk):
    code, locked = desk.folder / "code.py", entry(unruly(), lock=["./code.py"])
    code.write_text("one")
    await desk.approve(odd=locked)

    code.write_text("two")
    printed = await desk.approve(odd=locked)
    assert "  Code changed.\n" in printed and "launch has changed" not in printed
    assert "  Launch changed.\n" in await desk.approve(odd=locked | {"env": {"MODE": "a"}})
    code.write_text("three")
    assert "  Launch and code changed.\n" in await desk.approve(odd=locked | {"env": {"MODE": "b"}})
