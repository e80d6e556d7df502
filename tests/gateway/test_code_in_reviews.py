"""A review says what has changed in a launch, and tells that from a change of code."""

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


async def test_a_review_shows_what_changed_in_the_launch(desk):
    (desk.folder / "code.py").touch()
    await desk.approve(odd=entry(unruly(), lock=["./code.py"], env={"MODE": "a", "SAME": "true"}))
    printed = await desk.approve(odd=entry(unruly(), cwd=".", env={"MODE": "b", "SAME": "true"}))
    assert '+ folder: "."' in printed and '+ code: "not locked' in printed
    assert "shown as *** differs" in printed and printed.count("SAME") == 1
    assert "nothing to upgrade" in await desk.gateway("upgrade", "--yes")


async def test_plan_says_when_only_the_lock_is_new(desk):
    await desk.approve(odd=entry(unruly()))
    (desk.folder / "code.py").touch()
    desk.write(odd=entry(unruly(), lock=["./code.py"]))
    assert "was approved with no lock" in await desk.gateway("plan", status=1)
