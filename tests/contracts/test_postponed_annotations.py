from __future__ import annotations

import pytest
from pydantic import BaseModel

from actum import ActionError, ContractError, Service, action, contract
from tests.support.actions import call
from tests.support.wrapping import traced


class Late(ActionError):
    parcel: Parcel


@contract("post")
class Post:
    @action(errors=[Late])
    @traced
    async def run(self, parcel: Parcel) -> list[Parcel]:
        """Both types are defined further down."""
        if parcel.weight > 9:
            raise Late(parcel=parcel)
        return [parcel]


class Parcel(BaseModel):
    weight: int


async def test_annotations_resolve_in_the_defining_module_through_a_decorator():
    assert await call(Post, Parcel(weight=2)) == [Parcel(weight=2)]
    with pytest.raises(Late) as caught:
        await call(Post, Parcel(weight=10))
    assert caught.value.to_json()["value"] == {"parcel": {"weight": 10}}


async def test_annotations_may_name_a_functions_local_types():
    class Local(BaseModel):
        n: int

    @contract("local")
    class Inner:
        @action
        async def run(self, item: Local) -> Local:
            """Echo."""
            return item

    assert await call(Inner, Local(n=1)) == Local(n=1)


def test_a_name_that_is_never_defined_is_reported_at_first_use():
    @contract("broken")
    class Broken:
        @action
        async def run(self, item: Nowhere) -> None:  # noqa: F821
            """Echo."""

    with pytest.raises(ContractError, match="broken.run: the type of the parameter item uses 'Nowhere'"):
        Service(Broken, Broken())
