"""What users bring along from other frameworks either keeps its meaning, or is refused."""

import dataclasses
import datetime as dt
from typing import Annotated, NewType

import click
import fastapi
import pytest
import sqlmodel
from fastapi import Cookie, Depends, Header, Query, Security
from mcp.server.mcpserver import Context, Resolve
from pydantic import BaseModel, field_validator
from pydantic_ai import RunContext
from typing_extensions import TypeAliasType, TypedDict

from actum import ContractError, InvalidInput
from tests.support.actions import call, declare, returning


def signed_in() -> str:
    return "ada"


def like(module, name):
    """A subclass of a class of a framework that the tests don't install."""
    return type("Own", (type(name, (), {"__module__": module}),), {})


User = Annotated[str, Depends(signed_in)]
Injected = like("langchain_core.tools.base", "InjectedToolArg")


class Arguments(BaseModel):
    user: Annotated[str, Injected]
    more: list["Arguments"] = []


@dataclasses.dataclass
class Commons:
    user: str = Depends(signed_in)


class Keys(TypedDict):
    user: User


MARKERS = [
    Depends(signed_in),
    Security(signed_in),
    Header(),
    Cookie(),
    Resolve(signed_in),
    Injected(),
    like("uncalled_for.base", "Dependency")(),
    like("dependency_injector.wiring", "_Marker")(),
]
TYPES = [
    *(Annotated[str, marker] for marker in MARKERS),
    *(fastapi.Request, fastapi.Response, fastapi.BackgroundTasks, click.Context),
    *(Context, Context | None, RunContext[str], like("fastmcp.server.context", "Context")),
    *(User | None, TypeAliasType("Alias", User), NewType("New", User), list[Arguments], Commons, Keys),
]
REFUSAL = r"^one\.run: the parameter user uses \w+ from \w+, .* current_call\(\).* PerCall"


@pytest.mark.parametrize("annotation", TYPES)
def test_an_injection_marker_or_a_context_in_a_type_is_refused(annotation):
    async def run(self, text: str, user: annotation) -> None: ...

    with pytest.raises(ContractError, match=REFUSAL):
        declare(run)


@pytest.mark.parametrize("marker", MARKERS)
def test_an_injection_marker_as_a_default_is_refused(marker):
    async def run(self, user: str = marker) -> None: ...

    with pytest.raises(ContractError, match=REFUSAL):
        declare(run)


async def test_a_marker_of_what_the_caller_chooses_and_a_namesake_still_serve():
    class Context(BaseModel):
        text: str

    async def run(self, context: Context, limit: Annotated[int, Query(le=5)] = 1) -> int:
        return limit

    assert await call(declare(run), Context(text="a"), 5) == 5


class Hero(sqlmodel.SQLModel, table=True):
    id: int | None = sqlmodel.Field(None, primary_key=True)
    name: str = sqlmodel.Field(max_length=5)
    born: dt.date | None = None
    rank: int = 1

    @field_validator("name")
    @classmethod
    def capital(cls, name):
        return name.title()


class Team(sqlmodel.SQLModel):
    heroes: list[Hero]


class Holder(BaseModel):
    hero: Hero


class HolderWithInit(Holder):
    def __init__(self, **fields):
        super().__init__(**fields)


@pytest.mark.parametrize("bulk", ["", "x" * 20_000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (Hero, lambda hero: hero, lambda it: it),
        (Team, lambda hero: {"heroes": [hero]}, lambda it: it.heroes[0]),
        (Holder, lambda hero: {"hero": hero}, lambda it: it.hero),
        (HolderWithInit, lambda hero: {"hero": hero}, lambda it: it.hero),
    ],
)
async def test_a_sqlmodel_table_is_checked_and_can_be_stored(annotation, wrap, unwrap, bulk):
    engine = sqlmodel.create_engine("sqlite://")
    Hero.metadata.create_all(engine)

    async def run(self, it: annotation, bulk: str) -> list[str]:
        hero = unwrap(it)
        sent = sorted(hero.model_dump(exclude_unset=True))
        with sqlmodel.Session(engine) as session:
            session.add(hero)
            stored = session.exec(sqlmodel.select(Hero)).one()
            return [*sent, f"{stored.id} {stored.name} {stored.born.year} {stored.rank}"]

    cls = declare(run)
    good = wrap({"name": "ada", "born": "1815-12-10"})
    assert await call(cls, good, bulk) == ["born", "name", "1 Ada 1815 1"]
    for bad in ({}, {"name": 3}, {"name": "too long"}, {"name": "ada", "rank": "high"}):
        with pytest.raises(InvalidInput, match="name|rank"):
            await call(cls, wrap(bad), bulk)
    engine.dispose()


async def test_a_python_caller_may_send_a_row_whose_field_has_an_alias():
    class Pet(sqlmodel.SQLModel, table=True):
        pet_name: str = sqlmodel.Field(primary_key=True, alias="petName")

    async def run(self, pet: Pet, /) -> str:
        return pet.pet_name

    assert await call(declare(run), Pet(petName="Tom")) == "Tom"


def test_a_result_of_the_mcp_sdks_content_is_refused_with_the_fix():
    from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

    for annotation in (
        list[TextContent | ImageContent],
        list[ContentBlock],
        ImageContent | None,
        CallToolResult,
    ):
        with pytest.raises(ContractError, match=r"Use actum\.(Text|Image|Content) .*list\[Content\]"):
            returning(annotation, None)
