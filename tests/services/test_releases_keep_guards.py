"""A release never leaves a service with fewer guards, or on other code than it says."""

import pytest

from actum import Actions, Forbidden, Service
from actum.deploy import Accepted, Managed, Release, Releases

CODE = """
from actum import Actions
desk = Actions("desk")

@desk.action
async def greet() -> str:
    "Greet."
    return "new"
"""
RELEASE = 'version = 1\n[services.desk]\ntarget = "desk:desk"\nroot = "v2"'


def guarded():
    desk = Actions("desk")

    @desk.action
    async def greet() -> str:
        """Greet."""
        return "old"

    async def refuse(call, proceed):
        raise Forbidden("No.")

    return Managed(Service(desk, interceptors=[refuse]))


async def test_interceptors_outlast_a_release_and_a_restart_and_old_code_is_not_served(tmp_path):
    (tmp_path / "v2").mkdir()
    (tmp_path / "v2/desk.py").write_text(CODE)
    releases = Releases(first := guarded(), root=tmp_path)
    async with first as client:
        assert await releases.apply(Release.parse(RELEASE), expected=None) == Accepted()
        with pytest.raises(Forbidden):
            await client.greet()
    Releases(restarted := guarded(), root=tmp_path)
    async with restarted as client:
        with pytest.raises(Forbidden):
            await client.greet()
    async with (too_early := guarded()).held():
        with pytest.raises(ValueError, match="already open"):
            Releases(too_early, root=tmp_path)
